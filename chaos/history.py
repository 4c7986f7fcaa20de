"""What the clients, the faults and the ledger saw, as JSON lines.

Each record has a `type` and a `time`. Those about a run also have its `session` and `turn`.

| Type | Holds |
|---|---|
| fault, mended | A fault's start and end |
| died | A healthy process that ended with no fault |
| signalled | The `signal` that is about to end the `process` with this `pid` |
| promoted | The end of a failover of Redis |
| deployed | The end of a deploy of a `version`'s number |
| accepted | A `plan`, and the id of its `run` |
| steered | The `plan` of a steer, and the `run` that it was given to. If it starts a run, it is `accepted` too |
| joined | The `run` that took a steer, as a repeat of its request said |
| settled | A `verdict` on the call for an `order`, before it is sent |
| approved | The approval of the call for an `order`, before it is sent |
| retried | A retry of the failed run, before it is sent |
| watched | The `events` that the run's watcher got, over all its `connections` |
| ended | The run once it was final: `state`, `reason`, `error`, `messages`, `version` and `version_changes` |
| resumed | An answer or an approval by HTTP, for a pause with this `reason` |
| streamed | By HTTP: its `segments`' `parts` as watched and as `stored`, the `cuts`, and the thread's `messages` |
| audited | What was read after the session's last run: `state`, `events`, the trace's `steps` and `missing_steps` |
| exposed | Another `tenant` that could read the run |
| granted | A limit in `tokens` for the session's budget or its user's, as `scope` says, before it is sent |
| balance | What that budget had `spent` and `reserved` after the session's last run |
| repeated | The `run` that was given when the turn's request was sent again |
| met | An `action` of a user's or a fault's, which was about to meet a session at a `place`: "moving" or "archived" |
| moved | How many sessions one `process` of a `service` had moved `out` and `in` so far |
| outage | The end of a time since `start` in which SQL, or the link to it that `target` names, was down |
| searched | What a `query` had `found`, and what was `expected` from the changes that had been acknowledged |
| deleted | The deletion of a session, which has this many `sessions` with those of its child runs |
| remains | The `places` that still had something of a deleted session |
| read | A digest of each of a session's `parts`; `when` is "before" or "after" the loss of Redis |
| wiped | The loss of Redis, and the sessions that were still `live` |
| gave_up | The `error` of a call that failed, or of a wait that ran out |
| ledger | One entry of the ledger, for a session |
"""

import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from chaos.plans import Plan

Record = dict[str, Any]


class History:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def add(self, type: str, **fields: Any) -> None:
        print(json.dumps({"type": type, "time": time.time(), **fields}), file=self._file, flush=True)


def read_history(path: Path) -> list[Record]:
    with path.open() as lines:
        return [json.loads(line, object_pairs_hook=_interned) for line in lines]


def _interned(pairs: list[tuple[str, Any]]) -> Record:
    """Most texts come many times, as each run's record has its whole conversation."""
    return {sys.intern(name): sys.intern(value) if isinstance(value, str) else value for name, value in pairs}


def of_type(records: list[Record], type: str) -> list[Record]:
    return [record for record in records if record["type"] == type]


@dataclass
class Turn:
    """All that a history holds about one accepted run."""

    plan: Plan
    run: str
    ended: Record | None = None
    watched: Record | None = None
    audited: Record | None = None
    balance: Record | None = None
    streamed: Record | None = None
    exposed: Record | None = None
    retried: Record | None = None
    granted: list[Record] = field(default_factory=list)
    approved: list[Record] = field(default_factory=list)
    repeated: list[Record] = field(default_factory=list)
    settled: list[Record] = field(default_factory=list)
    ledger: list[Record] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.ended["state"] == "SUCCEEDED"

    @property
    def messages(self) -> list[Record]:
        """The whole conversation, as of this run's end."""
        return self.ended["messages"] if self.ended else []

    @property
    def own_messages(self) -> list[Record]:
        """Those after the user's, but for steers."""
        texts = [message["text"] for message in self.messages]
        later = self.messages[texts.index(self.plan.text) + 1 :] if self.plan.text in texts else []
        return [one for one in later if not (one["role"] == "human" and Plan.parse(one["text"]).steers)]


def sessions_of(records: list[Record]) -> list[list[Turn]]:
    """Each session's turns, in the order sent."""
    sessions: dict[str, dict[int, Turn]] = {}
    for record in records:
        if record["type"] == "accepted":
            plan = Plan.parse(record["plan"])
            sessions.setdefault(plan.session, {})[plan.turn] = Turn(plan, record["run"])
        elif turn := sessions.get(record.get("session"), {}).get(record.get("turn")):
            if record["type"] in ("granted", "approved", "repeated", "settled", "ledger"):
                getattr(turn, record["type"]).append(record)
            elif record["type"] in ("ended", "watched", "audited", "balance", "streamed", "exposed", "retried"):
                setattr(turn, record["type"], record)
    return [[turns[number] for number in sorted(turns)] for turns in sessions.values()]
