"""The steers that wait for one run."""

import json
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from stepwell._auth.principal import Role
from stepwell.v1 import run_state_pb2 as pb
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.guardrails.screening import Blocked, Guardrails
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.replay.policy import would_replay
from stepwell_scheduler.policies.tracing import exchanges
from stepwell_scheduler.runs.steering.inputs import read_steer
from stepwell_scheduler.runs.steering.messages import mark_of

_QUOTED_CHARACTERS = 200


@dataclass(frozen=True, eq=False)
class Steer:
    """One request's messages, as JSON values, for this key of the graph's state."""

    id: str
    key: str
    messages: list[Any]


class Inbox(ABC):
    """Holds steers until the root graph's conversation does. A run gets them from state, and a replay from its tape."""

    def __init__(self) -> None:
        self.waiting: list[Steer] = []
        """Oldest first."""
        self.unanswered: list[Steer] = []
        """Those that the conversation holds, with no answer yet. If the run stops, they start the next."""

    async def screen(self) -> None:  # noqa: B027
        """Add to `waiting` what has arrived."""

    def may_show(self, steer: Steer, place: str) -> bool:
        return True

    def note_shown(self, steer: Steer, place: str) -> None:  # noqa: B027
        """`place` names a point of the run that a replay will come to as well."""

    @abstractmethod
    def has_reply(self, call: ModelCall) -> bool:
        """Say whether the call, as it now stands, has been answered before."""

    def note_written(self, steer: Steer) -> None:
        """The root graph's next checkpoint will hold it."""
        self.waiting.remove(steer)
        self.unanswered.append(steer)

    def take(self, steer: Steer) -> None:
        """The root graph's next checkpoint will hold its answer."""
        self.unanswered.remove(steer)


class RunInbox(Inbox):
    """Screens the steers that a claim and its commits tell of. State keeps any that it does not hand in."""

    def __init__(self, run: RunContext, services: Services) -> None:
        super().__init__()
        self._run = run
        self._services = services
        self._heard = run.checkpoints.committer.steers
        self._heard += run.claim.steers
        self.unanswered += [
            Steer(one.run_id, *read_steer(json.loads(one.spec.input_json))) for one in run.claim.steers if one.written
        ]
        self._screened = 0
        self._lock = threading.Lock()
        self._written: list[Steer] = []
        self._taken: list[Steer] = []

    async def screen(self) -> None:
        while (index := self._screened) < len(self._heard):
            if not ((heard := self._heard[index]).written or self._may_steer(heard.spec)):
                return
            input = None if heard.written else await self._guarded(heard.spec)
            # Parallel calls can screen the same steer. None may wait for another, which could be on a blocked loop.
            with self._lock:
                if index == self._screened:
                    self.waiting += [] if input is None else [Steer(heard.run_id, *read_steer(input))]
                    self._screened += 1

    def note_shown(self, steer: Steer, place: str) -> None:
        exchanges.record_steer(self._run, place, steer.id, steer.key, steer.messages)

    def has_reply(self, call: ModelCall) -> bool:
        return would_replay(call, self._services)

    def note_written(self, steer: Steer) -> None:
        super().note_written(steer)
        self._written.append(steer)

    def take(self, steer: Steer) -> None:
        super().take(steer)
        self._taken.append(steer)

    def hand_in(self) -> tuple[list[Steer], list[Steer]]:
        """Give those that the root checkpoint which is being saved is the first to hold, and the first to answer."""
        written, taken, self._written, self._taken = self._written, self._taken, [], []
        return written, taken

    def announce(self, steer: Steer) -> None:
        text = self._run.trace.quote(" ".join(mark_of(message).text for message in steer.messages))
        self._run.trace.notice(
            (), "steer", f"the steer {steer.id} joined the conversation: {text[:_QUOTED_CHARACTERS]}"
        )

    async def _guarded(self, sent: pb.RunSpec) -> Any:
        try:
            return await self._services.shared(Guardrails).guard_steer(self._run, json.loads(sent.input_json))
        except Blocked:
            # It stays queued, and the same rule fails its own run.
            return None

    def _may_steer(self, sent: pb.RunSpec) -> bool:
        """A run acts with its submitter's role and secrets. Another's message waits for a run with its sender's."""
        own = self._run.claim.spec
        users = ("", own.submitter.user_id, self._run.user_id)
        return sent.role in (own.role, Role.ADMIN) and sent.submitter.user_id in users
