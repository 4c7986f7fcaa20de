import argparse
import asyncio
from pathlib import Path

from benchmarks.observer import __doc__, outage, search
from stepwell.testing import Deployment

parser = argparse.ArgumentParser("python -m benchmarks.observer", description=__doc__)
parser.add_argument("part", choices=["search", "outage"])
parser.add_argument("--runs", type=int, default=100_000, help="how many runs to store before the search")
parser.add_argument("--seconds", type=float, default=60, help="how long the outage lasts")
options = parser.parse_args()

with Deployment(Path(__file__).parents[1] / "stepwell.toml") as deployment:
    if options.part == "search":
        asyncio.run(search.measure(deployment, options.runs))
    else:
        asyncio.run(outage.measure(deployment, options.seconds))
