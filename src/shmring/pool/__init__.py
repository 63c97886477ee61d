"""`Pool` and `ProcessPoolExecutor`, two frontends of one scheduler.

This file imports neither, since a spawned worker needs only `serving`."""
