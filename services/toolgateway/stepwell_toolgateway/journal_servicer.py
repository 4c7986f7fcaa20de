"""JournalService, for schedulers."""

from prometheus_client import Counter

from stepwell._auth.principal import Principal
from stepwell._config.tools import ToolPolicy
from stepwell._wire.ids import check_id
from stepwell.errors import InvalidArgument
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_toolgateway.admission import CallAdmission
from stepwell_toolgateway.direct_calls import list_direct_calls
from stepwell_toolgateway.executor import HostedToolExecutor

_CALLS = Counter("stepwell_tool_calls", "Requests to begin a tool call, by the journal's verdict.", ["verdict"])
_CALLS_BY_VERDICT = {
    value: _CALLS.labels(name.removeprefix("CALL_VERDICT_").lower()) for name, value in pb.CallVerdict.items() if value
}
_REPORTED = (
    tool_pb2.TOOL_CALL_STATE_RUNNING,
    tool_pb2.TOOL_CALL_STATE_FINISHED,
    tool_pb2.TOOL_CALL_STATE_FAILED,
    tool_pb2.TOOL_CALL_STATE_SUSPENDED,
    tool_pb2.TOOL_CALL_STATE_UNKNOWN,
)


class JournalServicer:
    """Serves JournalService."""

    def __init__(self, admission: CallAdmission, executor: HostedToolExecutor) -> None:
        self._admission = admission
        self._journal = admission.journal
        self._executor = executor

    async def BeginCall(self, request: pb.BeginCallRequest, caller: Principal) -> pb.BeginCallResponse:
        check_id("lease.run_id", request.lease.run_id, required=True)
        check_id("call.id", request.call.id, required=True)
        check_id("token", request.token, required=True)
        response = await self._admission.begin(request)
        has_run = request.HasField("repeated_outcome") and not request.origin.repeats_call_id
        _CALLS_BY_VERDICT[pb.CALL_VERDICT_RUN if has_run else response.verdict].inc()
        return response

    async def FinishCall(self, request: pb.FinishCallRequest, caller: Principal) -> pb.FinishCallResponse:
        if request.state not in _REPORTED:
            raise InvalidArgument("a call is reported as RUNNING, FINISHED, FAILED, SUSPENDED or UNKNOWN")
        await self._admission.finish(request)
        return pb.FinishCallResponse()

    async def ExecuteCall(self, request: pb.ExecuteCallRequest, caller: Principal) -> pb.ExecuteCallResponse:
        return pb.ExecuteCallResponse(outcome=await self._executor.execute(request))

    async def RenewPermit(self, request: pb.RenewPermitRequest, caller: Principal) -> pb.RenewPermitResponse:
        await self._admission.renew(request.permit)
        return pb.RenewPermitResponse()

    async def ReadCatalog(self, request: pb.ReadCatalogRequest, caller: Principal) -> pb.ReadCatalogResponse:
        tools, keys = await self._admission.catalog.tools(request.tenant), set(ToolPolicy.model_fields)
        policies = {name: tool.policy.model_dump_json(include=keys) for name, tool in tools.items() if tool.registered}
        return pb.ReadCatalogResponse(tools=[tool.spec for tool in tools.values()], policies_json=policies)

    async def RaiseFence(self, request: pb.RaiseFenceRequest, caller: Principal) -> pb.RaiseFenceResponse:
        await self._journal.raise_fence(request)
        return pb.RaiseFenceResponse()

    async def ReadJournal(self, request: pb.ReadJournalRequest, caller: Principal) -> pb.ReadJournalResponse:
        entries = await self._journal.read(request.session, request.run_id, request.call_ids)
        return pb.ReadJournalResponse(entries=entries)

    async def RecallJournal(self, request: pb.RecallJournalRequest, caller: Principal) -> pb.RecallJournalResponse:
        await self._journal.recall(request.session)
        return pb.RecallJournalResponse()

    async def ForgetJournal(self, request: pb.ForgetJournalRequest, caller: Principal) -> pb.ForgetJournalResponse:
        await self._journal.forget(request.lease)
        return pb.ForgetJournalResponse()

    async def ListDirectCalls(
        self, request: pb.ListDirectCallsRequest, caller: Principal
    ) -> pb.ListDirectCallsResponse:
        return await list_direct_calls(self._journal, request)
