"""Creates, reads, edits, copies, prunes and deletes sessions."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence

from stepwell._auth.principal import Principal
from stepwell._config.end_users import refusal
from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire.ids import check_id
from stepwell._wire.paging import bad_page_token
from stepwell._wire.ttl import check_ttl
from stepwell.errors import InvalidArgument, SessionNotFound
from stepwell.v1 import checkpoint_pb2 as stored
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.export import export_session
from stepwell_scheduler.app.extraction import Extraction
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.history import SessionHistory, describe
from stepwell_scheduler.app.pruning import SessionPruner
from stepwell_scheduler.app.session_search import UNREADABLE, SessionSearch
from stepwell_scheduler.app.session_versions import version_elsewhere
from stepwell_scheduler.app.supersteps import FirstCheckpoints
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.deletion import delete_session
from stepwell_scheduler.storage.import_marks import check_whole
from stepwell_scheduler.storage.records import ROOT
from stepwell_scheduler.storage.session_cache import IdleSessions
from stepwell_scheduler.storage.sizes import measure

_READ_AT_ONCE = 16
_MAX_PAGE_BYTES = 128 * 2**20


class Sessions:
    """The operations on sessions. Each takes a public request, and confines an end user to its own."""

    def __init__(
        self,
        peers: Peers,
        graphs: Graphs,
        router: Router,
        idle_sessions: IdleSessions,
        observer: BatchChannel,
        threads: ThreadAccess,
        timer: CommitTimer,
    ) -> None:
        self.pruner = SessionPruner(peers, timer)
        self._timer = timer
        self._threads = threads
        self._peers = peers
        self._sessions = peers.checkpoints
        self._graphs = graphs
        self._router = router
        self._idle_sessions = idle_sessions
        self._observer = observer

    async def start(self, request: pb.StartSessionRequest, caller: Principal) -> pb.Session:
        request.session_id = request.session_id or str(uuid.uuid4())
        attributes.check_changes({}, request.attributes, may_pin=not caller.end_user)
        create = stored.CreateSessionRequest(
            session=_ref(request.session_id, caller),
            user_id=check_id("the user", request.user_id) or None,
            token=uuid.uuid4().hex[:16],
            attributes={name: one for name, one in request.attributes.items() if one.HasField("value_json")},
            ttl=check_ttl(request.ttl) if request.HasField("ttl") else None,
        )
        if request.supersteps:
            if not request.agent:
                raise InvalidArgument("supersteps need a graph to apply them; name the agent")
            EndUserGuard(caller, self._graphs, self._peers).check_agent(request.agent)
            if request.agent not in self._graphs.agents:
                return (await self._router.forward(request.agent, request, pb.StartSessionResponse, caller)).session
            await FirstCheckpoints(caller, self._graphs, self._peers, self._timer).add(request, create)
        return (await self._sessions.CreateSession(create)).session

    async def get(self, request: pb.GetSessionRequest, caller: Principal) -> pb.Session:
        return await self._read(request.session_id, caller)

    async def search(
        self, request: pb.ListSessionsRequest, caller: Principal, without_prefix: str = "", offset: int | None = None
    ) -> pb.ListSessionsResponse:
        """With an `offset`, it passes over that many matches, and then fills its page."""
        permit = await self._threads.permit_search(request, caller, offset or 0)
        search = SessionSearch(self._peers, self.state, request, caller, permit, without_prefix)
        extraction = Extraction(request.extract, ("values", "attributes"))
        if request.count:
            return pb.ListSessionsResponse(count=await search.count())
        if offset is None:
            page = await search.page()
            if request.extract:
                await self._extract(page.sessions, extraction, caller)
            return page
        return pb.ListSessionsResponse(sessions=await search.window(offset, request.page_size))

    async def set_attributes(self, request: pb.SetAttributesRequest, caller: Principal) -> pb.Session:
        before: Mapping[str, pb.Attribute] = {}
        with contextlib.suppress(SessionNotFound):
            before = (await self._read(request.session_id, caller)).attributes
        # Under the project's handlers, leave to change a session is no leave to have it deleted or pruned later.
        if request.ttl.HasField("duration") and request.session_id in caller.permitted:
            await self._threads.permit("delete", pb.DeleteSessionRequest(session_id=request.session_id), caller)
        attributes.check_changes(before, request.attributes, may_pin=not caller.end_user)
        write = stored.WriteAttributesRequest(
            session=_ref(request.session_id, caller),
            attributes=request.attributes,
            user_id=check_id("the user", request.user_id),
            ttl=check_ttl(request.ttl) if request.HasField("ttl") else None,
        )
        return (await self._sessions.WriteAttributes(write)).session

    async def state(self, request: pb.GetStateRequest, caller: Principal) -> pb.GraphState:
        history = await self._history(request.session_id, caller)
        if (version := await self._version_elsewhere(history, caller)) is not None:
            agent = history.session.agent
            return (await self._router.forward(agent, request, pb.GetStateResponse, caller, version)).state
        return await history.state(request.checkpoint_id)

    async def history(self, request: pb.ListHistoryRequest, caller: Principal) -> pb.ListHistoryResponse:
        if request.page_token and not request.page_token.startswith(f"{ROOT}\0"):
            raise bad_page_token(request.page_token)
        check_whole(request.session_id, (await self._read(request.session_id, caller)).attributes)
        page = await self._sessions.ListCheckpoints(
            stored.ListCheckpointsRequest(
                session=_ref(request.session_id, caller),
                namespace=ROOT,
                page_size=request.page_size,
                page_token=request.page_token,
            )
        )
        return pb.ListHistoryResponse(checkpoints=map(describe, page.checkpoints), next_page_token=page.next_page_token)

    async def update_state(
        self, request: pb.UpdateStateRequest, caller: Principal, first_agent: str = "", guards_undeclared: bool = False
    ) -> pb.GraphState:
        """`first_agent` is the one whose graph edits a session that has had no run."""
        history = await self._history(request.session_id, caller, guards_undeclared)
        history.session.agent = history.session.agent or first_agent
        if (version := await self._version_elsewhere(history, caller, guards_undeclared)) is not None:
            agent = history.session.agent
            return (await self._router.forward(agent, request, pb.UpdateStateResponse, caller, version)).state
        return await history.update(request)

    async def roll_back(
        self,
        request: pb.RollBackSessionRequest,
        caller: Principal,
        keep_attributes: bool = False,
        guards_undeclared: bool = False,
    ) -> pb.GraphState:
        history = await self._history(request.session_id, caller, guards_undeclared)
        if (version := await self._version_elsewhere(history, caller, guards_undeclared)) is not None:
            agent = history.session.agent
            return (await self._router.forward(agent, request, pb.RollBackSessionResponse, caller, version)).state
        return await history.roll_back(request, keep_attributes)

    async def fork(
        self, request: pb.ForkSessionRequest, caller: Principal, guards_undeclared: bool = False
    ) -> pb.Session:
        history = await self._history(request.session_id, caller, guards_undeclared)
        if not history.guard.grants.repeat_writes:
            source = pb.GetStateRequest(session_id=request.session_id, checkpoint_id=request.checkpoint_id)
            if (await self.state(source, caller)).next_nodes:
                raise refusal(
                    "repeat_writes", "copy a session in mid-turn, since each copy would make the turn's calls"
                )
        new_id = request.new_session_id or str(uuid.uuid4())
        await history.fork(request, check_id("the new session", new_id))
        return await self._read(new_id, caller)

    async def export(
        self, request: pb.ExportSessionRequest, caller: Principal
    ) -> AsyncGenerator[pb.ExportSessionResponse, None]:
        history = await self._history(request.session_id, caller)
        if (version := await self._version_elsewhere(history, caller)) is not None:
            agent = history.session.agent
            async for response in self._router.forward_stream(
                agent, request, pb.ExportSessionResponse, caller, version
            ):
                yield response
        else:
            async for piece in export_session(history, self._peers, self._observer, caller):
                # A slow reader could outlast its session, and another user take the id.
                if caller.end_user:
                    await self._read(request.session_id, caller)
                yield pb.ExportSessionResponse(json=piece)

    async def storage(self, request: pb.GetSessionStorageRequest, caller: Principal) -> pb.SessionStorage:
        history = await self._history(request.session_id, caller)
        history.guard.grants.require("read_state", "measure a session, since that names every key of its state")
        return await measure(await history.checkpoints(), self._peers)

    async def prune(self, request: pb.PruneSessionRequest, caller: Principal) -> pb.PruneSessionResponse:
        return pb.PruneSessionResponse(dropped_checkpoints=await self.pruner.prune(_ref(request.session_id, caller)))

    async def delete(self, request: pb.DeleteSessionRequest, caller: Principal) -> None:
        await delete_session(self._peers, _ref(request.session_id, caller))
        self._idle_sessions.forget(caller.tenant, request.session_id)

    async def _readable_values(self, session: pb.Session, caller: Principal) -> str:
        """Give the latest values as JSON, or null for a session with no state that can be read."""
        if session.agent:
            with contextlib.suppress(*UNREADABLE):
                return (await self.state(pb.GetStateRequest(session_id=session.id), caller)).values_json
        return "null"

    async def _extract(self, sessions: Sequence[pb.Session], extraction: Extraction, caller: Principal) -> None:
        async def fill(session: pb.Session) -> int:
            reader = caller.permit({session.id: session.user_id})
            values = await self._readable_values(session, reader) if "values" in extraction.roots else "null"
            named = {name: json.loads(one.value_json) for name, one in session.attributes.items()}
            found = extraction.of({"values": json.loads(values), "attributes": named})
            session.extracted_json = json.dumps(found, ensure_ascii=False)
            return session.ByteSize()

        size = 0
        for start in range(0, len(sessions), _READ_AT_ONCE):
            size += sum(await asyncio.gather(*map(fill, sessions[start : start + _READ_AT_ONCE])))
            if size > _MAX_PAGE_BYTES:
                raise InvalidArgument(f"extract: this page is over {_MAX_PAGE_BYTES:,} bytes; extract less")

    async def _read(self, session_id: str, caller: Principal) -> pb.Session:
        return (await self._sessions.ReadSession(stored.ReadSessionRequest(session=_ref(session_id, caller)))).session

    async def _history(self, session_id: str, caller: Principal, guards_undeclared: bool = False) -> SessionHistory:
        return SessionHistory(
            caller, await self._read(session_id, caller), self._peers, self._graphs, guards_undeclared
        )

    async def _version_elsewhere(self, history: SessionHistory, caller: Principal, by_http: bool = False) -> str | None:
        """An edit by HTTP has options that gRPC cannot pass on, so `http_api/relay.py` has chosen its scheduler."""
        if by_http and self._router.is_local(history.session.agent):
            return None
        return await version_elsewhere(caller.tenant, history.session, self._router, self._peers)


def _ref(session_id: str, caller: Principal) -> stored.SessionRef:
    check_id("the session", session_id, required=True)
    return stored.SessionRef(tenant=caller.tenant, session_id=session_id, only_user_id=caller.owner_of(session_id))
