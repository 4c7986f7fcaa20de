"""One try of a tool whose intent is recorded: run it within its time, and tell the journal how it ended."""

import asyncio
import concurrent.futures
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

import grpc
from langchain_core.messages import ToolMessage
from langgraph._internal._constants import CONFIG_KEY_SEND, RESUME
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from stepwell._tools import failures, permits, results
from stepwell._tools.secrets import scrub
from stepwell.tools import ToolError
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Next, ToolCall
from stepwell_scheduler.concurrency.bridge import is_blocking, run_blocking, wait
from stepwell_scheduler.engine.effects import only_delegates

_ASK_AGAIN_SECONDS = 0.1


class CutOff(Exception):
    """The try was not seen to its end."""

    def __init__(self, error: ToolError) -> None:
        self.error = error


class Attempt:
    def __init__(self, call: ToolCall, begun: pb.BeginCallRequest) -> None:
        self.permit = ""
        self._call = call
        self._scope = call.scope
        self._begun = begun

    async def execute(self) -> pb.CallOutcome:
        """For a hosted tool, which the gateway times and records by itself."""
        self._call.ran = True
        outcome = await wait(self._scope.bridge.detach(self._execute()))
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
        thread = self._scope.bridge.in_thread(run_blocking, self._run(next, None))
        if concurrent.futures.wait([thread], timeout).done:
            return thread.result()
        # A thread cannot be cancelled. It keeps its permit, and its late end settles an unknown outcome.
        self._scope.bridge.abandon(thread)
        await self._finish(tool_pb2.TOOL_CALL_STATE_UNKNOWN, unhealthy=True, keep_permit=True)
        raise CutOff(failures.timed_out(timeout))

    def withdraw(self) -> None:
        """The tool will not run, and an intent that was recorded must not pass for a call that was cut off."""
        self._scope.bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_SUSPENDED))

    def note_delegation(self) -> None:
        """The tool has started a sub-agent. If it does nothing else, it is safe to cut off, and to run again."""
        call = self._call
        if not call.only_delegates and not call.policy.effect and self._tool_only_delegates:
            call.only_delegates = True
            self._scope.end_write(call)
            self._scope.bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_RUNNING))

    @functools.cached_property
    def _tool_only_delegates(self) -> bool:
        """Its code is read once, however many sub-agents it starts."""
        return only_delegates(self._call.tool)

    async def _outlast_caller(self, work: Coroutine[Any, Any, Any]) -> Any:
        """LangGraph cancels a node when its neighbour fails. That must not cut a write off; only the run's end may."""
        latch, task = self._scope.latch, asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if self._call.only_delegates:
                task.cancel()
                raise
            latch.write_began(task)
            task.add_done_callback(latch.write_ended)
            latch.opened.add_done_callback(lambda _: task.done() or task.get_loop().call_soon_threadsafe(task.cancel))
            raise

    async def _run(self, next: Next, timeout: float | None) -> Any:
        writes = self._capture_writes()
        self._call.unrelated_errors.append(sys.exception())
        renewal = self._scope.bridge.start(permits.keep(self.permit, self._renew)) if self.permit else None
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
            self._scope.bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
            raise
        finally:
            self._call.unrelated_errors.clear()
            if renewal:
                renewal.cancel()
        value = _scrubbed(value, self._scope.secrets) if self._scope.secrets else value
        own, message = [write for write in writes if write[0] != RESUME], outcomes.message_in(value)
        self._call.writes, full = own, self._shape(message) if message else None
        if full is not None:
            self._call.decide("journal", "the result passed its max_result, so the model got an excerpt")
        outcome = outcomes.for_journal(outcomes.Result(value, own, len(writes) - len(own)), self._call.effect)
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
        if outcomes.refused_arguments(error):
            await self._finish(tool_pb2.TOOL_CALL_STATE_SUSPENDED)
            return error
        verdict = failures.classify(error, self._call.unrelated_errors)
        is_unknown = verdict.unknown and not isinstance(error, GraphBubbleUp)
        if (text := scrub(str(verdict), self._scope.secrets)) != str(verdict) and not isinstance(error, GraphBubbleUp):
            error = failures.from_wire(failures.to_wire(verdict, text))
        if is_unknown and (isinstance(error, ToolError) or self._call.effect == "write"):
            await self._finish(tool_pb2.TOOL_CALL_STATE_UNKNOWN, unhealthy=True)
            return CutOff(error if isinstance(error, ToolError) else verdict)
        self._scope.failures[self._begun.call.id] += 1
        unhealthy = verdict.retryable or verdict.unknown
        await self._finish(tool_pb2.TOOL_CALL_STATE_FAILED, outcome=outcomes.of_exception(error), unhealthy=unhealthy)
        return error

    def _capture_writes(self) -> list[tuple[str, Any]]:
        """What the tool writes to channels besides returning, without which a replay would lose part of its work."""
        call, writes = self._call, list[tuple[str, Any]]()
        if send := call.where.get(CONFIG_KEY_SEND):

            def send_and_keep(some: Sequence[tuple[str, Any]]) -> None:
                writes.extend(some := list(some))
                send(some)

            call.extra_config[CONFIG_KEY_SEND] = send_and_keep
        return writes

    def _shape(self, message: Any) -> str | None:
        """Format and cut a result in place, and return the whole if it was cut. Pictures and files stay as they are."""
        blocks = [] if isinstance(message.content, str) else message.content
        others = [one for one in blocks if isinstance(one, dict) and one.get("type") != "text"]
        before, begun = str(message.text), self._begun
        text, full = results.shape(before, self._call.policy, begun.lease.run_id, begun.call.id)
        if text != before:
            message.content = [{"type": "text", "text": text}, *others] if others else text
        return full

    async def _execute(self) -> pb.CallOutcome:
        request = pb.ExecuteCallRequest(begun=self._begun, secrets=dict(self._scope.secrets), permit=self.permit)
        request.trace_id, request.step_id = self._scope.trace_id, self._call.step.id
        give_up = math.inf
        while True:
            try:
                return (await self._scope.peers.executor.ExecuteCall(request)).outcome
            except grpc.RpcError:
                # A gateway that is stopping may never have seen the call. The journal knows, so ask another.
                give_up = min(give_up, time.monotonic() + self._scope.settings.scheduler.gateway_patience)
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
            if self._scope.latch.sealed or time.monotonic() > give_up:
                self._scope.bridge.detach(self._report(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
                return failures.gateway_lost()

    async def _renew(self, permit: str) -> None:
        await self._scope.peers.journal.RenewPermit(pb.RenewPermitRequest(permit=permit))

    async def _finish(self, state: tool_pb2.ToolCallState.ValueType, **fields: Any) -> None:
        # If the end of a read is lost in a crash, the read simply runs again.
        if self._call.effect == "read" and state == tool_pb2.TOOL_CALL_STATE_FINISHED and not self.permit:
            self._scope.bridge.detach(self._report(state=state, **fields))
        else:
            await wait(self._scope.bridge.detach(self._report_in_time(state=state, **fields)))

    async def _report_in_time(self, **fields: Any) -> None:
        """The report goes on through an outage, but the run does not wait for it for ever."""
        report = self._scope.bridge.tasks.spawn(self._report(**fields))
        await asyncio.wait([report], timeout=self._scope.settings.scheduler.gateway_patience)

    async def _report(self, **fields: Any) -> None:
        begun = self._begun
        request = pb.FinishCallRequest(
            lease=begun.lease, call_id=begun.call.id, token=begun.token, permit=self.permit, **fields
        )
        await self._scope.peers.journal.FinishCall(request)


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
