"""Measures Stepwell and its peers in one sitting. docs/reference/performance.md has the method."""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks import chart, report
from benchmarks.sitting import COMMANDS, Sitting
from benchmarks.systems import SYSTEMS, VARIANTS
from benchmarks.workloads import WORKLOADS

RESULTS = Path(__file__).with_name("results")
_LARGEST_SCALE = 10
_ONCE = ("scale", "search", "soak", "retention")


def main():
    options = _read_options()
    # A trial must not replace the published figures.
    is_tuned = any(name.upper().startswith("STEPWELL_") for name in os.environ)
    is_varied = options.systems or options.workloads or options.repeats or options.sqlite
    is_full = options.scale == 1 and not (is_varied or is_tuned)
    folder = options.save or (RESULTS if is_full else None)
    if options.command != "chart":
        sitting, repeats = Sitting(options), options.repeats or (1 if options.command in _ONCE else 3)
        for repeat in range(1, repeats + 1):
            print(f"Repeat {repeat} of {repeats}", file=sys.stderr, flush=True)
            COMMANDS[options.command](sitting)
        if not sitting.samples:
            sys.exit("error: none of those systems takes any of those workloads")
        report.show(results := report.gather(sitting))
        if options.scale < 1:
            print(f"\nThis was a trial at {options.scale:g} of full size, unlike the published figures.")
        if folder:
            report.save(results, folder / f"{options.command}.json")
            print(f"\nSaved in {folder}")
    if folder and options.command in ("compare", "chart"):
        if not (saved := folder / "compare.json").exists():
            sys.exit(f"error: there is no {saved} to draw; run `make bench` first")
        saved.with_suffix(".svg").write_text(chart.draw(json.loads(saved.read_text())), encoding="utf-8")


def _read_options():
    commands = {name: method.__doc__ for name, method in COMMANDS.items()}
    commands["chart"] = "Draw the chart again from the saved results."
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="commands:\n" + "\n".join(f"  {name:13}{purpose}" for name, purpose in commands.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", choices=commands, default="compare", metavar="COMMAND")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="for compare")
    parser.add_argument("--systems", nargs="+", choices=[*SYSTEMS, *VARIANTS], help="for compare")
    parser.add_argument("--repeats", type=int, help=f"3 by default, and 1 for {', '.join(_ONCE)}")
    parser.add_argument("--sqlite", action="store_true", help="for Stepwell, in place of PostgreSQL")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="for archiving: another commit, with a .venv")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each measurement's length or size")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="benchmarks/results, if no other option is given")
    options = parser.parse_args()
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not 0 < options.scale <= _LARGEST_SCALE:
        parser.error(f"--scale must be above 0, and at most {_LARGEST_SCALE}")
    if options.command != "compare" and (options.workloads or options.systems):
        parser.error(f"--workloads and --systems are for compare; {options.command} has its own")
    if options.baseline:
        options.baseline = options.baseline.absolute()
        if options.command != "archiving":
            parser.error("--baseline is for archiving")
        if not (options.baseline / ".venv/bin/python").exists():
            parser.error(f"{options.baseline} has no .venv; run `make redis` in it")
    return options


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
