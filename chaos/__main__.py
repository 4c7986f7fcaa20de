"""Runs seeded traffic while processes and connections fail, and checks the history.

Exits 1 if a promise is broken, or if too little happened to tell.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import uvloop

from chaos import report
from chaos.checker import check
from chaos.coverage import exercise_shortfalls, shortfalls
from chaos.history import History, read_history
from chaos.recovery import measure_recovery
from chaos.trial import run_trial
from stepwell.errors import ConfigError

_LEAST = {"runs": 1, "faults": 0, "schedulers": 2, "users": 1, "recovery": 1}


def main() -> int:
    parser = argparse.ArgumentParser("python -m chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the conversations and the faults (1)")
    parser.add_argument("--runs", type=int, default=2000, help="at least this many runs (2000)")
    parser.add_argument("--faults", type=int, default=100, help="this many faults (100)")
    parser.add_argument("--schedulers", type=int, default=3, help="this many schedulers (3)")
    parser.add_argument("--users", type=int, default=48, help="conversations at once (48)")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL, and so with no outage of SQL")
    parser.add_argument("--out", type=Path, help="a new folder for the history and the logs (a temporary one)")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--check", type=Path, metavar="HISTORY", help="only check a recorded history")
    modes.add_argument("--recovery", type=int, metavar="ROUNDS", help="only time this many kills and drains")
    options = parser.parse_args()
    for name, least in _LEAST.items():
        if (value := getattr(options, name)) is not None and value < least:
            parser.error(f"--{name} is {value}; it must be at least {least}")

    if options.check:
        try:
            return judge(options.check)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"cannot read a history from {options.check}: {error}")
    folder = (options.out or Path(tempfile.mkdtemp(prefix="stepwell-chaos-"))).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=not options.out)
    except OSError as error:
        parser.error(f"cannot make {folder}: {error.strerror}; pass another --out")
    print(f"The history and the logs go to {folder}", flush=True)
    try:
        status = run(folder, options)
    except* ConfigError as errors:
        sys.exit(f"error: {errors.exceptions[0]}")
    if not status and not options.out:
        shutil.rmtree(folder)
    return status


def run(folder: Path, options: argparse.Namespace) -> int:
    path = folder / "history.jsonl"
    shared = {"seed": options.seed, "schedulers": options.schedulers, "sqlite": options.sqlite}
    with path.open("w") as file:
        if options.recovery:
            delays = uvloop.run(measure_recovery(folder, History(file), rounds=options.recovery, **shared))
            show({number.name: spread(seconds) for number, seconds in delays.items()})
            return 0
        sizes = {"runs": options.runs, "faults": options.faults, "users": options.users}
        uvloop.run(run_trial(folder, History(file), **sizes, **shared))
    return judge(path)


def judge(path: Path) -> int:
    records = read_history(path)
    if not any(record["type"] in ("accepted", "gave_up") for record in records):
        raise ValueError("it has no run")
    violations = check(records)
    show(report.summary(records))
    show(report.verdict(violations))
    if lacking := shortfalls(records) + exercise_shortfalls(records):
        show({"TOO FEW": "".join(f"\n    {one}" for one in lacking)})
    return int(bool(violations or lacking))


def spread(seconds: list[float]) -> str:
    if not seconds:
        return "no run moved"
    return f"{len(seconds)} runs moved, and went on after {median(seconds):.2f} s (median), {max(seconds):.2f} s (most)"


def show(lines: dict[str, str]) -> None:
    print("", *(f"{name:18}{text}" for name, text in lines.items()), sep="\n")


if __name__ == "__main__":
    sys.exit(main())
