"""Runs a hosted tool for a call that has begun, and records how it ended."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from stepwell._concurrency.tasks import Tasks
from stepwell._serving.telemetry import as_current_span
from stepwell._tools import failures, permits, results
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._tools.keys import idempotency_key
from stepwell._tools.secrets import scrub
from stepwell.errors import Unavailable
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_toolgateway.admission import CallAdmission
from stepwell_toolgateway.hosted.catalog import HostedTool

log = structlog.get_logger()

DEFAULT_TIMEOUT = 60.0
_REDIS_OUTAGE_SECONDS = 60.0

_T = TypeVar("_T")


class HostedToolExecutor:
    """Runs hosted tools under their timeouts, each try at most once, and reports their outcomes."""

    def __init__(self, admission: CallAdmission, tasks: Tasks) -> None:
        self._admission = admission
        self._tasks = tasks
        self._running: set[asyncio.Task[pb.CallOutcome]] = set()

    async def execute(self, request: pb.ExecuteCallRequest) -> pb.CallOutcome:
        """Run a call that has begun. It goes on if its caller dies, so that its outcome is known all the same."""
        task = self._tasks.spawn(self._execute(request))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    async def drain(self, grace: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._running:
                    await asyncio.wait(self._running)

    async def _execute(self, request: pb.ExecuteCallRequest) -> pb.CallOutcome:
        name, taker = request.begun.call.tool, secrets.token_hex(8)
        if not await _retry_through_outage(lambda: self._admission.journal.take(request.begun, taker)):
            await self._report(request, pb.FinishCallRequest(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
            return failures.gateway_lost()
        if (tool := (await self._admission.catalog.tools(request.begun.lease.tenant)).get(name)) is None:
            return await self._fail(request, ToolError("the gateway does not have this tool now", retryable=True))
        timeout = tool.policy.timeout or DEFAULT_TIMEOUT
        call = self._tasks.spawn(self._call(tool, request))
        await asyncio.wait([call], timeout=timeout)
        if call.done():
            return await self._end(tool, request, call.result())
        call.cancel()
        outcome = await self._fail(request, failures.timed_out(timeout), keep_permit=True)
        self._tasks.spawn(self._end_late(tool, request, call))
        return outcome

    async def _call(self, tool: HostedTool, request: pb.ExecuteCallRequest) -> str | ToolError:
        lease, caller, call = request.begun.lease, request.begun.caller, request.begun.call
        in_run = (caller.agent, lease.session_id, lease.run_id) if caller.agent else ("", "", "")
        context = ToolContext(
            lease.tenant, caller.user_id, *in_run, idempotency_key(request.begun), dict(request.secrets)
        )
        renewal = self._tasks.spawn(permits.keep_renewed(request.permit, self._admission.renew))
        try:
            with as_current_span(request.trace_id, request.step_id) if request.trace_id else contextlib.nullcontext():
                return await tool.call(json.loads(call.arguments_json), context)
        except Exception as error:
            return failures.classify(error)
        finally:
            renewal.cancel()

    async def _end_late(
        self, tool: HostedTool, request: pb.ExecuteCallRequest, call: asyncio.Task[str | ToolError]
    ) -> None:
        """Report the end of a call that has timed out.

        A thread cannot be cancelled. It keeps its permit, and its result settles an unknown outcome.
        """
        await asyncio.wait([call])
        if call.cancelled():
            await self._report(request, pb.FinishCallRequest(state=tool_pb2.TOOL_CALL_STATE_UNKNOWN))
        else:
            await self._end(tool, request, call.result())

    async def _end(self, tool: HostedTool, request: pb.ExecuteCallRequest, result: str | ToolError) -> pb.CallOutcome:
        if isinstance(result, ToolError):
            return await self._fail(request, result)
        begun = request.begun
        text, full = results.format_result(
            scrub(result, request.secrets), tool.policy, begun.lease.run_id, begun.call.id
        )
        outcome, state = pb.CallOutcome(settled_result=text), tool_pb2.TOOL_CALL_STATE_FINISHED
        await self._report(
            request, pb.FinishCallRequest(state=state, outcome=outcome, full_result=full, cacheable=True)
        )
        return outcome

    async def _fail(
        self, request: pb.ExecuteCallRequest, error: ToolError, *, keep_permit: bool = False
    ) -> pb.CallOutcome:
        failure = failures.to_wire(error, scrub(str(error), request.secrets))
        log.info("a hosted tool failed", tool=request.begun.call.tool, error=failure.message[:300])
        state = tool_pb2.TOOL_CALL_STATE_UNKNOWN if error.unknown else tool_pb2.TOOL_CALL_STATE_FAILED
        outcome, unhealthy = pb.CallOutcome(failure=failure), error.retryable or error.unknown
        await self._report(
            request, pb.FinishCallRequest(state=state, outcome=outcome, unhealthy=unhealthy, keep_permit=keep_permit)
        )
        return outcome

    async def _report(self, request: pb.ExecuteCallRequest, end: pb.FinishCallRequest) -> None:
        begun = request.begun
        end.MergeFrom(
            pb.FinishCallRequest(lease=begun.lease, call_id=begun.call.id, token=begun.token, permit=request.permit)
        )
        await _retry_through_outage(lambda: self._admission.finish(end))


async def _retry_through_outage(call: Callable[[], Awaitable[_T]]) -> _T:
    give_up = asyncio.get_running_loop().time() + _REDIS_OUTAGE_SECONDS
    while True:
        try:
            return await call()
        except Unavailable:
            if asyncio.get_running_loop().time() > give_up:
                raise
            await asyncio.sleep(0.2)
