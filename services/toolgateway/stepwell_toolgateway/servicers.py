"""JournalService, for schedulers, and ToolService, for people."""

from typing import TYPE_CHECKING

from prometheus_client import Counter

from stepwell._serving.principal import Principal
from stepwell._serving.tasks import Tasks
from stepwell._wire.ids import check_id, parse_run_id, partition_of, partition_of_run
from stepwell._wire.user_json import check_size
from stepwell.errors import InvalidArgument
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_toolgateway.journal import Journal
from stepwell_toolgateway.outbox import Outbox

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

_CALLS = Counter("stepwell_tool_calls", "Requests to begin a tool call, by the journal's verdict.", ["verdict"])
_CALLS_BY_VERDICT = {
    value: _CALLS.labels(name.removeprefix("CALL_VERDICT_").lower()) for name, value in pb.CallVerdict.items() if value
}
_ENDS = (
    tool_pb2.TOOL_CALL_STATE_FINISHED,
    tool_pb2.TOOL_CALL_STATE_FAILED,
    tool_pb2.TOOL_CALL_STATE_SUSPENDED,
    tool_pb2.TOOL_CALL_STATE_UNKNOWN,
)


class JournalServicer:
    def __init__(self, journal: Journal, outbox: Outbox, tasks: Tasks) -> None:
        self._journal = journal
        self._outbox = outbox
        self._tasks = tasks

    async def BeginCall(self, request: pb.BeginCallRequest, caller: Principal) -> pb.BeginCallResponse:
        check_id("lease.run_id", request.lease.run_id, required=True)
        check_id("call.id", request.call.id, required=True)
        check_id("token", request.token, required=True)
        response = await self._journal.begin(request)
        _CALLS_BY_VERDICT[response.verdict].inc()
        return response

    async def FinishCall(self, request: pb.FinishCallRequest, caller: Principal) -> pb.FinishCallResponse:
        if request.state not in _ENDS:
            raise InvalidArgument("a call ends as FINISHED, FAILED, SUSPENDED or UNKNOWN")
        if await self._journal.finish(request):
            self._tasks.spawn(self._outbox.hurry(partition_of(request.lease.tenant, request.lease.session_id)))
        return pb.FinishCallResponse()

    async def RaiseFence(self, request: pb.RaiseFenceRequest, caller: Principal) -> pb.RaiseFenceResponse:
        await self._journal.raise_fence(request.lease)
        return pb.RaiseFenceResponse()

    async def ReadJournal(self, request: pb.ReadJournalRequest, caller: Principal) -> pb.ReadJournalResponse:
        entries = await self._journal.read(request.session, request.run_id, with_outcomes=request.with_outcomes)
        return pb.ReadJournalResponse(entries=entries)

    async def ForgetJournal(self, request: pb.ForgetJournalRequest, caller: Principal) -> pb.ForgetJournalResponse:
        await self._journal.forget(request.lease)
        return pb.ForgetJournalResponse()


class ToolServicer:
    def __init__(self, journal: Journal, outbox: Outbox, runs: "RunStateServiceAsyncStub") -> None:
        self._journal = journal
        self._outbox = outbox
        self._runs = runs

    async def ListToolCalls(
        self, request: tool_pb2.ListToolCallsRequest, caller: Principal
    ) -> tool_pb2.ListToolCallsResponse:
        run = RunRef(tenant=caller.tenant, run_id=parse_run_id(request.run_id))
        if not (calls := await self._journal.calls_of(run)):
            # Only state can tell a run with no calls from no run.
            await self._runs.ReadRun(ReadRunRequest(run=run))
        return tool_pb2.ListToolCallsResponse(calls=calls)

    async def SettleToolCall(
        self, request: tool_pb2.SettleToolCallRequest, caller: Principal
    ) -> tool_pb2.SettleToolCallResponse:
        run = RunRef(tenant=caller.tenant, run_id=parse_run_id(request.run_id))
        call_id = check_id("call_id", request.call_id.strip(), required=True)
        call = await self._journal.settle(run, call_id, *_verdict(request))
        # Awaited, so that a caller who then waits for the run does not get the pause that it has just ended.
        await self._outbox.hurry(partition_of_run(run.run_id))
        return tool_pb2.SettleToolCallResponse(call=call)


def _verdict(request: tool_pb2.SettleToolCallRequest) -> tuple[tool_pb2.ToolCallState.ValueType, pb.CallOutcome | None]:
    if request.HasField("result"):
        return tool_pb2.TOOL_CALL_STATE_FINISHED, pb.CallOutcome(settled_result=check_size("result", request.result))
    if request.HasField("error"):
        return tool_pb2.TOOL_CALL_STATE_FAILED, pb.CallOutcome(settled_error=check_size("error", request.error))
    if request.run_again:
        return tool_pb2.TOOL_CALL_STATE_SUSPENDED, None
    raise InvalidArgument("the verdict is missing; give the call's result, give its error, or set run_again")
