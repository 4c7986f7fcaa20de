"""Says whether enough of each thing happened in a trial for its promises about those to mean anything."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable

from chaos.history import Record, of_type, sessions_of
from chaos.stores import MOVERS

_RUNS_FOR_A_MOVE = 40
_RUNS_FOR_A_MEETING = 500
_RUNS_FOR_A_STEER = 100
_FAULTS_FOR_A_RARE_ONE = 20
_FIRST_RARE_FAULTS = 6
_MEETINGS = [
    *(("archived", action) for action in ("message", "retry", "repeat", "search", "read", "deletion")),
    *(("moving", action) for action in ("message", "deletion")),
]


def moves(records: list[Record]) -> Counter[tuple[str, str]]:
    """Count by service and by way, which is "out" or "in"."""
    counts = Counter[tuple[str, str]]()
    for last in {(one["service"], one["process"]): one for one in of_type(records, "moved")}.values():
        counts.update({(last["service"], way): last[way] for way in ("out", "in")})
    return counts


def exercises(records: list[Record]) -> dict[str, int]:
    """Count what the failovers, the deploys, the HTTP users and the two kinds of commit have met."""
    turns = [turn for session in sessions_of(records) for turn in session if turn.ended]
    accepted = {one["run"]: one["time"] for one in of_type(records, "accepted")}
    promotions = [one["time"] for one in of_type(records, "promoted")]
    looks = Counter(
        (turn.plan.durability or "async", entry["tool"] == "model", entry.get("stored"))
        for turn in turns
        for entry in turn.ledger
    )
    return {
        "failovers": len(promotions),
        "runs that went through a failover": sum(
            bisect(promotions, accepted[turn.run]) < bisect(promotions, turn.ended["time"]) for turn in turns
        ),
        "deploys": len(of_type(records, "deployed")),
        "runs that began on a later version": sum(
            bool(turn.ledger) and turn.ledger[0]["version"] != "v0" for turn in turns
        ),
        "runs that changed their version": sum(bool(turn.ended["version_changes"]) for turn in turns),
        "runs by HTTP": sum(bool(turn.streamed) for turn in turns),
        "resumes by HTTP": len(of_type(records, "resumed")),
        "HTTP streams that were joined again": sum(one["cuts"] for one in of_type(records, "streamed")),
        "model calls that ran ahead of a commit": looks["async", True, False],
        "tool calls seen to follow an async commit": looks["async", False, True],
        "calls seen to follow a sync commit": looks["sync", False, True] + looks["sync", True, True],
    }


def _least_exercises(runs: int, faults: int) -> dict[str, int]:
    rounds = (faults + _FAULTS_FOR_A_RARE_ONE - _FIRST_RARE_FAULTS) // _FAULTS_FOR_A_RARE_ONE
    return {
        **dict.fromkeys(["failovers", "runs that went through a failover", "deploys"], rounds),
        "runs that began on a later version": rounds,
        "runs that changed their version": rounds // 2,
        "runs by HTTP": runs // 20,
        **dict.fromkeys(["resumes by HTTP", "HTTP streams that were joined again"], runs // 50),
        **dict.fromkeys(["model calls that ran ahead of a commit", "calls seen to follow a sync commit"], runs // 10),
        "tool calls seen to follow an async commit": runs // 4,
    }


def exercise_shortfalls(records: list[Record]) -> list[str]:
    least = _least_exercises(len(of_type(records, "accepted")), len(of_type(records, "fault")))
    return _lacking((what, count, least[what]) for what, count in exercises(records).items())


def shortfalls(records: list[Record]) -> list[str]:
    runs, moved = len(of_type(records, "accepted")), moves(records)
    met = Counter((one["place"], one["action"]) for one in of_type(records, "met"))
    least_moves, least_meetings = max(1, runs // _RUNS_FOR_A_MOVE), runs // _RUNS_FOR_A_MEETING
    tallies = [
        *((f"moves {way} by {name}", moved[name, way], least_moves) for name in MOVERS for way in ("out", "in")),
        *((f"times that a {act} met a session {place}", met[place, act], least_meetings) for place, act in _MEETINGS),
        ("steers that joined a run", len(of_type(records, "joined")), runs // _RUNS_FOR_A_STEER),
        ("sessions read before the loss of Redis", sum(one["when"] == "before" for one in of_type(records, "read")), 1),
    ]
    return _lacking(tallies)


def _lacking(tallies: Iterable[tuple[str, int, int]]) -> list[str]:
    return [f"{count} {what}, where {least} are needed" for what, count, least in tallies if count < least]
