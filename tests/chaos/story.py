"""A sound history of one session, for tests to spoil."""

import copy

from chaos.plans import CALL_TOKENS, Plan

STEPS = [["charge", "reserve"]]
PARTS = {"session s": "a1", "the journal of run-0": "b2"}


def message(role, text, calls=None, answers=None):
    return {"role": role, "text": text, "calls": calls or {}, "answers": answers}


def events_of(plan):
    """The scheduler dies during the last reply, and another streams it again."""
    first = [
        {"kind": "STATE", "state": "QUEUED"},
        {"kind": "STATE", "state": "RUNNING"},
        {"kind": "TOKEN", "step_id": "a", "text": plan.reply(0)},
        *({"kind": "STEP", "step_id": id} for id in "abc"),
        {"kind": "TOKEN", "step_id": "lost", "text": plan.reply(1)[:9]},
    ]
    second = [
        {"kind": "STATE", "state": "QUEUED"},
        {"kind": "STATE", "state": "RUNNING"},
        {"kind": "RESET", "data": {"step_ids": ["lost"]}},
        {"kind": "TOKEN", "step_id": "d", "text": plan.reply(1)},
        {"kind": "STEP", "step_id": "d"},
        {"kind": "STATE", "state": "SUCCEEDED"},
    ]
    events = [{**event, "attempt": 1} for event in first] + [{**event, "attempt": 2} for event in second]
    return [{**event, "segment": 1, "sequence": number} for number, event in enumerate(events, 1)]


class Story:
    """A session of two turns. The attributes are the second turn's records."""

    def __init__(self):
        self.records, self.messages = [], []
        self.add_turn(Plan("s", 0, STEPS))
        self.add_turn(Plan("s", 1, STEPS))

    def add_turn(self, plan):
        self.plan, run = plan, f"run-{plan.turn}"
        orders = [order for _, order in plan.calls(0)]
        self.messages = [
            *copy.deepcopy(self.messages),
            message("human", plan.text),
            message("ai", plan.reply(0), calls={f"call {order}": order for order in orders}),
            *(message("tool", f"{order} done", answers=f"call {order}") for order in orders),
            message("ai", plan.reply(1)),
        ]
        subjects = zip("abcd", [plan.reply(0), *orders, plan.reply(1)], strict=True)
        self.steps = [
            {"id": id, "subject": subject, "start": at, "end": at + 1, "tokens": CALL_TOKENS * (id in "ad")}
            for at, (id, subject) in enumerate(subjects, 10 * plan.turn)
        ]
        self.accepted = self.add("accepted", plan=plan.text, run=run, time=10 * plan.turn)
        self.ended = self.add("ended", state="SUCCEEDED", reason=None, error=None, messages=self.messages)
        self.ended.update(time=10 * plan.turn + 4, version="v0", version_changes=[])
        self.watched = self.add("watched", events=events_of(plan))
        self.audited = self.add("audited", state="SUCCEEDED", events=events_of(plan), steps=self.steps, missing_steps=0)
        self.ledger = {
            (tool, event): self.add("ledger", event=event, tool=tool, order=order, key=order, thread="s", run=run)
            for tool, order in plan.calls(0)
            for event in ("entered", "applied")
        }
        for entry in self.ledger.values():
            entry["time"] = 10 * plan.turn + 1

    def add(self, type, **fields):
        self.records.append({"type": type, "session": "s", "turn": self.plan.turn, **fields})
        if type == "ledger":
            self.records[-1] = {"time": 13, "version": "v0", "pid": 1} | self.records[-1]
        return self.records[-1]

    def change_version(self, signalled):
        """The second run leaves its version at 12, and that version's scheduler gets a signal."""
        self.ended.update(version="v1", version_changes=[["v0", "v1", 12]])
        self.records.append({"type": "signalled", "pid": 1, "time": signalled})

    def call_model_ahead(self, durability):
        self.add_turn(Plan("s", 2, STEPS, durability=durability))
        self.add("ledger", event="entered", tool="model", order="s/2/1", thread="s", run="run-2", time=23, stored=False)

    def talk_by_http(self):
        """Give the segment that the user watched."""
        self.add_turn(plan := Plan("s", 2, STEPS, http=True))
        texts = [("a", plan.reply(0)), ("lost", "s/2"), ("lost", None), ("d", plan.reply(1))]
        parts = [{"type": "AIMessageChunk" if text else "remove", "message": id, "text": text} for id, text in texts]
        segment = {"run": "run-2", "parts": parts, "stored": parts}
        self.streamed = self.add("streamed", segments=[segment], cuts=0, messages=self.messages)
        return segment

    def change_event(self, index, **changes):
        for record in (self.watched, self.audited):
            record["events"][index].update(changes)

    def end_as(self, state, reason=None, error=None):
        self.ended.update(state=state, reason=reason, error=error)
        self.audited["state"] = state
        self.change_event(-1, state=state)

    def repeat(self, tool, **changes):
        self.records.append(self.ledger[tool, "entered"] | changes)

    def budget(self, scope, *grants, spent=4, reserved=0):
        """In calls. Each grant is a time and a limit. The four whole calls start at 0, 3, 10 and 13."""
        accepted = [record for record in self.records if record["type"] == "accepted"]
        for turn, record in enumerate(accepted):
            for step, at in enumerate((10 * turn, 10 * turn + 3)):
                entry = {"event": "entered", "tool": "model", "order": f"s/{turn}/{step}", "time": at}
                self.add("ledger", turn=turn, thread="s", run=record["run"], **entry)
        for at, calls in grants:
            self.add("granted", turn=0, scope=scope, time=at, tokens=calls * CALL_TOKENS)
        self.add("balance", turn=0, scope=scope, spent=spent * CALL_TOKENS, reserved=reserved * CALL_TOKENS)

    def call_model(self, times, step=1):
        for _ in range(times):
            self.add("ledger", event="entered", tool="model", order=f"s/1/{step}", thread="s", run="run-1", time=13)

    def pay_again(self, step_id):
        """The first reply is made once more, by the second scheduler."""
        self.call_model(2, step=0)
        self.steps.append(self.steps[0] | {"id": step_id, "start": 13.5, "end": 14})

    def steer(self, at=-1, *, seen=True):
        """The second turn takes a steer before its last reply, and a third turn follows."""
        text = Plan("s", 2, queued=True, steers=True).text
        self.add("steered", turn=2, plan=text, run="run-1")
        self.joined = self.add("joined", turn=2, plan=text, run="run-1")
        self.add("ledger", event="entered", tool="model", order="s/1/1", thread="s", run="run-1", steers=[2] * seen)
        self.messages.insert(len(self.messages) if at is None else at, message("human", text))
        self.steered = self.messages
        self.add_turn(Plan("s", 3, STEPS))
        return message("human", text)

    def settle(self, verdict):
        self.add("settled", order="s/1/0.0", verdict=verdict, time=11.5)

    def write_again(self, verdict="error", retried=12, at=13):
        self.settle(verdict)
        if retried:
            self.add("retried", time=retried)
        self.repeat("charge", time=at)

    def outage(self, start, end):
        """The two runs last from 0 to 4, and from 10 to 14."""
        self.records.append({"type": "outage", "target": "postgresql", "start": start, "time": end})

    def search(self, expected, found):
        self.add("searched", query="the mark 1", expected=expected, found=found)

    def lose_redis(self, after=PARTS, live=()):
        self.add("read", when="before", parts=PARTS)
        self.add("wiped", live=live)
        if after:
            self.add("read", when="after", parts=after)
        self.add_turn(Plan("s", 2, STEPS, after_loss=True))
