"""Judges a history against the promises. It reads nothing else."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chaos.deploy_checks import keeps_its_version
from chaos.history import Record, Turn, sessions_of
from chaos.http_checks import whole_http_stream
from chaos.model_checks import paid_once
from chaos.plans import CALL_TOKENS, DRAFT, DRAFTERS, NEED_APPROVAL, WRITES, Plan, draft_of, result_of
from chaos.steering_checks import steered_once
from chaos.storage_checks import STORAGE_PROMISES
from stepwell._wire.segment_ids import stem_of

_FINAL = ("SUCCEEDED", "FAILED", "CANCELLED")
Findings = Iterator[tuple[Turn, str]]


class Violation(NamedTuple):
    promise: str
    where: str
    what: str


def check(records: list[Record]) -> list[Violation]:
    violations = [
        Violation(promise, f"{turn.plan.name} (run {turn.run})", what)
        for session in sessions_of(records)
        for promise, judge in _SESSION_PROMISES.items()
        for turn, what in judge(session)
    ]
    for promise, judge in _HISTORY_PROMISES.items():
        violations += (Violation(promise, *finding) for finding in judge(records))
    for record in records:
        if record["type"] == "gave_up":
            where = f"{record['session']}/{record['turn']}"
            violations.append(Violation("NeverStuck", where, f"its client gave up {record['error']}"))
        elif record["type"] == "died":
            violations.append(Violation("NeverStuck", record["process"], "the process ended with no fault"))
    return violations


def _no_lost_run(session: list[Turn]) -> Findings:
    for turn in session:
        if not turn.ended or turn.ended["state"] not in _FINAL:
            yield turn, "it was accepted, and never ended"
        elif turn.audited and turn.audited["state"] != turn.ended["state"]:
            yield turn, f"it ended as {turn.ended['state']}, and was {turn.audited['state']} later"
        elif turn.succeeded and not _did_its_work(turn):
            yield turn, "it succeeded, but its messages are not those of its plan"


def _did_its_work(turn: Turn) -> bool:
    plan, due = turn.plan, []
    given_up = {one["order"] for one in turn.settled if one["verdict"] == "error"}
    for step in range(len(plan.steps) + 1):
        due.append({plan.reply(step)})
        for tool, order in plan.calls(step):
            due.append({result_of(tool, order)} | ({f"{order} was given up"} if order in given_up else set()))
    texts = [message["text"] for message in turn.own_messages]
    return len(texts) == len(due) and all(text in allowed for text, allowed in zip(texts, due, strict=True))


def _one_writer(session: list[Turn]) -> Findings:
    for earlier, later in itertools.combinations(session, 2):
        if earlier.succeeded and later.succeeded and later.messages[: len(earlier.messages)] != earlier.messages:
            yield later, f"its conversation does not continue that of turn {earlier.plan.turn}"
        if any(one["end"] > other["start"] for one in _steps(earlier) for other in _steps(later)):
            yield later, f"it took a step before turn {earlier.plan.turn} had taken its last"
    for turn in session:
        plans = [Plan.parse(message["text"]) for message in turn.messages if message["role"] == "human"]
        asked = [plan.turn for plan in plans]
        if asked != sorted(set(asked)) or any(plan.turn > turn.plan.turn and not plan.steers for plan in plans):
            yield turn, f"its conversation has the turns {asked}"
        holder = None
        for event in turn.audited["events"] if turn.audited else ():
            writer = event.get("segment"), event.get("attempt")
            if event["kind"] == "STATE":
                if holder and event["state"] == "RUNNING":
                    yield turn, f"event {event['sequence']} gives it to a second holder"
                holder = writer if event["state"] == "RUNNING" else None
            elif writer != holder:
                yield turn, f"event {event['sequence']} is from a scheduler that did not hold it"


def _no_repeated_effect(session: list[Turn]) -> Findings:
    said = _results(session)
    owners: dict[str, str] = {}
    for turn in session:
        if others := {one["run"] for one in turn.repeated} - {turn.run}:
            yield turn, f"its request was sent again, and gave the run {others.pop()}"
        entries = defaultdict(list)
        for entry in turn.ledger:
            if entry["tool"] != "model":
                entries[entry["order"]].append(entry)
        for tool, order in (call for step in range(len(turn.plan.steps)) for call in turn.plan.calls(step)):
            events = Counter(entry["event"] for entry in entries[order])
            verdicts = Counter(one["verdict"] for one in turn.settled if one["order"] == order)
            keys = {entry["key"] for entry in entries[order]}
            # A retry of the run makes its failed calls again, and a person has said that this one had no effect.
            is_retried = _is_made_by_a_retry(turn, order, entries[order]) and events["applied"] <= 1
            if tool in WRITES and events["entered"] > 1 + verdicts["run_again"] + is_retried:
                yield turn, f"the write {order} ran {events['entered']} times"
            # Each resume by HTTP gives the config another of the same run's ids.
            if len({stem_of(entry.get("child") or "") for entry in entries[order]}) > 1:
                yield turn, f"{order} was given to more than one child run"
            approvals = [one["time"] for one in turn.approved if one["order"] == order]
            if tool in NEED_APPROVAL and any(one["time"] < min(approvals, default=math.inf) for one in entries[order]):
                yield turn, f"{order} ran before it was approved"
            if len(keys) > 1 or not all(key and owners.setdefault(key, order) == order for key in keys):
                yield turn, f"{order} did not have one idempotency key of its own"
            if tool != "ask" and result_of(tool, order) in said[order] and not events["applied"]:
                yield turn, f"the model was told that {order} took effect, and it did not"
            # A frozen scheduler can make a write after a person has seen that there was none.
            denied = any(text.startswith("Not run") for text in said[order]) and not verdicts["run_again"]
            if tool in WRITES and denied and events["applied"]:
                yield turn, f"the model was told that {order} did not run, and it took effect"


def _is_made_by_a_retry(turn: Turn, order: str, entries: list[Record]) -> bool:
    """Say whether a write was settled as an error, its run was then retried, and the write began after that."""
    if not turn.retried:
        return False
    at, errors = (
        turn.retried["time"],
        (one for one in turn.settled if (one["order"], one["verdict"]) == (order, "error")),
    )
    return any(one["time"] < at for one in errors) and any(
        one["time"] > at for one in entries if one["event"] == "entered"
    )


def _results(session: list[Turn]) -> defaultdict[str, set[str]]:
    """For each order, all that the model was ever told about it."""
    said = defaultdict(set)
    for turn in session:
        orders = {id: order for message in turn.messages for id, order in message["calls"].items()}
        for message in turn.messages:
            if message["answers"] in orders:
                said[orders[message["answers"]]].add(message["text"])
    return said


def _hard_budget(session: list[Turn]) -> Findings:
    first = session[0]
    if not first.granted:
        return
    if first.granted[0]["scope"] == "user":
        # A user's budget is kept in Redis alone.
        session = [turn for turn in session if not turn.plan.after_loss]
    paid = [step for turn in session for step in _steps(turn) if step["tokens"] == CALL_TOKENS]
    started = [(turn, entry) for turn in session for entry in turn.ledger if entry["tool"] == "model"]
    # A scheduler that loses its run can have one call that it never reports, or that it starts late.
    lost = sum(map(_times_taken_away, session))
    for turn, entry in started:
        calls = 1 + sum(step["end"] < entry["time"] for step in paid)
        limit = max(grant["tokens"] for grant in first.granted if grant["time"] <= entry["time"])
        if (calls - lost) * CALL_TOKENS > limit:
            yield turn, f"model call {calls} of its session started with room for {limit // CALL_TOKENS}"
    if not (balance := first.balance) or not all(turn.audited for turn in session):
        return
    if balance["reserved"]:
        yield session[-1], f"{balance['reserved']} tokens stayed reserved after it"
    if balance["scope"] == "session":
        fair = balance["spent"] == sum(step["tokens"] for turn in session for step in _steps(turn))
    else:
        fair = len(paid) - lost <= balance["spent"] // CALL_TOKENS <= len(started)
    if not fair:
        yield session[-1], f"its {balance['scope']} was charged {balance['spent']} tokens for {len(paid)} whole calls"


def _times_taken_away(turn: Turn) -> int:
    attempts = max((event.get("attempt", 1) for event in (turn.audited or {}).get("events", ())), default=1)
    stopped = bool(turn.ended and (turn.ended["state"] == "CANCELLED" or turn.ended["reason"] == "TIMEOUT"))
    return int(attempts) - 1 + stopped


def _never_stuck(session: list[Turn]) -> Findings:
    for turn in session:
        if not turn.ended or turn.succeeded:
            continue
        plan, state, reason, error = turn.plan, turn.ended["state"], turn.ended["reason"], turn.ended["error"]
        causes = (
            state == "CANCELLED" and plan.cancel_after is not None,
            reason == "TIMEOUT" and plan.timeout is not None,
            reason == "ERROR" and plan.fails and error.endswith(f"{plan.name} fails as planned"),
            reason == "CRASH_LIMIT",
        )
        if not any(causes):
            yield turn, f"it should have worked, and is {state} ({error})"


def _stored_first(session: list[Turn]) -> Findings:
    for turn in session:
        for entry in turn.ledger:
            if entry.get("stored") is False and (entry["tool"] != "model" or turn.plan.durability == "sync"):
                yield turn, f"{entry['tool']} began {entry['order']} before its checkpoint was stored"


def _whole_stream(session: list[Turn]) -> Findings:
    for turn in session:
        if not (turn.ended and turn.watched):
            continue
        events = turn.watched["events"]
        yield from ((turn, what) for what in whole_http_stream(turn, _streamed(events)))
        if [event.get("sequence") for event in events] != list(range(1, len(events) + 1)):
            yield turn, "its watcher missed an event, or got one twice or out of order"
        elif not events or events[-1].get("state") != turn.ended["state"]:
            yield turn, "its watcher's last event is not its final state"
        elif turn.audited and events != turn.audited["events"]:
            yield turn, "its watcher's events are not those that were stored"
        elif turn.succeeded and not _shows_its_replies(turn, streamed := _streamed(events)):
            yield turn, f"its tokens, less those that were reset, are not its replies: {streamed}"


def _shows_its_replies(turn: Turn, streamed: list[str]) -> bool:
    """A drafter that a person gave up may never have made its draft."""
    drafts = [text for text in streamed if DRAFT in text]
    settled = {one["order"] for one in turn.settled}
    orders = [
        order for step in range(len(turn.plan.steps)) for tool, order in turn.plan.calls(step) if tool in DRAFTERS
    ]
    due = [draft_of(order) for order in orders if order not in settled or draft_of(order) in drafts]
    return drafts == due and [text for text in streamed if DRAFT not in text] == _replies(turn)


def _streamed(events: list[Record]) -> list[str]:
    texts: dict[str, str] = defaultdict(str)
    for event in events:
        if event["kind"] == "TOKEN":
            texts[event["step_id"]] += event["text"]
        elif event["kind"] == "RESET":
            for step in event["data"]["step_ids"]:
                texts.pop(step, None)
    return list(texts.values())


def _replies(turn: Turn) -> list[str]:
    return [message["text"] for message in turn.own_messages if message["role"] == "ai"]


def _whole_trace(session: list[Turn]) -> Findings:
    for turn in session:
        if not turn.audited:
            continue
        committed = [event["step_id"] for event in turn.audited["events"] if event["kind"] == "STEP"]
        if turn.audited["missing_steps"] or committed != [step["id"] for step in _steps(turn)]:
            yield turn, f"the {len(_steps(turn))} steps of its trace are not the {len(committed)} that it committed"
        elif turn.succeeded:
            done = {*_replies(turn), *(order for message in turn.own_messages for order in message["calls"].values())}
            if untraced := done - {step["subject"] for step in _steps(turn)}:
                yield turn, f"its trace has no step for {sorted(untraced)}"


def _steps(turn: Turn) -> list[Record]:
    return turn.audited["steps"] if turn.audited else []


def _no_crossed_context(session: list[Turn]) -> Findings:
    """Every text that the agent makes begins with the name of its turn."""
    for turn in session:
        plan = turn.plan
        for message in turn.messages:
            text = Plan.parse(message["text"]).name if message["role"] == "human" else message["text"]
            if "/" in text.partition(" ")[0] and not text.startswith(f"{plan.session}/"):
                yield turn, f"its conversation has a message of another session: {text}"
        streamed = _streamed(turn.watched["events"]) if turn.watched else []
        for text in (*streamed, *(step["subject"] for step in _steps(turn))):
            if text and not text.startswith(f"{plan.name}/"):
                yield turn, f"its stream or its trace has a text of another run: {text}"
        for entry in turn.ledger:
            if (entry["thread"], stem_of(entry["run"])) != (plan.session_id, stem_of(turn.run)):
                yield turn, f"{entry['order']} ran in session {entry['thread']}, in run {entry['run']}"


def _tenants_apart(session: list[Turn]) -> Findings:
    for turn in session:
        if turn.exposed:
            yield turn, f"the tenant {turn.exposed['tenant']} could read it"


_SESSION_PROMISES: dict[str, Callable[[list[Turn]], Findings]] = {
    "NoLostRun": _no_lost_run,
    "OneWriter": _one_writer,
    "NoRepeatedEffect": _no_repeated_effect,
    "StoredFirst": _stored_first,
    "HardBudget": _hard_budget,
    "PaidOnce": paid_once,
    "NeverStuck": _never_stuck,
    "WholeStream": _whole_stream,
    "WholeTrace": _whole_trace,
    "TenantsApart": _tenants_apart,
    "NoCrossedContext": _no_crossed_context,
}
_HISTORY_PROMISES = {"SteeredOnce": steered_once, "KeepsItsVersion": keeps_its_version, **STORAGE_PROMISES}
PROMISES = (*_SESSION_PROMISES, *_HISTORY_PROMISES)
