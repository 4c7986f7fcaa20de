import argparse
import itertools

import uvloop

from benchmarks.sdks import Case, measure
from benchmarks.sdks.caller import APIS

_LIMIT = 1.2


async def main():
    parser = argparse.ArgumentParser(description="Compare the CPU that Stepwell adds to SDK calls and LangChain calls.")
    parser.add_argument("--apis", nargs="+", choices=APIS, default=APIS)
    parser.add_argument("--calls", type=int, default=50, help="in each run")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--sync", action="store_true", help="use the sync clients")
    given = parser.parse_args()
    cases = [Case(api, streamed, given.sync) for api, streamed in itertools.product(given.apis, (False, True))]
    print("| CPU ms a call | SDK alone | Added | LangChain alone | Added | Ratio of the added |\n" + "|---" * 6 + "|")
    is_met = True
    async for case, sdk, langchain in measure(cases, given.calls, given.rounds):
        figures = " | ".join(f"{one:.2f}" for one in (*sdk, *langchain, sdk.added / langchain.added))
        print(f"| {case.api}{', streamed' * case.streamed} | {figures} |", flush=True)
        is_met &= sdk.added <= _LIMIT * langchain.added
    return 0 if is_met else f"Stepwell adds more than {_LIMIT} times as much to an SDK's call"


if __name__ == "__main__":
    raise SystemExit(uvloop.run(main()))
