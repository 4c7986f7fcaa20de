"""The public gRPC services that a scheduler answers itself."""

from collections.abc import AsyncIterator

from stepwell._auth.principal import Principal
from stepwell._serving.batch_channel import BatchChannel
from stepwell.v1 import (
    assistant_pb2,
    budget_pb2,
    cron_pb2,
    item_pb2,
    key_pb2,
    tool_pb2,
    trace_pb2,
    upgrade_pb2,
    usage_pb2,
    user_pb2,
    webhook_pb2,
)
from stepwell.v1 import importing_pb2 as imports
from stepwell.v1 import scheduler_pb2 as runs
from stepwell.v1 import session_pb2 as sessions
from stepwell_scheduler.app.bulk_runs import cancel_runs, submit_runs
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.grpc_api.a2a import A2aHandler
from stepwell_scheduler.grpc_api.assistants import AssistantServicer
from stepwell_scheduler.grpc_api.crons import CronServicer
from stepwell_scheduler.grpc_api.forwarding import Forwarder
from stepwell_scheduler.grpc_api.items import ItemServicer
from stepwell_scheduler.grpc_api.upgrades import UpgradeServicer


class SchedulerServicer:
    """Translates SchedulerService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._api = api
        self._runs = api.runs
        self._agents = api.agents

    async def SubmitRun(self, request: runs.SubmitRunRequest, caller: Principal) -> runs.SubmitRunResponse:
        return runs.SubmitRunResponse(run=await self._runs.submit(request, caller))

    async def SubmitRuns(self, request: runs.SubmitRunsRequest, caller: Principal) -> runs.SubmitRunsResponse:
        return runs.SubmitRunsResponse(runs=await submit_runs(ClientCall(self._api, caller), request.runs))

    async def GetRun(self, request: runs.GetRunRequest, caller: Principal) -> runs.GetRunResponse:
        return runs.GetRunResponse(run=await self._runs.get(request, caller))

    async def ListRuns(self, request: runs.ListRunsRequest, caller: Principal) -> runs.ListRunsResponse:
        return await self._runs.search(request, caller)

    async def WaitRun(self, request: runs.WaitRunRequest, caller: Principal) -> runs.WaitRunResponse:
        return runs.WaitRunResponse(run=await self._runs.wait(request, caller))

    def WatchRun(self, request: runs.WatchRunRequest, caller: Principal) -> AsyncIterator[runs.WatchRunResponse]:
        return self._runs.watch(request, caller)

    async def ResumeRun(self, request: runs.ResumeRunRequest, caller: Principal) -> runs.ResumeRunResponse:
        return runs.ResumeRunResponse(run=await self._runs.resume(request, caller))

    async def RetryRun(self, request: runs.RetryRunRequest, caller: Principal) -> runs.RetryRunResponse:
        return runs.RetryRunResponse(run=await self._runs.retry(request, caller))

    async def CancelRun(self, request: runs.CancelRunRequest, caller: Principal) -> runs.CancelRunResponse:
        return runs.CancelRunResponse(run=await self._runs.cancel(request, caller))

    async def CancelRuns(self, request: runs.CancelRunsRequest, caller: Principal) -> runs.CancelRunsResponse:
        return runs.CancelRunsResponse(run_ids=await cancel_runs(ClientCall(self._api, caller), request))

    async def DeleteRun(self, request: runs.DeleteRunRequest, caller: Principal) -> runs.DeleteRunResponse:
        await self._runs.delete(request, caller)
        return runs.DeleteRunResponse()

    async def PauseRun(self, request: runs.PauseRunRequest, caller: Principal) -> runs.PauseRunResponse:
        return runs.PauseRunResponse(run=await self._runs.pause(request, caller))

    async def GetRecording(self, request: runs.GetRecordingRequest, caller: Principal) -> runs.GetRecordingResponse:
        return await self._runs.recording(request, caller)

    async def GetRing(self, request: runs.GetRingRequest, caller: Principal) -> runs.GetRingResponse:
        return await self._agents.ring(request, caller)

    async def ListVersions(self, request: runs.ListVersionsRequest, caller: Principal) -> runs.ListVersionsResponse:
        return await self._agents.versions(request, caller)


class SessionServicer:
    """Translates SessionService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._sessions = api.sessions

    async def StartSession(
        self, request: sessions.StartSessionRequest, caller: Principal
    ) -> sessions.StartSessionResponse:
        return sessions.StartSessionResponse(session=await self._sessions.start(request, caller))

    async def GetSession(self, request: sessions.GetSessionRequest, caller: Principal) -> sessions.GetSessionResponse:
        return sessions.GetSessionResponse(session=await self._sessions.get(request, caller))

    async def ListSessions(
        self, request: sessions.ListSessionsRequest, caller: Principal
    ) -> sessions.ListSessionsResponse:
        return await self._sessions.search(request, caller)

    async def SetAttributes(
        self, request: sessions.SetAttributesRequest, caller: Principal
    ) -> sessions.SetAttributesResponse:
        return sessions.SetAttributesResponse(session=await self._sessions.set_attributes(request, caller))

    async def GetState(self, request: sessions.GetStateRequest, caller: Principal) -> sessions.GetStateResponse:
        return sessions.GetStateResponse(state=await self._sessions.state(request, caller))

    async def ListHistory(
        self, request: sessions.ListHistoryRequest, caller: Principal
    ) -> sessions.ListHistoryResponse:
        return await self._sessions.history(request, caller)

    async def UpdateState(
        self, request: sessions.UpdateStateRequest, caller: Principal
    ) -> sessions.UpdateStateResponse:
        return sessions.UpdateStateResponse(state=await self._sessions.update_state(request, caller))

    async def RollBackSession(
        self, request: sessions.RollBackSessionRequest, caller: Principal
    ) -> sessions.RollBackSessionResponse:
        return sessions.RollBackSessionResponse(state=await self._sessions.roll_back(request, caller))

    async def ForkSession(
        self, request: sessions.ForkSessionRequest, caller: Principal
    ) -> sessions.ForkSessionResponse:
        return sessions.ForkSessionResponse(session=await self._sessions.fork(request, caller))

    def ExportSession(
        self, request: sessions.ExportSessionRequest, caller: Principal
    ) -> AsyncIterator[sessions.ExportSessionResponse]:
        return self._sessions.export(request, caller)

    async def GetSessionStorage(
        self, request: sessions.GetSessionStorageRequest, caller: Principal
    ) -> sessions.GetSessionStorageResponse:
        return sessions.GetSessionStorageResponse(storage=await self._sessions.storage(request, caller))

    async def PruneSession(
        self, request: sessions.PruneSessionRequest, caller: Principal
    ) -> sessions.PruneSessionResponse:
        return await self._sessions.prune(request, caller)

    async def DeleteSession(
        self, request: sessions.DeleteSessionRequest, caller: Principal
    ) -> sessions.DeleteSessionResponse:
        await self._sessions.delete(request, caller)
        return sessions.DeleteSessionResponse()


class UserServicer:
    """Serves UserService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._users = api.users

    def ExportUser(
        self, request: user_pb2.ExportUserRequest, caller: Principal
    ) -> AsyncIterator[user_pb2.ExportUserResponse]:
        return self._users.export(request, caller)

    def EraseUser(
        self, request: user_pb2.EraseUserRequest, caller: Principal
    ) -> AsyncIterator[user_pb2.EraseUserResponse]:
        return self._users.erase(request, caller)


class ImportServicer:
    """Translates ImportService."""

    def __init__(self, api: ApiDependencies) -> None:
        self._threads = api.thread_importer
        self._items = api.item_importer

    async def ImportThread(
        self, request: imports.ImportThreadRequest, caller: Principal
    ) -> imports.ImportThreadResponse:
        return await self._threads.import_thread(request, caller)

    async def ImportItems(self, request: imports.ImportItemsRequest, caller: Principal) -> imports.ImportItemsResponse:
        return await self._items.import_items(request, caller)


class ToolServicer(Forwarder):
    """Passes ToolService on to the gateway, but for approvals, which the project's graph and handlers have a say in."""

    def __init__(self, api: ApiDependencies, gateway: BatchChannel) -> None:
        super().__init__(gateway)
        self._approvals = api.approvals

    async def ListToolCalls(
        self, request: tool_pb2.ListToolCallsRequest, caller: Principal
    ) -> tool_pb2.ListToolCallsResponse:
        return await self._approvals.tool_calls(request, caller)

    async def ListApprovals(
        self, request: tool_pb2.ListApprovalsRequest, caller: Principal
    ) -> tool_pb2.ListApprovalsResponse:
        return await self._approvals.pending(request, caller)

    async def DecideApproval(
        self, request: tool_pb2.DecideApprovalRequest, caller: Principal
    ) -> tool_pb2.DecideApprovalResponse:
        return await self._approvals.decide(request, caller)


class KeyServicer(Forwarder):
    """Passes KeyService on to state, but for who is calling, which the project's settings have a say in."""

    def __init__(self, api: ApiDependencies, state: BatchChannel) -> None:
        super().__init__(state)
        self._access = api.host.access

    async def GetCaller(self, request: key_pb2.GetCallerRequest, caller: Principal) -> key_pb2.GetCallerResponse:
        return self._access.describe(caller)


def serve_grpc(api: ApiDependencies, state: BatchChannel, gateway: BatchChannel, observer: BatchChannel) -> None:
    """Serve every public service, so that a client needs one address."""
    api.host.serve(runs.DESCRIPTOR, "SchedulerService", SchedulerServicer(api))
    api.host.serve(sessions.DESCRIPTOR, "SessionService", SessionServicer(api))
    api.host.serve(assistant_pb2.DESCRIPTOR, "AssistantService", AssistantServicer(api))
    api.host.serve(cron_pb2.DESCRIPTOR, "CronService", CronServicer(api))
    api.host.serve(user_pb2.DESCRIPTOR, "UserService", UserServicer(api))
    api.host.serve(item_pb2.DESCRIPTOR, "ItemService", ItemServicer(api))
    api.host.serve(imports.DESCRIPTOR, "ImportService", ImportServicer(api))
    api.host.serve(upgrade_pb2.DESCRIPTOR, "UpgradeService", UpgradeServicer(api))
    api.host.serve(tool_pb2.DESCRIPTOR, "ToolService", ToolServicer(api, gateway))
    api.host.serve(trace_pb2.DESCRIPTOR, "TraceService", Forwarder(observer))
    api.host.serve(budget_pb2.DESCRIPTOR, "BudgetService", Forwarder(state))
    api.host.serve(key_pb2.DESCRIPTOR, "KeyService", KeyServicer(api, state))
    api.host.serve(usage_pb2.DESCRIPTOR, "UsageService", Forwarder(observer))
    api.host.serve(webhook_pb2.DESCRIPTOR, "WebhookService", Forwarder(state))
    if not api.host.settings.http.disable_a2a:
        api.host.serve_handler(A2aHandler(api))
