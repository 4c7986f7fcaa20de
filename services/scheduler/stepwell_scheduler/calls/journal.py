"""The link that records a tool call in the gateway's journal before it runs, and replays one that has run."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Sequence
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_SEND, RESUME
from langgraph.errors import GraphDrained, GraphInterrupt
from langgraph.types import interrupt

from stepwell._wire.ids import digest
from stepwell.errors import LeaseLost
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import run_pb2, tool_pb2
from stepwell.v1.run_state_pb2 import Release
from stepwell_scheduler import plain
from stepwell_scheduler.bridge import wait
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Next, ToolCall
from stepwell_scheduler.calls.slots import free_slot, take_slot
from stepwell_scheduler.calls.stopping import PATIENCE, Refused, refuse
from stepwell_scheduler.checkpoints.records import ROOT
from stepwell_scheduler.runs.latch import Stop
from stepwell_scheduler.runs.run_config import IDEMPOTENCY_KEY

_EFFECTS = {
    "read": tool_pb2.TOOL_EFFECT_READ,
    "idempotent": tool_pb2.TOOL_EFFECT_IDEMPOTENT,
    "write": tool_pb2.TOOL_EFFECT_WRITE,
}
_NEIGHBOURS_SECONDS = 0.5


async def journal(call: ToolCall, next: Next) -> Any:
    if call.effect == "local":
        return await next()
    entry, latch = _Entry(call), call.scope.latch
    if call.effect == "write":
        latch.write_began(call)
    try:
        return await entry.perform(next)
    except BaseException:
        entry.vacate()
        raise
    finally:
        latch.write_ended(call)


class _Entry:
    """A call is its session, task, tool, arguments and occurrence. Never the model's id for it, which models repeat."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._scope = scope = call.scope
        lease, arguments = scope.claim.lease, plain.to_json(call.input, sort=True).decode()
        # A replayed tool does not ask again for the calls that it made, so those count as a task of their own.
        outer = next((one for one in call.ancestors() if one.step.call_id and one.task_id == call.task_id), None)
        task = outer.step.call_id if outer else call.task_id or lease.run_id
        info = getattr(call.where.get(CONFIG_KEY_RUNTIME), "execution_info", None)
        attempt = outer.step.id if outer else info and f"{info.node_attempt}/{info.node_first_attempt_time}"
        visit = digest(lease.epoch, task, attempt).hex()[:16]
        fingerprint = digest(call.step.name, arguments).hex()
        self._taken = scope.occurrences[visit, fingerprint]
        self._occurrence = next(number for number in itertools.count() if self._taken.setdefault(number, self) is self)
        self._id = call.step.call_id = digest(lease.tenant, lease.session_id, task, fingerprint, self._occurrence).hex()
        self._begin = pb.BeginCallRequest(
            lease=lease,
            call=tool_pb2.ToolCall(
                id=self._id, tool=call.step.name, arguments_json=arguments, effect=_EFFECTS[call.effect]
            ),
            origin=pb.CallOrigin(
                task_id=task,
                checkpoint_id=scope.archive.memory.latest.get(ROOT, ""),
                model_call_id=plain.to_text(str(call.model_call_id or "")),
            ),
            token=secrets.token_hex(8),
            visit=visit,
            failures_seen=scope.failures[self._id],
            retries=scope.claim.retries,
        )

    def vacate(self) -> None:
        """The occurrence advances only on success, so a retry is the same call, with the same idempotency key."""
        del self._taken[self._occurrence]

    async def perform(self, next: Next) -> Any:
        call, scope = self._call, self._scope
        response = await self._ask()
        if response.verdict == pb.CALL_VERDICT_DIVERGED:
            await self._let_neighbours_ask()
            self._begin.hold = True
            response = await self._ask()
        if response.verdict == pb.CALL_VERDICT_RUN:
            return await self._run(next)
        if response.verdict == pb.CALL_VERDICT_REPLAY:
            return self._replay(response.outcome)
        policy = scope.settings.tools.get(call.step.name)
        if response.verdict == pb.CALL_VERDICT_DIVERGED or not policy or policy.on_unknown == "pause":
            paused = Release(state=run_pb2.RUN_STATE_PAUSED, reason=run_pb2.RUN_REASON_OUTCOME_UNKNOWN)
            refuse(call, Stop(paused, PATIENCE))
        return self._replay(pb.CallOutcome(settled_error=outcomes.UNKNOWN))

    async def _ask(self) -> pb.BeginCallResponse:
        scope = self._scope
        if scope.latch.stop is not None:
            raise Refused
        asking = scope.bridge.detach(self._record_intent())
        try:
            response = await wait(asking)
            if response is None:
                refuse(self._call, Stop(None, 0))
            if scope.latch.sealed:
                raise Refused
        except BaseException:
            # The intent may be recorded although the tool will not run, and must not pass for a call that was cut off.
            asking.add_done_callback(lambda _: scope.bridge.detach(self._report(tool_pb2.TOOL_CALL_STATE_SUSPENDED)))
            raise
        return response

    async def _record_intent(self) -> pb.BeginCallResponse | None:
        """None if the lease is lost."""
        scope = self._scope
        # The call's id rests on its task's, which a crash would change unless the checkpoint has landed.
        if self._call.effect != "read" or not scope.buffered:
            with contextlib.suppress(Exception):
                await wait(scope.committer.flush_checkpoints())
        with contextlib.suppress(LeaseLost):
            return None if scope.committer.closed else await scope.peers.journal.BeginCall(self._begin)
        return None

    async def _let_neighbours_ask(self) -> None:
        """The write that the task made before may be asked for by a parallel call that is just behind this one."""
        held = self._call.holds_slot
        free_slot(self._call)
        await self._scope.bridge.call(asyncio.sleep(_NEIGHBOURS_SECONDS))
        if held:
            await take_slot(self._call)

    async def _run(self, next: Next) -> Any:
        call, writes = self._call, list[tuple[str, Any]]()
        call.extra_config[IDEMPOTENCY_KEY] = self._id
        if send := call.where.get(CONFIG_KEY_SEND):

            def send_and_keep(some: Sequence[tuple[str, Any]]) -> None:
                writes.extend(some := list(some))
                send(some)

            call.extra_config[CONFIG_KEY_SEND] = send_and_keep
        try:
            value = await next()
        except (GraphInterrupt, GraphDrained):
            await self._finish(tool_pb2.TOOL_CALL_STATE_SUSPENDED)
            raise
        except Exception as error:
            if outcomes.refused_arguments(error):
                await self._finish(tool_pb2.TOOL_CALL_STATE_SUSPENDED)
            else:
                self._scope.failures[self._id] += 1
                await self._finish(tool_pb2.TOOL_CALL_STATE_FAILED, outcomes.of_exception(error))
            raise
        except BaseException:
            self._scope.bridge.detach(self._report(tool_pb2.TOOL_CALL_STATE_UNKNOWN))
            raise
        own = [write for write in writes if write[0] != RESUME]
        result = outcomes.Result(value, own, len(writes) - len(own))
        await self._finish(tool_pb2.TOOL_CALL_STATE_FINISHED, outcomes.of_result(result))
        return value

    def _replay(self, outcome: pb.CallOutcome) -> Any:
        call = self._call
        call.step.replayed = True
        self._scope.failures[self._id] += outcome.HasField("exception")
        result = outcomes.restore(outcome, call.step.name, call.model_call_id)
        if result.writes:
            call.where[CONFIG_KEY_SEND]([tuple(write) for write in result.writes])
        # LangGraph matches answers to interrupts by position, so the tool's own must be taken again.
        for _ in range(result.answers):
            interrupt(None)
        return result.value

    async def _finish(self, state: tool_pb2.ToolCallState.ValueType, outcome: pb.CallOutcome | None = None) -> None:
        report = self._scope.bridge.detach(self._report(state, outcome))
        # If the end of a read is lost in a crash, the read simply runs again.
        if self._call.effect != "read" or state != tool_pb2.TOOL_CALL_STATE_FINISHED:
            await wait(report)

    async def _report(self, state: tool_pb2.ToolCallState.ValueType, outcome: pb.CallOutcome | None = None) -> None:
        begin = self._begin
        request = pb.FinishCallRequest(
            lease=begin.lease, call_id=self._id, token=begin.token, state=state, outcome=outcome
        )
        await self._scope.peers.journal.FinishCall(request)
