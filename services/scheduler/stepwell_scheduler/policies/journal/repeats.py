"""Guards a tool whose call the graph has forgotten by going back.

The same call gets the journalled result, and another asks for approval, once for each call that was forgotten. The
journal records which forgotten call each stands for, so a crash or a pause changes neither.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langgraph.types import Command, Send

from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.exact import Unrestorable
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.journal.gateway import Gateway
from stepwell_scheduler.storage.forgotten import ForgottenCall, read_forgotten
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.records import ORIGIN_KEY, ROOT, read_header


class RepeatGuard:
    """Decides, for one claim, which forgotten call each new one may repeat. Thread-safe."""

    def __init__(self, run: RunContext, gateway: Gateway) -> None:
        self._claim = run.claim
        self._checkpoints = run.checkpoints
        self._gateway = gateway
        self._forgotten: list[ForgottenCall] | None = None
        self._journal: dict[str, pb.JournalEntry] | None = None
        self._replays: dict[str, str] = {}
        """For each forgotten call, the one that this claim has given its result."""
        self._asked_about: set[str] = set()

    async def forgotten(self) -> list[ForgottenCall]:
        """Give the session's forgotten calls, and those that a child run has been told of."""
        if self._forgotten is None:
            checkpoints, inherited = self._checkpoints, self._claim.spec.lineage.forgotten_calls
            own = await read_forgotten(checkpoints, await checkpoints.get(ROOT), self._claim.lease.run_id)
            self._forgotten = [*own, *(ForgottenCall(id, tool, fresh=False) for id, tool in sorted(inherited.items()))]
        return self._forgotten

    async def covers(self, call: ToolCall) -> bool:
        return any(one.tool == call.step.name for one in await self.forgotten())

    async def advise(self, call: ToolCall, begin: pb.BeginCallRequest) -> None:
        """Adds a result to replay to the request, or asks for approval with it, or leaves it as it is."""
        if self._journal is None:
            self._journal = {one.call.id: one for one in await self._read(call)}
        if known := self._journal.get(begin.call.id):
            begin.may_repeat = known.call.approval.may_repeat
            begin.origin.repeats_call_id = known.origin.repeats_call_id
            return
        if call.effect == "idempotent":
            begin.origin.repeats_call_id = self._earlier_key(begin.call)
            return
        while forgotten := self._match(begin.call):
            same = forgotten.fresh and self._is_same(forgotten.id, begin.call) and not await self._sees_an_edit(call)
            if not (same and (outcome := await self._outcome_of(call, forgotten.id))):
                # Pausing inside an approved call would cut that one off.
                if not any(self._is_approved(outer.step.call_id) for outer in call.ancestors()):
                    begin.may_repeat, begin.origin.repeats_call_id = True, forgotten.id
                    self._asked_about.add(forgotten.id)
                return
            # A parallel call may have taken that result meanwhile.
            if self._replays.setdefault(forgotten.id, begin.call.id) == begin.call.id:
                begin.repeated_outcome.CopyFrom(outcome)
                begin.origin.repeats_call_id = forgotten.id
                return

    def _earlier_key(self, call: tool_pb2.ToolCall) -> str:
        """Give the idempotency key of the same call, if the run redoes one."""
        same = (
            one.id
            for one in self._forgotten or ()
            if one.fresh and one.tool == call.tool and self._is_same(one.id, call)
        )
        keys = (self._entry(id).origin.repeats_call_id or id for id in same)
        return next((key for key in keys if self._replays.setdefault(key, call.id) == call.id), "")

    async def _sees_an_edit(self, call: ToolCall) -> bool:
        """Say whether the tool is given the graph's state, and the run has done more than go back and start again."""
        if all(isinstance(value, str) and value == call.model_call_id for value in call.injected.values()):
            return False
        spec, checkpoints = self._claim.spec, self._checkpoints
        if spec.input_json == "null" and not spec.turn.command_json and (head := await checkpoints.get(ROOT)):
            for record in (head, *[one async for one in checkpoints.ancestors(head)]):
                if record.run_id != self._claim.lease.run_id:
                    return ORIGIN_KEY not in read_header(record).metadata
        return True

    def _match(self, call: tool_pb2.ToolCall) -> ForgottenCall | None:
        """Give the forgotten call with these arguments, or else one for which nobody has approved a stand-in."""
        assert self._forgotten is not None and self._journal is not None
        repeats = [one for one in self._journal.values() if one.origin.repeats_call_id]
        approved = [one for one in repeats if self._is_approved(one.call.id)]
        settled = {one.origin.repeats_call_id for one in repeats if not one.call.HasField("approval")}
        settled |= {
            one.origin.repeats_call_id for one in approved if self._is_same(one.origin.repeats_call_id, one.call)
        }
        settled |= {id for id, by in self._replays.copy().items() if by != call.id}
        candidates = [one for one in self._forgotten if one.tool == call.tool and one.id not in settled]
        if same := [one for one in candidates if self._is_same(one.id, call)]:
            return same[0]
        replaced = {one.origin.repeats_call_id for one in approved}
        others = (one for one in candidates if one.id not in replaced)
        return min(others, key=lambda one: one.id in self._asked_about, default=None)

    def _is_same(self, id: str, call: tool_pb2.ToolCall) -> bool:
        earlier = self._entry(id).call
        return earlier.arguments_json == call.arguments_json and not earlier.approval.edited_arguments_json

    def _is_approved(self, id: str) -> bool:
        return self._entry(id).call.approval.state == tool_pb2.APPROVAL_STATE_APPROVED

    def _entry(self, id: str) -> pb.JournalEntry:
        """Give a blank entry for a call of another session: a fork's source, or a child."""
        return (self._journal or {}).get(id) or pb.JournalEntry()

    async def _outcome_of(self, call: ToolCall, id: str) -> pb.CallOutcome | None:
        entries = await self._read(call, run_id=self._entry(id).call.run_id, call_ids=[id])
        return next((one.outcome for one in entries if _stands_alone(one.outcome)), None)

    async def _read(self, call: ToolCall, run_id: str = "", call_ids: Sequence[str] = ()) -> Sequence[pb.JournalEntry]:
        reading = read_journal(self._gateway.peers, self._checkpoints.session, run_id, call_ids)
        return await self._gateway.ask(call, reading)


def _stands_alone(outcome: pb.CallOutcome) -> bool:
    """A handoff's result holds the old conversation, which would undo an edit. An interrupt's holds the old answer."""
    if not outcome.HasField("result"):
        return outcome.HasField("settled_result")
    try:
        result = outcomes.restore(outcome, None)
    except Unrestorable:
        return False
    return not result.answers and _count_messages([result.value, result.writes]) <= 1


def _count_messages(value: object) -> int:
    match value:
        case BaseMessage() | {"role": _, "content": _}:
            return 1
        case Command():
            return _count_messages([value.update, value.goto])
        case Send():
            return _count_messages(value.arg)
        case dict() | list() | tuple():
            return sum(map(_count_messages, value.values() if isinstance(value, dict) else value))
    return 0
