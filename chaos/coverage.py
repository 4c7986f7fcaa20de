"""Says whether a trial moved and steered enough sessions for its promises about those to mean anything."""

from collections import Counter

from chaos.history import Record, of_type
from chaos.stores import MOVERS

_RUNS_FOR_A_MOVE = 40
_RUNS_FOR_A_MEETING = 500
_RUNS_FOR_A_STEER = 100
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
    return [f"{count} {what}, where {least} are needed" for what, count, least in tallies if count < least]
