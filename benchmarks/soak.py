"""The chaos test at length: runs until it has made enough kills and moved enough messages."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import shmring

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from chaos import Chaos, ChaosOnAPipe

PRODUCERS = CONSUMERS = 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=10_000)
parser.add_argument("--messages", type=int, default=100_000_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--pipe", action="store_true", help="use a pipe instead of a queue")
options = parser.parse_args()

started = time.monotonic()
kind = ChaosOnAPipe if options.pipe else partial(Chaos, shmring.Queue(512))
chaos = kind(PRODUCERS, CONSUMERS, 4 * options.messages, seed=options.seed)
# A killed producer may leave a few numbers unsent.
while chaos.kills < options.kills or chaos.next_number.sum() < options.messages + 32 * chaos.kills:
    chaos.strike(0.02)
received, lost = chaos.finish()
print(
    f"{chaos.kills:,} kills, {chaos.stops:,} stops and {received:,} messages"
    f" in {time.monotonic() - started:.0f} s; none torn, repeated or reordered;"
    f" {lost:,} died with their consumer (up to {chaos.losable:,} might have);"
    f" at most {chaos.most_committed / 2**20:.1f} MiB committed"
)
