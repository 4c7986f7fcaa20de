"""One tool call's dealings with the journal."""

import contextlib
import json
import secrets
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from stepwell._tools import failures
from stepwell._tools.keys import idempotency_key
from stepwell._tools.secrets import digest_secrets
from stepwell._wire.ids import digest
from stepwell.errors import LeaseLost
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import run_pb2, tool_pb2
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes, tries
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.exact import Unrestorable
from stepwell_scheduler.calls.stopping import Refused, fail, refuse, refuse_if_stopped
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.context.stop_signal import LEASE_LOST, Stop
from stepwell_scheduler.policies.idle.policy import resume_idle_clocks
from stepwell_scheduler.policies.journal import approvals, decisions
from stepwell_scheduler.policies.journal.attempts import Attempt, CutOff
from stepwell_scheduler.policies.journal.gateway import EFFECTS
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.releases import paused

_NEIGHBOURS_SECONDS = 0.5
_RESULTS = ("result", "settled_result")


class JournalledCall:
    """Records a try's intent in the journal, and carries out the gateway's verdict on it."""

    def __init__(self, call: ToolCall, journal: RunJournal) -> None:
        run, lease, arguments = call.run, call.run.claim.lease, plain.to_json(call.input, sort=True).decode()
        self._call = call
        self._journal = journal
        self._gateway = journal.gateway
        identity = arguments if call.identity is None else plain.to_json(call.identity, sort=True).decode()
        self._key = key = journal.keys.draw(call, identity)
        task = key.task or run.id
        self._id = digest(lease.tenant, lease.session_id, task, key.fingerprint, key.occurrence).hex()
        if call.effect != "read" and not key.work.is_again:
            self._id = tries.take_abandoned_write(key.fingerprint) or self._id
        call.step.call_id = self._id
        self._begin = pb.BeginCallRequest(
            lease=lease,
            call=tool_pb2.ToolCall(
                id=self._id, tool=call.step.name, arguments_json=arguments, effect=EFFECTS[call.effect]
            ),
            origin=pb.CallOrigin(
                task_id=task,
                checkpoint_id=run.checkpoints.latest_id,
                model_call_id=plain.to_text(str(call.model_call_id or "")),
            ),
            token=secrets.token_hex(8),
            visit=key.visit,
            failures_seen=journal.failures[self._id],
            retries=run.claim.run.retries,
            caller=pb.CallerIdentity(agent=run.agent.name, user_id=run.user_id, role=run.claim.spec.role),
            priority=run.claim.run.run.priority + call.priority,
            needs_approval=call.needs_approval,
            input_schema_json=call.schema if call.needs_approval or call.policy.approval else "",
            hosted=call.hosted,
        )
        if call.policy.cache:
            # A tool with injected arguments reads its own session's state.
            self._begin.cache_scope = digest_secrets(run.secrets) + lease.session_id.encode() * bool(call.injected)
        self.attempt = Attempt(call, journal, self._begin)

    def vacate(self) -> None:
        """The occurrence advances only on success, so a retry is the same call, with the same idempotency key."""
        self._journal.keys.vacate(self._key)

    def keep_for_retries(self) -> None:
        """If what surrounds the call fails and is tried again, the same call is this one, and is replayed."""
        tries.record(self._key.work)
        for work in tries.around(self._call.site.configurable):
            if self._id not in (ids := work.writes.setdefault(self._key.fingerprint, [])):
                ids.append(self._id)

    async def supersede(self) -> None:
        self._begin.supersede = True
        self._journal.approved.pop(self._id, None)
        self._take_approved(await self._ask())

    async def perform(self, next: Next) -> Any:
        call = self._call
        if self._needs_no_verdict():
            refuse_if_stopped(call)
            self._journal.reports.read_ids.add(self._id)
            self.attempt.is_unannounced, call.working_since = True, time.time_ns()
            return await self._run(next, pb.BeginCallResponse())
        guard = self._journal.repeats
        guarded = call.effect != "read" and await guard.covers(call)
        if (call.policy.approval or call.needs_approval or guarded) and call.run.claim.run.checkpoint_id:
            adopts = call.policy.approval or (guarded and call.effect == "write")
            await self._gateway.ask(call, self._read_approvals(adopts))
        if guarded:
            await guard.advise(call, self._begin)
        if call.policy.approval or call.needs_approval or self._begin.may_repeat:
            approvals.describe_origin(call, self._begin.origin)
        self._journal.approved.pop(self._id, None)
        self._begin.replaces_a_write = self._replaces_a_write()
        response = await self._ask()
        if response.verdict == pb.CALL_VERDICT_DIVERGED:
            await self._let_neighbours_ask()
            self._begin.hold, self._begin.replaces_a_write = True, self._replaces_a_write()
            response = await self._ask()
        call.working_since = time.time_ns()
        decisions.note_verdict(call, response, self._begin)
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

    def _needs_no_verdict(self) -> bool:
        """Say whether this is a read that the gateway could only tell to run: it has no limit, and is new."""
        call, policy = self._call, self._call.policy
        if call.effect != "read" or call.hosted or call.needs_approval:
            return False
        if policy.is_guarded or policy.needs_permit or policy.cache:
            return False
        is_new_task = call.site.durable_task_id is not None and call.run.checkpoints.has_advanced
        return is_new_task and self._id not in self._journal.reports.read_ids

    def _replaces_a_write(self) -> bool:
        """Say whether an earlier try of a chain or a middleware called this tool in a way that this try has not."""
        return tries.has_spare(self._key.work.count)

    async def _read_approvals(self, adopts: bool) -> None:
        entries = await read_journal(self._gateway.peers, self._call.run.checkpoints.session, self._call.run.id)
        if adopts:
            self._adopt_decided_call(entries)
        for entry in entries:
            if entry.call.id == self._id:
                decisions.note_approval(self._call, entry.call.approval)
                if approvals.is_waiting_to_run(entry) and (mismatch := approvals.mismatch(entry, self._call.schema)):
                    refuse(self._call, approvals.incompatible(entry, mismatch))

    def _adopt_decided_call(self, entries: Sequence[pb.JournalEntry]) -> None:
        """A node that calls a model and then the tool words its arguments anew after each pause, and would ask for
        approval for ever. So it gets the call that a person has decided on, with the arguments that they saw."""
        begin = self._begin
        calls = [
            one.call
            for one in entries
            if (one.origin.task_id, one.call.tool) == (begin.origin.task_id, begin.call.tool)
        ]
        asked = self._journal.asked_for[begin.visit]
        if all(one.id != self._id for one in calls):
            mine = [id for id, by in asked.items() if by == self._id]
            decided = [one.id for one in calls if one.approval.HasField("decide_time") and one.id not in asked]
            begin.call.id = [*mine, *decided, self._id][0]
        asked[begin.call.id] = self._id
        self._id = self._call.step.call_id = begin.call.id
        begin.failures_seen = self._journal.failures[self._id]

    def _take_approved(self, response: pb.BeginCallResponse) -> None:
        call = self._call
        if response.HasField("arguments_json") and response.arguments_json != self._begin.call.arguments_json:
            # Its next try is still the same call.
            call.identity = call.input if call.identity is None else call.identity
            call.input, self._begin.call.arguments_json = json.loads(response.arguments_json), response.arguments_json

    async def _ask(self) -> pb.BeginCallResponse:
        refuse_if_stopped(self._call)
        await self._gateway.bridge.wait_for_batch()
        leaving = threading.Event()
        asking = self._gateway.bridge.detach(self._record_intent(leaving))
        try:
            response = await wait(asking)
            if response is None or self._call.run.stop.is_sealed:
                raise Refused
        except BaseException:
            leaving.set()
            asking.add_done_callback(lambda _: self.attempt.withdraw())
            raise
        return response

    async def _record_intent(self, leaving: threading.Event) -> pb.BeginCallResponse | None:
        """Give the verdict, or None if the run has stopped or the caller has left the queue."""
        call, run = self._call, self._call.run
        await self._journal.reports.flush()
        committer, landed = run.checkpoints.committer, self._send_checkpoints()
        if not self._begin.unstored_checkpoint_id:
            await _has_landed(landed)
        if call.effect == "write" and not self._begin.supersede:
            await self._journal.quarantine.admit_write(call, leaving)
        try:
            while not (committer.closed or leaving.is_set() or run.stop.is_sealed):
                response = await self._gateway.ask(call, self._begin_call())
                self.attempt.permit = response.permit
                if not await _has_landed(landed):
                    break
                self._begin.unstored_checkpoint_id = ""
                if response.verdict != pb.CALL_VERDICT_WAIT:
                    # The commit's reply may have brought a cancel.
                    return None if run.stop.is_set and (response.permit or committer.last_response.stop) else response
                if run.stop.is_set:
                    break
        except LeaseLost:
            run.stop.set(LEASE_LOST)
        except Refused:
            pass
        return None

    def _send_checkpoints(self) -> Future[None] | None:
        """The call's id rests on its task's, which a crash would change unless the checkpoint has landed.

        The tool waits for that. Its intent need not, if it names the checkpoint: should that never land, the next
        holder's fence makes the intent void. An intent that does more than let the tool run has no such way back.
        """
        call, begin, policy = self._call, self._begin, self._call.policy
        asks = policy.approval or begin.needs_approval or begin.may_repeat
        if call.effect == "read" and not (asks or begin.supersede):
            return None
        landed, unstored = call.run.checkpoints.send()
        does_more = asks or policy.needs_permit or begin.supersede or begin.replaces_a_write
        begin.unstored_checkpoint_id = "" if does_more or begin.HasField("repeated_outcome") else unstored
        return landed

    async def _begin_call(self) -> pb.BeginCallResponse:
        return await self._gateway.peers.journal.BeginCall(self._begin)

    async def _let_neighbours_ask(self) -> None:
        """Parallel calls may be just behind this one, or waiting for its slot."""
        await self._journal.slots.sleep_without(self._call, _NEIGHBOURS_SECONDS)

    async def _run(self, next: Next, response: pb.BeginCallResponse) -> Any:
        call = self._call
        self._journal.slots.leave_permit_queue(call)
        self._take_approved(response)
        call.idempotency_key = idempotency_key(self._begin)
        call.only_delegates = False
        call.on_delegation = self.attempt.note_delegation if call.effect == "write" and not call.policy.effect else None
        try:
            if call.hosted:
                return self._restore(await resume_idle_clocks(call, self.attempt.execute))
            return await self.attempt.run(next)
        except CutOff as cut:
            if call.effect != "write":
                raise cut.error from None
            call.step.error.CopyFrom(plain.to_error(cut.error, with_traceback=False))
        finally:
            call.on_delegation = None
        return self._unknown()

    def _unknown(self) -> Any:
        decisions.note_unknown(self._call)
        self.keep_for_retries()
        if self._call.policy.on_unknown == "pause":
            self._pause(run_pb2.RUN_REASON_OUTCOME_UNKNOWN)
        return self._call.answer(failures.UNKNOWN, error=True)

    def _pause(self, reason: run_pb2.RunReason.ValueType) -> NoReturn:
        refuse(self._call, Stop(paused(reason)))

    def _restore(self, outcome: pb.CallOutcome) -> Any:
        call, kind = self._call, outcome.WhichOneof("value")
        if kind in ("settled_result", "settled_error"):
            return call.answer(outcome.settled_result or outcome.settled_error, error=kind == "settled_error")
        self._journal.failures[self._id] += kind != "result"
        try:
            value = outcomes.replay(call, outcome)
        except Unrestorable as error:
            cause = (
                f"{call.step.name} has run, and is not run again, but its node has started again and needs its result: "
                f"{error}; return plain data from the tool, or call it in a node of its own"
            )
            fail(call, run_pb2.RUN_REASON_ERROR, run_pb2.RunError(type="UnrestorableResult", message=cause))
        if call.step.replayed and not call.refunded and (message := outcomes.message_in(value)):
            message.id = None  # From the cache: under another call's id, it would replace that call's result.
        return value


async def _has_landed(commit: Future[None] | None) -> bool:
    """Wait for a commit, if there is one. Its failure stops the run by another way."""
    with contextlib.suppress(Exception):
        if commit is not None:
            await wait(commit)
        return True
    return False
