"""What a history adds up to. The counts show whether the faults reached what the promises are about."""

from collections import Counter
from collections.abc import Iterable

from chaos.checker import PROMISES, Violation
from chaos.coverage import exercises, moves
from chaos.history import Record, of_type, sessions_of
from chaos.model_checks import count_repeats, provider_calls
from chaos.plans import WRITES
from chaos.stores import MOVERS

_SHOWN = 5


def summary(records: list[Record]) -> dict[str, str]:
    sessions = sessions_of(records)
    turns = [turn for session in sessions for turn in session]
    ended = [turn.ended for turn in turns if turn.ended]
    watched = [turn.watched for turn in turns if turn.watched]
    events = [event for one in watched for event in one["events"]]
    entered = Counter((one["tool"], one["order"]) for turn in turns for one in turn.ledger if one["event"] == "entered")
    applied = Counter((one["tool"], one["order"]) for turn in turns for one in turn.ledger if one["event"] == "applied")
    writes = [count for (tool, _), count in applied.items() if tool in WRITES]
    reserves = [count for (tool, _), count in entered.items() if tool == "reserve"]
    asked, repeats = sum(provider_calls(turn).total() for turn in turns), sum(map(count_repeats, turns))
    replays = sum(one["data"]["kind"] == "model" and one["data"]["replayed"] for one in events if one["kind"] == "STEP")
    times = [record["time"] for record in records]
    moved, met = moves(records), of_type(records, "met")
    reads = [one for one in of_type(records, "read") if one["when"] == "after"]
    return {
        "seconds": f"{max(times, default=0) - min(times, default=0):.0f}",
        "faults": _counted(record["action"] for record in records if record["type"] == "fault"),
        "sessions": str(len(sessions)),
        "runs": _counted(one["reason"] or one["state"] for one in ended),
        "taken over": str(sum(any(event.get("attempt", 1) > 1 for event in one["events"]) for one in watched)),
        "pauses": _counted(event["reason"] for event in events if event.get("state") == "PAUSED"),
        "verdicts": _counted(one["verdict"] for turn in turns for one in turn.settled),
        "approvals": str(len({one["order"] for turn in turns for one in turn.approved})),
        "steers": f"{len(of_type(records, 'steered'))} ({len(of_type(records, 'joined'))} joined a run under way)",
        "child runs": str(len({one["child"] for turn in turns for one in turn.ledger if "child" in one})),
        "tools": _counted(tool for turn in turns for step in turn.plan.steps for tool in step),
        "writes": f"{len(writes)} ({sum(count > 1 for count in writes)} took effect twice)",
        "idempotent calls": f"{len(reserves)} ({sum(count > 1 for count in reserves)} ran again)",
        "model calls": f"{asked} ({repeats} repeated one that was cut off), and {replays} replays",
        "budgets": _counted(turn.balance["scope"] for turn in turns if turn.balance),
        "events": _counted(event["kind"] for event in events),
        "watches": str(sum(one["connections"] for one in watched)),
        "traced steps": str(sum(len(turn.audited["steps"]) for turn in turns if turn.audited)),
        **{f"moved {way}": ", ".join(f"{moved[name, way]} by {name}" for name in MOVERS) for way in ("out", "in")},
        "met archived": _counted(one["action"] for one in met if one["place"] == "archived"),
        "met moving": _counted(one["action"] for one in met if one["place"] == "moving"),
        "outages of SQL": _counted(one["target"] for one in of_type(records, "outage")),
        "searches": str(len(of_type(records, "searched"))),
        "deletions": str(len(of_type(records, "deleted"))),
        "outlived Redis": f"{len(reads)} sessions, read in {sum(len(one['parts']) for one in reads)} parts",
        "exercised": "".join(f"\n    {count} {what}" for what, count in exercises(records).items()),
    }


def verdict(violations: list[Violation]) -> dict[str, str]:
    lines = {}
    for promise in PROMISES:
        found = [f"\n    {one.where}: {one.what}" for one in violations if one.promise == promise]
        lines[promise] = f"BROKEN ({len(found)}){''.join(found[:_SHOWN])}" if found else "kept"
    return lines


def _counted(names: Iterable[str]) -> str:
    counts = Counter(names)
    parts = ", ".join(f"{count} {name.lower()}" for name, count in counts.most_common())
    return f"{counts.total()} ({parts})" if counts else "0"
