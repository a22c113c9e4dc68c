"""The chaos run on three primaries with a replica each, with resharding and node kills among its faults."""

from bench.chaos import run_seeds
from bench.faults.redis_disasters import OnACluster

MOST_SEEDS = 3  # They all stay up until the end, and each has seven Redis servers or more.


async def main(runs):
    await run_seeds(min(runs, MOST_SEEDS), OnACluster)
