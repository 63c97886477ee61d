"""Benchmarks beside every installed peer. Run this package with `python -m`; nothing in it is public."""

LIBRARY = __name__.rpartition(".")[0]  # the name to import, which differs in a vendored copy
LABEL = LIBRARY.rpartition(".")[2]
