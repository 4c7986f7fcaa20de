"""Looks for each steer's message in its session's conversations."""

from collections.abc import Iterator

from chaos.history import Record, Turn, of_type, sessions_of
from chaos.plans import Plan


def steered_once(records: list[Record]) -> Iterator[tuple[str, str]]:
    sessions = {session[0].plan.session: session for session in sessions_of(records)}
    joined = {Plan.parse(record["plan"]).name: record["run"] for record in of_type(records, "joined")}
    for record in of_type(records, "steered"):
        plan = Plan.parse(record["plan"])
        for what in _judge(plan, joined.get(plan.name), sessions.get(plan.session, [])):
            yield f"{plan.name} (sent to run {record['run']})", what
    for record in of_type(records, "repeated"):
        if (run := joined.get(name := f"{record['session']}/{record['turn']}")) and run != record["run"]:
            yield name, f"run {run} took it, and a repeat of its request gave the run {record['run']}"


def _judge(steer: Plan, joined: str | None, session: list[Turn]) -> Iterator[str]:
    holder = next((turn for turn in session if (turn.run == joined if joined else turn.plan == steer)), None)
    if holder is None:
        yield "no run took it, and it started none"
        return
    # Its own run can be given up before it has stored its input.
    is_due = bool(joined) or not holder.ended or holder.ended["reason"] != "CRASH_LIMIT"
    for turn in session:
        count = sum(message["text"] == steer.text for message in turn.messages)
        is_later = turn.plan.turn >= holder.plan.turn
        if count > is_later or (not count and is_later and is_due and (turn.succeeded or (joined and turn is holder))):
            yield f"the conversation of turn {turn.plan.turn} has it {count} times"
    texts = [message["text"] for message in holder.messages]
    if joined and steer.text in texts:
        after = holder.messages[texts.index(steer.text) :]
        if next((message["role"] for message in after if message["role"] != "human"), None) != "ai":
            yield "no reply of the model follows it"
        if not any(steer.turn in entry.get("steers", ()) for entry in holder.ledger):
            yield "it is in the conversation, and no model of its run saw it"
