"""ToolService, for people and for agents that run elsewhere."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from stepwell._auth.principal import Principal, Role
from stepwell._auth.rules import check_run
from stepwell._config.end_users import EndUserSettings, refusal
from stepwell._wire.ids import check_id, parse_run_id, partition_of_run
from stepwell._wire.user_json import check_size
from stepwell.errors import CallNotFound, InvalidArgument, RunNotFound
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_toolgateway.admission import CallAdmission
from stepwell_toolgateway.approvals import Approvals
from stepwell_toolgateway.direct_calls import call_directly, is_direct_call_by, visible_tools
from stepwell_toolgateway.executor import HostedToolExecutor

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_OPEN = (tool_pb2.TOOL_CALL_STATE_AWAITING_APPROVAL, tool_pb2.TOOL_CALL_STATE_UNKNOWN, tool_pb2.TOOL_CALL_STATE_HELD)


class ToolServicer:
    """Serves ToolService."""

    def __init__(
        self,
        admission: CallAdmission,
        executor: HostedToolExecutor,
        approvals: Approvals,
        runs: "RunStateServiceAsyncStub",
        end_users: EndUserSettings,
    ) -> None:
        self._admission = admission
        self._journal = admission.journal
        self._outbox = admission.outbox
        self._executor = executor
        self._approvals = approvals
        self._runs = runs
        self._end_users = end_users

    async def ListTools(self, request: tool_pb2.ListToolsRequest, caller: Principal) -> tool_pb2.ListToolsResponse:
        return tool_pb2.ListToolsResponse(tools=[tool.spec for tool in await visible_tools(self._admission, caller)])

    async def ListToolLimits(
        self, request: tool_pb2.ListToolLimitsRequest, caller: Principal
    ) -> tool_pb2.ListToolLimitsResponse:
        limits = await self._admission.limits(caller.tenant)
        if not caller.has(Role.OPERATOR):
            # The limiter of a tool of the config counts every tenant's calls.
            own = {
                name for name, tool in (await self._admission.catalog.tools(caller.tenant)).items() if tool.registered
            }
            limits = [one for one in limits if one.tool in own]
        return tool_pb2.ListToolLimitsResponse(tools=limits)

    async def CallTool(self, request: tool_pb2.CallToolRequest, caller: Principal) -> tool_pb2.CallToolResponse:
        return await call_directly(self._admission, self._executor, request, caller)

    async def RegisterTool(
        self, request: tool_pb2.RegisterToolRequest, caller: Principal
    ) -> tool_pb2.RegisterToolResponse:
        tool = await self._admission.catalog.register(caller.tenant, request.name, request.definition_json)
        return tool_pb2.RegisterToolResponse(tool=tool)

    async def UnregisterTool(
        self, request: tool_pb2.UnregisterToolRequest, caller: Principal
    ) -> tool_pb2.UnregisterToolResponse:
        await self._admission.catalog.unregister(caller.tenant, request.name)
        return tool_pb2.UnregisterToolResponse()

    async def GetToolResult(
        self, request: tool_pb2.GetToolResultRequest, caller: Principal
    ) -> tool_pb2.GetToolResultResponse:
        run = await self._own_run(request.run_id, caller)
        if not await self._shows_calls(run, caller):
            raise refusal("read_traces", "read the whole result of an agent's call")
        return tool_pb2.GetToolResultResponse(text=await self._journal.full_result(run, _call_id(request.call_id)))

    async def ListApprovals(
        self, request: tool_pb2.ListApprovalsRequest, caller: Principal
    ) -> tool_pb2.ListApprovalsResponse:
        return await self._approvals.pending(caller.tenant, caller.end_user, request)

    async def DecideApproval(
        self, request: tool_pb2.DecideApprovalRequest, caller: Principal
    ) -> tool_pb2.DecideApprovalResponse:
        run = RunRef(tenant=caller.tenant, run_id=parse_run_id(request.run_id))
        call_id, by = _call_id(request.call_id), caller.user or request.user_id
        call = await self._in_run_or_descendant(run, lambda owner: self._approvals.decide(owner, call_id, request, by))
        await self._outbox.deliver_now(partition_of_run(run.run_id))
        return tool_pb2.DecideApprovalResponse(call=call)

    async def ListToolCalls(
        self, request: tool_pb2.ListToolCallsRequest, caller: Principal
    ) -> tool_pb2.ListToolCallsResponse:
        run = await self._own_run(request.run_id, caller)
        calls = list(await self._journal.calls_of(run))
        try:
            async for child in self._descendants(run):
                calls += (call for call in await self._journal.calls_of(child) if call.state in _OPEN)
        except RunNotFound:
            # Only state can tell a run with no calls from no run.
            if not calls:
                raise
        if not await self._shows_calls(run, caller):
            calls = [call for call in calls if call.state == tool_pb2.TOOL_CALL_STATE_AWAITING_APPROVAL]
        return tool_pb2.ListToolCallsResponse(calls=calls)

    async def SettleToolCall(
        self, request: tool_pb2.SettleToolCallRequest, caller: Principal
    ) -> tool_pb2.SettleToolCallResponse:
        run = RunRef(tenant=caller.tenant, run_id=parse_run_id(request.run_id))
        call_id = _call_id(request.call_id)
        by = check_id("the user", caller.user or request.user_id)
        settlement = tool_pb2.Settlement(verdict=request.WhichOneof("verdict") or "", settled_by=by)
        settlement.settle_time.GetCurrentTime()
        verdict = *_verdict(request), request.start_time.ToMilliseconds() or None, settlement
        call = await self._in_run_or_descendant(run, lambda owner: self._journal.settle(owner, call_id, *verdict))
        # Awaited, so that a caller who then waits for the run does not get the pause that it has just ended.
        await self._outbox.deliver_now(partition_of_run(run.run_id))
        return tool_pb2.SettleToolCallResponse(call=call)

    async def _own_run(self, run_id: str, caller: Principal) -> RunRef:
        run = RunRef(tenant=caller.tenant, run_id=parse_run_id(run_id))
        if caller.end_user and not await is_direct_call_by(self._admission, run, caller.user):
            await check_run(run_id, caller, self._runs.ReadRun)
        return run

    async def _shows_calls(self, run: RunRef, caller: Principal) -> bool:
        """Say whether the caller may see all of a run's calls.

        An agent's calls are part of its trace, since a node or a sub-agent makes some outside the conversation.
        """
        return caller.grants(self._end_users).read_traces or await is_direct_call_by(self._admission, run, caller.user)

    async def _in_run_or_descendant(
        self, run: RunRef, act: Callable[[RunRef], Awaitable[tool_pb2.ToolCall]]
    ) -> tool_pb2.ToolCall:
        """Act on a call of this run, or else of a run below it.

        A parent shows its children's open calls, so its id will do for them.
        """
        try:
            return await act(run)
        except CallNotFound:
            with contextlib.suppress(RunNotFound):
                async for child in self._descendants(run):
                    with contextlib.suppress(CallNotFound):
                        return await act(child)
            raise

    async def _descendants(self, run: RunRef) -> AsyncIterator[RunRef]:
        for id in (await self._runs.ReadRun(ReadRunRequest(run=run))).run.run.child_run_ids:
            yield (child := RunRef(tenant=run.tenant, run_id=id))
            with contextlib.suppress(RunNotFound):
                async for lower in self._descendants(child):
                    yield lower


def _call_id(text: str) -> str:
    return check_id("the call", text.strip(), required=True)


def _verdict(request: tool_pb2.SettleToolCallRequest) -> tuple[tool_pb2.ToolCallState.ValueType, pb.CallOutcome | None]:
    if request.HasField("result"):
        return tool_pb2.TOOL_CALL_STATE_FINISHED, pb.CallOutcome(
            settled_result=check_size("the result", request.result)
        )
    if request.HasField("error"):
        return tool_pb2.TOOL_CALL_STATE_FAILED, pb.CallOutcome(settled_error=check_size("the error", request.error))
    if request.run_again:
        return tool_pb2.TOOL_CALL_STATE_SUSPENDED, None
    raise InvalidArgument("the verdict is missing; give the call's result, give its error, or set run_again")
