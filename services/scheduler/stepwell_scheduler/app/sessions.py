"""SessionService."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Mapping

from stepwell._auth.principal import Principal
from stepwell._config.end_users import refusal
from stepwell._wire.ids import check_id
from stepwell._wire.paging import bad_page_token
from stepwell.errors import PermissionDenied, SessionNotFound
from stepwell.v1 import checkpoint_pb2 as state
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app.export import export
from stepwell_scheduler.app.forwarding import Forwarder
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.history import History, describe
from stepwell_scheduler.engine.tenant_saver import delete_session
from stepwell_scheduler.runs.held_runs import Executions
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.records import ROOT


class SessionServicer:
    def __init__(self, executions: Executions, graphs: Graphs, traces: Forwarder) -> None:
        self._peers = executions.peers
        self._sessions = executions.peers.checkpoints
        self._cache = executions.cache
        self._graphs = graphs
        self._traces = traces

    async def GetSession(self, request: pb.GetSessionRequest, caller: Principal) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=await self._read(request.session_id, caller))

    async def ListSessions(
        self, request: pb.ListSessionsRequest, caller: Principal, having: Mapping[str, str] | None = None
    ) -> pb.ListSessionsResponse:
        find = state.FindSessionsRequest(
            tenant=caller.tenant,
            page_size=request.page_size,
            page_token=request.page_token,
            user_id=check_id("the user", request.user_id),
            having=having,
        )
        page = await self._sessions.FindSessions(find)
        return pb.ListSessionsResponse(sessions=page.sessions, next_page_token=page.next_page_token)

    async def SetAttributes(
        self, request: pb.SetAttributesRequest, caller: Principal, token: str = ""
    ) -> pb.SetAttributesResponse:
        before: Mapping[str, pb.Attribute] = {}
        with contextlib.suppress(SessionNotFound):
            before = (await self._read(request.session_id, caller)).attributes
        names = before.keys() - request.attributes.keys()
        attributes.check_count(len(names) + sum(one.HasField("value_json") for one in request.attributes.values()))
        for name, attribute in request.attributes.items():
            attributes.check_attribute(name, attribute)
            if caller.end_user and (attribute.pinned or (name in before and before[name].pinned)):
                raise PermissionDenied(f"an end user can neither pin the attribute {name!r} nor change it once pinned")
            if attribute.value_json.startswith("\ufeff"):
                attribute.value_json = attribute.value_json[1:]
        write = state.WriteAttributesRequest(session=_ref(request.session_id, caller), attributes=request.attributes)
        write.user_id, write.token = check_id("the user", request.user_id), token
        return pb.SetAttributesResponse(session=(await self._sessions.WriteAttributes(write)).session)

    async def GetState(self, request: pb.GetStateRequest, caller: Principal) -> pb.GetStateResponse:
        history = await self._history(request.session_id, caller)
        if agent := self._foreign_agent(history):
            return await self._graphs.forward(agent, request, pb.GetStateResponse, caller)
        return pb.GetStateResponse(state=await history.state(request.checkpoint_id))

    async def ListHistory(self, request: pb.ListHistoryRequest, caller: Principal) -> pb.ListHistoryResponse:
        if request.page_token and not request.page_token.startswith(f"{ROOT}\0"):
            raise bad_page_token(request.page_token)
        await self._read(request.session_id, caller)
        page = await self._sessions.ListCheckpoints(
            state.ListCheckpointsRequest(
                session=_ref(request.session_id, caller),
                namespace=ROOT,
                page_size=request.page_size,
                page_token=request.page_token,
            )
        )
        return pb.ListHistoryResponse(checkpoints=map(describe, page.checkpoints), next_page_token=page.next_page_token)

    async def UpdateState(
        self, request: pb.UpdateStateRequest, caller: Principal, first_agent: str = "", guards_undeclared: bool = False
    ) -> pb.UpdateStateResponse:
        history = await self._history(request.session_id, caller, guards_undeclared)
        history.session.agent = history.session.agent or first_agent
        if agent := self._foreign_agent(history):
            return await self._graphs.forward(agent, request, pb.UpdateStateResponse, caller)
        return pb.UpdateStateResponse(state=await history.update(request))

    async def RollBackSession(
        self,
        request: pb.RollBackSessionRequest,
        caller: Principal,
        keep_attributes: bool = False,
        guards_undeclared: bool = False,
    ) -> pb.RollBackSessionResponse:
        history = await self._history(request.session_id, caller, guards_undeclared)
        if agent := self._foreign_agent(history):
            return await self._graphs.forward(agent, request, pb.RollBackSessionResponse, caller)
        return pb.RollBackSessionResponse(state=await history.roll_back(request, keep_attributes))

    async def ForkSession(
        self, request: pb.ForkSessionRequest, caller: Principal, guards_undeclared: bool = False
    ) -> pb.ForkSessionResponse:
        history = await self._history(request.session_id, caller, guards_undeclared)
        if not history.guard.grants.repeat_writes:
            source = pb.GetStateRequest(session_id=request.session_id, checkpoint_id=request.checkpoint_id)
            if (await self.GetState(source, caller)).state.next_nodes:
                raise refusal(
                    "repeat_writes", "copy a session in mid-turn, since each copy would make the turn's calls"
                )
        new_id = request.new_session_id or str(uuid.uuid4())
        await history.fork(request, check_id("the new session", new_id))
        return pb.ForkSessionResponse(session=await self._read(new_id, caller))

    async def ExportSession(
        self, request: pb.ExportSessionRequest, caller: Principal
    ) -> AsyncIterator[pb.ExportSessionResponse]:
        history = await self._history(request.session_id, caller)
        if agent := self._foreign_agent(history):
            async for response in self._graphs.forward_stream(agent, request, pb.ExportSessionResponse, caller):
                yield response
        else:
            async for piece in export(history, self._peers, self._traces, caller):
                # A slow reader could outlast its session, and another user take the id.
                if caller.end_user:
                    await self._read(request.session_id, caller)
                yield pb.ExportSessionResponse(json=piece)

    async def DeleteSession(self, request: pb.DeleteSessionRequest, caller: Principal) -> pb.DeleteSessionResponse:
        await delete_session(self._peers, _ref(request.session_id, caller))
        self._cache.forget(caller.tenant, request.session_id)
        return pb.DeleteSessionResponse()

    async def _read(self, session_id: str, caller: Principal) -> pb.Session:
        return (await self._sessions.ReadSession(state.ReadSessionRequest(session=_ref(session_id, caller)))).session

    async def _history(self, session_id: str, caller: Principal, guards_undeclared: bool = False) -> History:
        return History(caller, await self._read(session_id, caller), self._peers, self._graphs, guards_undeclared)

    def _foreign_agent(self, history: History) -> str:
        """The session's agent, if only another scheduler could read its state."""
        return "" if history.session.agent in self._graphs.agents else history.session.agent


def _ref(session_id: str, caller: Principal) -> state.SessionRef:
    check_id("the session", session_id, required=True)
    return state.SessionRef(tenant=caller.tenant, session_id=session_id, only_user_id=caller.end_user)
