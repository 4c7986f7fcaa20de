"""Follows each run's version through the deploys."""

import math
from collections import defaultdict
from collections.abc import Iterator

from chaos.history import Record, Turn, of_type, sessions_of


def keeps_its_version(records: list[Record]) -> Iterator[tuple[str, str]]:
    turns = [turn for session in sessions_of(records) for turn in session if turn.ended]
    served = _times_served(records)
    for turn in turns:
        changes = turn.ended["version_changes"]
        own = {turn.ended["version"], *(left for left, _, _ in changes)}
        if others := versions_run(turn) - own:
            yield turn.plan.name, f"it ran on {sorted(others)}, and its record has only {sorted(own)}"
        for left, _, time in changes:
            if any(since < time < until for since, until in served[left]):
                yield turn.plan.name, f"it left {left} while a scheduler served that"


def versions_run(turn: Turn) -> set[str]:
    """Give the versions whose code made the run's own steps. A child run has a version of its own."""
    return {entry["version"] for entry in turn.ledger if "child" not in entry}


def _times_served(records: list[Record]) -> dict[str, list[tuple[float, float]]]:
    """By version: for each of its processes, the time from its first step to the signal that ended it."""
    first: dict[tuple[str, int], float] = {}
    for entry in of_type(records, "ledger"):
        process = entry["version"], entry["pid"]
        first[process] = min(entry["time"], first.get(process, math.inf))
    signals, served = defaultdict(list), defaultdict(list)
    for record in of_type(records, "signalled"):
        signals[record["pid"]].append(record["time"])
    for (version, pid), since in first.items():
        # A process that drains can take its first step after its signal.
        served[version].append((since, min(signals[pid], default=math.inf)))
    return served
