"""One try of a tool whose intent is recorded: run it within its time, and tell the journal how it ended."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

import grpc
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from stepwell._tools import failures, permits, results
from stepwell._tools.secrets import scrub
from stepwell.errors import LeaseLost
from stepwell.tools import ToolError
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.exact import Unrestorable
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.blocking import is_blocking, run_blocking, shared_future, wait
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.storage.records import RESUME

_ASK_AGAIN_SECONDS = 0.1


class CutOff(Exception):
    """A try of a tool was not seen to its end, so it may or may not have taken effect."""

    def __init__(self, error: ToolError) -> None:
        self.error = error


class Attempt:
    """Runs one try of a tool whose intent is in the journal, and records its outcome there."""

    def __init__(self, call: ToolCall, journal: RunJournal, begun: pb.BeginCallRequest) -> None:
        self.permit = ""
        self.is_unannounced = False
        """It is a read that runs with no intent in the journal."""
        self.report: concurrent.futures.Future[None] | None = None
        """It is done once the journal has the outcome."""
        self.outlasting: concurrent.futures.Future[None] | None = None
        """For a write that goes on after its caller was cancelled, it is done once that has ended and reported."""
        self._call = call
        self._journal = journal
        self._gateway = journal.gateway
        self._bridge = journal.gateway.bridge
        self._begun = begun

    async def execute(self) -> pb.CallOutcome:
        """Run a hosted tool, which the gateway times and records by itself."""
        self._call.ran = True
        outcome = await wait(self._bridge.detach(self._execute()))
        if outcome.failure.unknown:
            raise CutOff(failures.from_wire(outcome.failure))
        return outcome

    async def run(self, next: Next) -> Any:
        timeout = self._call.policy.timeout
        if not is_blocking():
            work = self._run(next, timeout)
            return await (self._outlast_caller(work) if self._call.effect == "write" else work)
        if timeout is None:
            return await self._run(next, None)
        returned = shared_future()

        async def run_tool() -> Any:
            """Only this is timed, and not the wait for the journal that follows it."""
            try:
                return await next()
            finally:
                returned.set_result(None)

        thread = self._bridge.in_thread(run_blocking, self._run(run_tool, None))
        if concurrent.futures.wait([thread, returned], timeout, concurrent.futures.FIRST_COMPLETED).done:
            return thread.result()
        # A thread cannot be cancelled. It keeps its permit, and its late end settles an unknown outcome.
        self._bridge.abandon(thread)
        await self._finish(tool_pb2.TOOL_CALL_STATE_UNKNOWN, unhealthy=True, keep_permit=True)
        raise CutOff(failures.timed_out(timeout))

    def withdraw(self) -> None:
        """The tool will not run, and an intent that was recorded must not pass for a call that was cut off."""
        self._bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_SUSPENDED))

    def note_delegation(self) -> None:
        """The tool does nothing but start a sub-agent, so it is safe to cut off, and to run again."""
        self._call.only_delegates = True
        self._journal.end_write(self._call)
        self._bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_RUNNING))

    async def _outlast_caller(self, work: Coroutine[Any, Any, Any]) -> Any:
        """LangGraph cancels a node when its neighbour fails. That must not cut a write off; only the run's end may."""
        stop, task = self._call.run.stop, asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if self._call.only_delegates:
                task.cancel()
                raise
            self.outlasting = ended = shared_future()
            task.add_done_callback(lambda _: self._set_once_reported(ended))
            stop.write_began(task)
            task.add_done_callback(stop.write_ended)
            stop.when_cancelled.add_done_callback(
                lambda _: task.done() or task.get_loop().call_soon_threadsafe(task.cancel)
            )
            raise

    def _set_once_reported(self, ended: concurrent.futures.Future[None]) -> None:
        if self.report is None:
            ended.set_result(None)
        else:
            self.report.add_done_callback(lambda _: ended.set_result(None))

    async def _run(self, next: Next, timeout: float | None) -> Any:
        writes = self._capture_writes()
        self._call.unrelated_errors.append(sys.exception())
        renewal = self._bridge.start(permits.keep_renewed(self.permit, self._renew)) if self.permit else None
        try:
            value = await (next() if timeout is None else self._within(timeout, next))
        except CutOff:
            await self._finish(tool_pb2.TOOL_CALL_STATE_UNKNOWN, unhealthy=True)
            raise
        except GraphInterrupt:
            await self._finish(tool_pb2.TOOL_CALL_STATE_SUSPENDED)
            raise
        except Exception as error:
            if (told := await self._failed(error)) is error:
                raise
            raise told from None
        except BaseException:
            self._bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
            raise
        finally:
            self._call.unrelated_errors.clear()
            if renewal:
                renewal.cancel()
        value = _scrubbed(value, self._call.run.secrets) if self._call.run.secrets else value
        own, message = [write for write in writes if write[0] != RESUME], outcomes.message_in(value)
        self._call.writes, full = own, self._shape(message) if message else None
        if full is not None:
            self._call.decide("journal", "the result passed its max_result, so the model got an excerpt")
        outcome = self._as_outcome(outcomes.Result(value, own, len(writes) - len(own)))
        cacheable = outcome is not None and len(writes) == 0 and not (message and message.status == "error")
        await self._finish(tool_pb2.TOOL_CALL_STATE_FINISHED, outcome=outcome, full_result=full, cacheable=cacheable)
        return value

    async def _within(self, timeout: float, next: Next) -> Any:
        try:
            async with asyncio.timeout(timeout) as limit:
                return await next()
        except TimeoutError:
            if limit.expired():
                raise CutOff(failures.timed_out(timeout)) from None
            raise

    async def _failed(self, error: Exception) -> Exception:
        """Record an exception, and return the one to raise."""
        if self._call.arguments_refused:
            await self._finish(tool_pb2.TOOL_CALL_STATE_SUSPENDED)
            return error
        verdict = failures.classify(error, self._call.unrelated_errors)
        is_unknown = verdict.unknown and not isinstance(error, GraphBubbleUp)
        if (text := scrub(str(verdict), self._call.run.secrets)) != str(verdict) and not isinstance(
            error, GraphBubbleUp
        ):
            error = failures.from_wire(failures.to_wire(verdict, text))
        if is_unknown and (isinstance(error, ToolError) or self._call.effect == "write"):
            await self._finish(tool_pb2.TOOL_CALL_STATE_UNKNOWN, unhealthy=True)
            return CutOff(error if isinstance(error, ToolError) else verdict)
        self._journal.failures[self._begun.call.id] += 1
        unhealthy = verdict.retryable or verdict.unknown
        await self._finish(tool_pb2.TOOL_CALL_STATE_FAILED, outcome=outcomes.of_exception(error), unhealthy=unhealthy)
        return error

    def _capture_writes(self) -> list[tuple[str, Any]]:
        """Keep what the tool writes to channels besides returning, or a replay would lose some of its work."""
        writes = list[tuple[str, Any]]()
        if write_channels := self._call.site.write_channels:

            def write_and_keep(some: Sequence[tuple[str, Any]]) -> None:
                writes.extend(some := list(some))
                write_channels(some)

            self._call.write_channels = write_and_keep
        return writes

    def _as_outcome(self, result: outcomes.Result) -> pb.CallOutcome | None:
        """Give None for a result that cannot be made again, of a tool that can simply run again."""
        if self._call.effect == "write":
            return outcomes.of_result(result, as_tree=True)
        with contextlib.suppress(Unrestorable):
            return outcomes.of_whole_result(result, as_tree=True)
        return None

    def _shape(self, message: Any) -> str | None:
        """Format and cut a result in place, and return the whole if it was cut. Pictures and files stay as they are."""
        blocks = [] if isinstance(message.content, str) else message.content
        others = [one for one in blocks if isinstance(one, dict) and one.get("type") != "text"]
        before, begun = str(message.text), self._begun
        text, full = results.format_result(before, self._call.policy, begun.lease.run_id, begun.call.id)
        if text != before:
            message.content = [{"type": "text", "text": text}, *others] if others else text
        return full

    async def _execute(self) -> pb.CallOutcome:
        request = pb.ExecuteCallRequest(begun=self._begun, secrets=dict(self._call.run.secrets), permit=self.permit)
        request.trace_id, request.step_id = self._call.run.trace_id, self._call.step.id
        give_up = math.inf
        while True:
            try:
                return (await self._gateway.peers.executor.ExecuteCall(request)).outcome
            except grpc.RpcError:
                # A gateway that is stopping may never have seen the call. The journal knows, so ask another.
                give_up = min(give_up, time.monotonic() + self._gateway.timeout)
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
            if self._call.run.stop.is_sealed or time.monotonic() > give_up:
                self._bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
                return failures.gateway_lost()

    async def _renew(self, permit: str) -> None:
        await self._gateway.peers.journal.RenewPermit(pb.RenewPermitRequest(permit=permit))

    async def _finish(self, state: tool_pb2.ToolCallState.ValueType, **fields: Any) -> None:
        call, reports = self._call, self._journal.reports
        if call.has_inner_work:
            # A subgraph's checkpoints and a model's text must be stored before the call can be replayed without them.
            stored = call.run.checkpoints.committer.flush()
            try:
                with contextlib.suppress(Exception):
                    await wait(stored)
            except asyncio.CancelledError:
                stored.add_done_callback(lambda _: self._bridge.detach(self._report(state=state, **fields)))
                raise
        task_id = call.site.durable_task_id
        is_plain = state == tool_pb2.TOOL_CALL_STATE_FINISHED and fields["full_result"] is None and not self.permit
        if self.is_unannounced and is_plain and task_id:
            if fields["outcome"] is not None:
                self._begun.repeated_outcome.CopyFrom(fields["outcome"])
                reports.keep_read(task_id, self._begun)
            return
        goes_on, report = is_plain and self._may_go_on(), self._report(state=state, **fields)
        self.report = reports.send(report, read_by=task_id if goes_on and call.effect == "read" else None)
        if goes_on:
            # A checkpoint that was stored first would, after a crash, lie beyond a call that stays unknown for ever.
            call.run.checkpoints.committer.holds.add(self.report)
        else:
            await wait(self.report)

    def _may_go_on(self) -> bool:
        """Say whether the graph may have the result before the journal does. A crash between leaves it unknown."""
        call = self._call
        if call.effect == "read":
            return True
        # A tool around this one could be recorded first, and its replay would leave this one unknown for ever.
        return call.run.commit_mode != "superstep" and not any(outer.step.call_id for outer in call.ancestors())

    async def _report(self, **fields: Any) -> None:
        begun = self._begun
        if self.is_unannounced:
            # A read that has no outcome runs again, whether the journal knows of it or not.
            if fields.get("outcome") is None:
                return
            with contextlib.suppress(LeaseLost):
                await self._gateway.peers.journal.BeginCall(begun)
        request = pb.FinishCallRequest(
            lease=begun.lease, call_id=begun.call.id, token=begun.token, permit=self.permit, **fields
        )
        await self._gateway.peers.journal.FinishCall(request)


def _scrubbed(value: Any, secrets: Mapping[str, str]) -> Any:
    if isinstance(value, ToolMessage):
        return value.model_copy(update=_scrubbed({"content": value.content, "artifact": value.artifact}, secrets))
    if isinstance(value, Command):
        return dataclasses.replace(value, update=_scrubbed(value.update, secrets))
    if type(value) is dict:
        return {key: _scrubbed(item, secrets) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_scrubbed(item, secrets) for item in value)
    return scrub(value, secrets) if type(value) is str else value
