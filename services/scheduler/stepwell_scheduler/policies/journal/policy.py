"""The link that records a tool call in the gateway's journal before it runs, and replays one that has run."""

import asyncio
import contextlib
import itertools
import json
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NoReturn

from langgraph._internal._constants import CONFIG_KEY_SEND
from langgraph.types import interrupt

from stepwell._tools import failures
from stepwell._tools.keys import idempotency_key
from stepwell._tools.secrets import digest_secrets
from stepwell._wire.ids import digest
from stepwell.errors import LeaseLost
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import run_pb2, tool_pb2
from stepwell.v1.run_state_pb2 import Release
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes, tries
from stepwell_scheduler.calls.call import Next, ToolCall
from stepwell_scheduler.calls.exact import Unrestorable
from stepwell_scheduler.calls.stopping import Refused, fail, refuse
from stepwell_scheduler.concurrency.bridge import wait
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop
from stepwell_scheduler.engine.run_config import IDEMPOTENCY_KEY
from stepwell_scheduler.policies.idle.clock import resume_idle_clocks
from stepwell_scheduler.policies.journal import approvals as approved
from stepwell_scheduler.policies.journal import decisions as rulings
from stepwell_scheduler.policies.journal import gateway
from stepwell_scheduler.policies.journal.attempts import Attempt, CutOff
from stepwell_scheduler.policies.journal.repeats import RepeatGuard
from stepwell_scheduler.policies.slots.policy import free_slot, leave_permit_line, take_slot
from stepwell_scheduler.storage.records import ROOT

_NEIGHBOURS_SECONDS = 0.5
_RESULTS = ("result", "settled_result")


def _asked_for(scope: Scope) -> defaultdict[str, dict[str, str]]:
    """For each visit, the calls needing approval that it has asked for, each with the id that its arguments give."""
    return defaultdict(dict)


async def journal(call: ToolCall, next: Next) -> Any:
    if call.effect == "local":
        return await next()
    entry = _Entry(call)
    if call.effect != "read":
        tries.note_effects(call.where)
    if call.effect == "write":
        call.scope.latch.write_began(call)
    try:
        result = await entry.perform(next)
    except BaseException:
        entry.vacate()
        raise
    finally:
        call.scope.end_write(call)
    if call.effect != "read" and not (call.ran and getattr(result, "status", None) == "error"):
        entry.keep_for_retries()
    return result


async def supersede(call: ToolCall, fallback: Next) -> Any:
    """Give a call to its fallback, for good: if its task ran again and the tool had recovered, both would act."""
    if call.effect == "local":
        return await fallback()
    entry = _Entry(call)
    try:
        await entry.supersede()
        return await fallback()
    except BaseException:
        entry.vacate()
        raise


class _Entry:
    """A call is its session, task, tool, arguments and occurrence. Never the model's id for it, which models repeat."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._scope = scope = call.scope
        lease, arguments = scope.claim.lease, plain.to_json(call.input, sort=True).decode()
        task, attempt = call.task_and_attempt()
        task = task or lease.run_id
        visit = digest(lease.epoch, task, attempt).hex()[:16]
        fingerprint = digest(
            call.step.name, plain.to_json(call.identity, sort=True).decode() if call.identity is not None else arguments
        ).hex()
        self._taken, self._fingerprint, mine = scope.occurrences[visit, fingerprint], fingerprint, object()
        free = (number for number in itertools.count() if self._taken.setdefault(number, mine) is mine)
        count = visit, call.step.name
        self._work = tries.take_spare(count, fingerprint) or tries.Work(
            count, next(free), fingerprint, has_effects=True
        )
        self._id = digest(lease.tenant, lease.session_id, task, fingerprint, self._work.number).hex()
        if call.effect != "read" and not self._work.is_again:
            self._id = tries.take_abandoned_write(fingerprint) or self._id
        call.step.call_id = self._id
        self._begin = pb.BeginCallRequest(
            lease=lease,
            call=tool_pb2.ToolCall(
                id=self._id, tool=call.step.name, arguments_json=arguments, effect=gateway.EFFECTS[call.effect]
            ),
            origin=pb.CallOrigin(
                task_id=task,
                checkpoint_id=scope.checkpoints.cache.latest.get(ROOT, ""),
                model_call_id=plain.to_text(str(call.model_call_id or "")),
            ),
            token=secrets.token_hex(8),
            visit=visit,
            failures_seen=scope.failures[self._id],
            retries=scope.claim.run.retries,
            caller=pb.CallerIdentity(
                agent=scope.agent.name, user_id=scope.claim.run.run.user_id, role=scope.claim.spec.role
            ),
            priority=scope.claim.run.run.priority + call.priority,
            needs_approval=call.needs_approval,
            input_schema_json=call.schema if call.needs_approval or call.policy.approval else "",
            hosted=call.hosted,
        )
        if call.policy.cache:
            # A tool with injected arguments reads its own session's state.
            self._begin.cache_scope = digest_secrets(scope.secrets) + lease.session_id.encode() * bool(call.injected)
        self._attempt = Attempt(call, self._begin)

    def vacate(self) -> None:
        """The occurrence advances only on success, so a retry is the same call, with the same idempotency key."""
        if not self._work.is_again:
            del self._taken[self._work.number]

    def keep_for_retries(self) -> None:
        """If what surrounds the call fails and is tried again, the same call is this one, and is replayed."""
        tries.record(self._work)
        for work in tries.around(self._call.where):
            if self._id not in (ids := work.writes.setdefault(self._fingerprint, [])):
                ids.append(self._id)

    async def supersede(self) -> None:
        self._begin.supersede = True
        self._scope.approved_calls.pop(self._id, None)
        self._take_approved(await self._ask())

    async def perform(self, next: Next) -> Any:
        call = self._call
        guard = self._scope.part(RepeatGuard)
        guarded = call.effect != "read" and await guard.covers(call)
        if (call.policy.approval or call.needs_approval or guarded) and self._scope.claim.run.checkpoint_id:
            await self._scope.bridge.call(
                gateway.ask(call, self._read_approvals(call.policy.approval or (guarded and call.effect == "write")))
            )
        if guarded:
            await guard.advise(call, self._begin)
        if call.policy.approval or call.needs_approval or self._begin.may_repeat:
            approved.describe_origin(call, self._begin.origin)
        self._scope.approved_calls.pop(self._id, None)
        self._begin.replaces_a_write = self._replaces_a_write()
        response = await self._ask()
        if response.verdict == pb.CALL_VERDICT_DIVERGED:
            await self._let_neighbours_ask()
            self._begin.hold, self._begin.replaces_a_write = True, self._replaces_a_write()
            response = await self._ask()
        call.working_since = time.time_ns()
        rulings.note_verdict(call, response, self._begin)
        match response.verdict:
            case pb.CALL_VERDICT_RUN:
                return await self._run(next, response)
            case pb.CALL_VERDICT_REPLAY:
                call.step.replayed = True
                call.refunded = not response.cached and response.outcome.WhichOneof("value") in _RESULTS
                return self._restore(response.outcome)
            case pb.CALL_VERDICT_DENIED:
                return call.answer(failures.denied(call.step.name, response.message), error=True)
            case pb.CALL_VERDICT_REFUSED:
                raise failures.NotCalled(response.message)
            case pb.CALL_VERDICT_UNKNOWN:
                return self._unknown()
            case pb.CALL_VERDICT_APPROVAL:
                # So that a person is asked about all of a turn's calls at once.
                await self._let_neighbours_ask()
                self._pause(run_pb2.RUN_REASON_APPROVAL)
        return self._pause(run_pb2.RUN_REASON_OUTCOME_UNKNOWN)

    def _replaces_a_write(self) -> bool:
        """Whether an earlier try of a chain or a middleware called this tool in a way that this try has not."""
        return tries.has_spare(self._work.count)

    async def _read_approvals(self, adopts: bool) -> None:
        request = pb.ReadJournalRequest(session=self._scope.checkpoints.session, run_id=self._begin.lease.run_id)
        entries = (await self._scope.peers.journal.ReadJournal(request)).entries
        if adopts:
            self._adopt_decided_call(entries)
        for entry in entries:
            if entry.call.id == self._id:
                rulings.note_approval(self._call, entry.call.approval)
                if approved.is_waiting_to_run(entry) and (misfit := approved.misfit(entry, self._call.schema)):
                    refuse(self._call, approved.incompatible(entry, misfit))

    def _adopt_decided_call(self, entries: Sequence[pb.JournalEntry]) -> None:
        """A node that calls a model and then the tool words its arguments anew after each pause, and would ask for
        approval for ever. So it gets the call that a person has decided on, with the arguments that they saw."""
        scope, begin = self._scope, self._begin
        calls = [
            one.call
            for one in entries
            if (one.origin.task_id, one.call.tool) == (begin.origin.task_id, begin.call.tool)
        ]
        asked = scope.part(_asked_for)[begin.visit]
        if all(one.id != self._id for one in calls):
            mine = [id for id, by in asked.items() if by == self._id]
            decided = [one.id for one in calls if one.approval.HasField("decide_time") and one.id not in asked]
            begin.call.id = [*mine, *decided, self._id][0]
        asked[begin.call.id] = self._id
        self._id = self._call.step.call_id = begin.call.id
        begin.failures_seen = scope.failures[self._id]

    def _take_approved(self, response: pb.BeginCallResponse) -> None:
        call = self._call
        if response.HasField("arguments_json") and response.arguments_json != self._begin.call.arguments_json:
            # Its next try is still the same call.
            call.identity = call.input if call.identity is None else call.identity
            call.input, self._begin.call.arguments_json = json.loads(response.arguments_json), response.arguments_json

    async def _ask(self) -> pb.BeginCallResponse:
        scope = self._scope
        if scope.latch.stop is not None:
            raise Refused
        await scope.bridge.lull()
        leaving = threading.Event()
        asking = scope.bridge.detach(self._record_intent(leaving))
        try:
            response = await wait(asking)
            if response is None or scope.latch.sealed:
                raise Refused
        except BaseException:
            leaving.set()
            asking.add_done_callback(lambda _: self._attempt.withdraw())
            raise
        return response

    async def _record_intent(self, leaving: threading.Event) -> pb.BeginCallResponse | None:
        """None if the run has stopped, or the caller has left the waiting line."""
        scope = self._scope
        # The call's id rests on its task's, which a crash would change unless the checkpoint has landed.
        if self._call.effect != "read" or not scope.buffered:
            with contextlib.suppress(Exception):
                await wait(scope.committer.flush_checkpoints())
        if self._call.effect == "write":
            await scope.quarantine.admit_write(scope.latch, self._call, leaving)
        try:
            while not (scope.committer.closed or leaving.is_set() or scope.latch.sealed):
                response = await gateway.ask(self._call, self._begin_call())
                self._attempt.permit = response.permit
                if response.verdict != pb.CALL_VERDICT_WAIT:
                    return None if response.permit and scope.latch.stop else response
                if scope.latch.stop is not None:
                    break
        except LeaseLost:
            scope.latch.trip(Stop(None, 0))
        except Refused:
            pass
        return None

    async def _begin_call(self) -> pb.BeginCallResponse:
        return await self._scope.peers.journal.BeginCall(self._begin)

    async def _let_neighbours_ask(self) -> None:
        """Parallel calls may be just behind this one, or waiting for its slot."""
        held = self._call.holds_slot
        free_slot(self._call)
        await self._scope.bridge.call(asyncio.sleep(_NEIGHBOURS_SECONDS))
        if held:
            await take_slot(self._call)

    async def _run(self, next: Next, response: pb.BeginCallResponse) -> Any:
        call = self._call
        leave_permit_line(call)
        self._take_approved(response)
        call.extra_config[IDEMPOTENCY_KEY] = idempotency_key(self._begin)
        call.only_delegates = False
        call.on_delegation = self._attempt.note_delegation if call.effect == "write" else None
        try:
            if call.hosted:
                return self._restore(await resume_idle_clocks(call, self._attempt.execute))
            return await self._attempt.run(next)
        except CutOff as cut:
            if call.effect != "write":
                raise cut.error from None
            call.step.error.CopyFrom(plain.to_error(cut.error, with_traceback=False))
        finally:
            call.on_delegation = None
        return self._unknown()

    def _unknown(self) -> Any:
        rulings.note_unknown(self._call)
        self.keep_for_retries()
        if self._call.policy.on_unknown == "pause":
            self._pause(run_pb2.RUN_REASON_OUTCOME_UNKNOWN)
        return self._call.answer(failures.UNKNOWN, error=True)

    def _pause(self, reason: run_pb2.RunReason.ValueType) -> NoReturn:
        refuse(self._call, Stop(Release(state=run_pb2.RUN_STATE_PAUSED, reason=reason), PATIENCE))

    def _restore(self, outcome: pb.CallOutcome) -> Any:
        call, kind = self._call, outcome.WhichOneof("value")
        if kind in ("settled_result", "settled_error"):
            return call.answer(outcome.settled_result or outcome.settled_error, error=kind == "settled_error")
        self._scope.failures[self._id] += kind != "result"
        try:
            result = outcomes.restore(outcome, call.model_call_id)
        except Unrestorable as error:
            cause = (
                f"{call.step.name} has run, and is not run again, but its node has started again and needs its result: "
                f"{error}; return plain data from the tool, or call it in a node of its own"
            )
            fail(call, run_pb2.RUN_REASON_ERROR, run_pb2.RunError(type="UnrestorableResult", message=cause))
        if call.step.replayed and not call.refunded and (message := outcomes.message_in(result.value)):
            message.id = None  # From the cache: under another call's id, it would replace that call's result.
        call.writes = result.writes
        if result.writes:
            call.where[CONFIG_KEY_SEND]([tuple(write) for write in result.writes])
        # LangGraph matches answers to interrupts by position, so the tool's own must be taken again.
        for _ in range(result.answers):
            interrupt(None)
        return result.value
