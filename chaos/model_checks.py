"""Counts the calls that reached the model's provider, against those that a fault may have made Stepwell repeat."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos.history import Record, Turn
from chaos.plans import CALL_TOKENS, DRAFT, WRITES

_OWN_PAUSES = ("APPROVAL", "INTERRUPT", "BUDGET")
"""The graph comes to these by itself, when it has no model call under way."""


def paid_once(session: list[Turn]) -> Iterator[tuple[Turn, str]]:
    for turn in session:
        if not turn.audited:
            continue
        events = turn.audited["events"]
        if (repeats := count_repeats(turn)) > (cuts := _count_cuts(events)):
            yield turn, f"it repeated {repeats} model calls, and was cut off {cuts} times"
        stored, paid = _surely_stored(events), defaultdict(list)
        for step in turn.audited["steps"]:
            if step["tokens"] == CALL_TOKENS and step["subject"]:
                paid[step["subject"].partition(" ")[0]].append(step)
        for order, steps in paid.items():
            if any(step["id"] in stored for step in steps[:-1]):
                yield turn, f"the model call {order} was made again after its reply was committed"
            elif any(began < steps[-1]["start"] for began in _writes_after(order, turn)):
                yield turn, f"the model call {order} was made again after a write that followed it had begun"


def provider_calls(turn: Turn) -> Counter[str]:
    """Count by order. The call that fails as planned is left out, since each of its tries reaches the provider."""
    failing = f"{turn.plan.name}/{len(turn.plan.steps)}" if turn.plan.fails else None
    return Counter(entry["order"] for entry in turn.ledger if entry["tool"] == "model" and entry["order"] != failing)


def count_repeats(turn: Turn) -> int:
    calls = provider_calls(turn)
    return calls.total() - len(calls)


def _count_cuts(events: list[Record]) -> int:
    """A run makes one model call at a time, so it can lose one whenever it is taken from its scheduler."""
    states = [event for event in events if event["kind"] == "STATE"]
    return sum(
        before["state"] == "RUNNING" and after["state"] != "SUCCEEDED" and after.get("reason") not in _OWN_PAUSES
        for before, after in itertools.pairwise(states)
    )


def _surely_stored(events: list[Record]) -> set[str]:
    """A reply can be one commit behind its step, but never behind what its graph does next."""
    pairs = itertools.pairwise(event for event in events if event["kind"] != "TOKEN")
    return {
        step["step_id"]
        for step, after in pairs
        if step["kind"] == "STEP" and (after["kind"] in ("STEP", "UPDATE") or after.get("reason") in _OWN_PAUSES)
    }


def _writes_after(order: str, turn: Turn) -> list[float]:
    """Give the times at which the writes began that a reply asked for, or that a draft was for."""
    writes = (entry for entry in turn.ledger if entry["tool"] in WRITES and entry["event"] == "entered")
    return [one["time"] for one in writes if order in (one["order"].rpartition(".")[0], one["order"] + DRAFT)]
