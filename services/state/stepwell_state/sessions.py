"""CheckpointService."""

from collections import defaultdict

from sqlalchemy import Connection, select

from stepwell._archive.keys import SessionName
from stepwell._auth.principal import Principal
from stepwell._redis.database import as_dict, escape
from stepwell._wire.paging import page_size
from stepwell.errors import InvalidArgument, SessionExists
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell.v1.run_state_pb2 import CommitRequest
from stepwell.v1.session_pb2 import SESSION_STATUS_ERROR
from stepwell_state import index_rows, pruning, records
from stepwell_state.commits import commit_arguments
from stepwell_state.events import follow_session
from stepwell_state.indexer import Indexer
from stepwell_state.partitions import PartitionRouter, no_session, refuse_if_busy
from stepwell_state.retention import find_due
from stepwell_state.session_search import find_sessions
from stepwell_state.tables import SESSIONS

_PAGE_BYTES = 4 * 2**20
_PAGE_BLOBS = 4096
_RUNS_ERASED_AT_ONCE = 200


class CheckpointServicer:
    """Serves CheckpointService: sessions, their checkpoints and attributes, and their deletion."""

    def __init__(self, partitions: PartitionRouter, indexer: Indexer) -> None:
        self._indexer = indexer
        self._archive = partitions.archive
        self._partitions = partitions

    async def ListCheckpoints(
        self, request: pb.ListCheckpointsRequest, caller: Principal
    ) -> pb.ListCheckpointsResponse:
        low, high = b"-", b"+"
        if request.HasField("namespace"):
            low = b"[" + records.checkpoint_path(request.namespace, "")
            # UTF-8 never holds the byte 0xff, so it sorts after any id.
            high = low + (request.from_id.encode() or b"\xff")
        if request.page_token:
            high = b"(" + request.page_token.encode()
        count = page_size(request.page_size)
        more, page = await self._partitions.on_session(
            "list_checkpoints", request.session, low=low, high=high, count=count, size=_PAGE_BYTES
        )
        checkpoints = (records.to_checkpoint(path, parts) for path, parts in page)
        return pb.ListCheckpointsResponse(
            checkpoints=[found for found in checkpoints if not request.from_id or found.id <= request.from_id],
            next_page_token=page[-1][0].decode() if more else "",
        )

    async def ReadBlobs(self, request: pb.ReadBlobsRequest, caller: Principal) -> pb.ReadBlobsResponse:
        page = await self._partitions.on_session(
            "read_blobs", request.session, refs=list(request.refs), count=_PAGE_BLOBS, size=_PAGE_BYTES
        )
        return pb.ReadBlobsResponse(blobs=[pb.Blob(ref=ref, node=node) for ref, node in as_dict(page).items()])

    async def CreateSession(self, request: pb.CreateSessionRequest, caller: Principal) -> pb.CreateSessionResponse:
        args = commit_arguments(CommitRequest(number=1, blobs=request.blobs, checkpoints=request.checkpoints))
        packed = await self._partitions.on_session(
            "create_session",
            request.session,
            token=request.token,
            user=request.user_id if request.HasField("user_id") else None,
            agent=request.agent or None,
            attributes=records.attribute_changes(request.attributes),
            ttl=_ttl_of(request),
            blobs=args["blobs"],
            checkpoints=args["checkpoints"],
        )
        if not packed:
            raise _session_exists(request.session.session_id)
        return pb.CreateSessionResponse(session=records.to_session(records.unpack(packed)))

    async def OpenSession(self, request: pb.OpenSessionRequest, caller: Principal) -> pb.OpenSessionResponse:
        session = request.session
        only_run = request.only_run_id if request.HasField("only_run_id") else None
        reply = await self._partitions.on_session("open_session", session, only_run=only_run)
        refuse_if_busy(session.session_id, reply)
        lease = pb.Lease(tenant=session.tenant, session_id=session.session_id, epoch=reply[1])
        return pb.OpenSessionResponse(lease=lease)

    async def DropCheckpoints(
        self, request: pb.DropCheckpointsRequest, caller: Principal
    ) -> pb.DropCheckpointsResponse:
        await pruning.drop_checkpoints(self._partitions, request)
        return pb.DropCheckpointsResponse()

    async def FindSessionsToPrune(
        self, request: pb.FindSessionsToPruneRequest, caller: Principal
    ) -> pb.FindSessionsToPruneResponse:
        due = await find_due(self._archive.sql, SESSIONS.c.prune_us, max(1, request.limit))
        return pb.FindSessionsToPruneResponse(sessions=due)

    async def BeginPruning(self, request: pb.BeginPruningRequest, caller: Principal) -> pb.BeginPruningResponse:
        ref = request.session
        reply = await self._partitions.on_session(
            "begin_pruning", ref, only_if_due=request.only_if_due, only_user=ref.only_user_id or None
        )
        if reply[0] in (b"missing", b"foreign"):
            raise no_session(ref.session_id)
        refuse_if_busy(ref.session_id, reply)
        if reply[0] == b"spared":
            return pb.BeginPruningResponse()
        lease = pb.Lease(tenant=ref.tenant, session_id=ref.session_id, epoch=reply[1])
        return pb.BeginPruningResponse(lease=lease, spared_run_ids=reply[2])

    async def FinishPruning(self, request: pb.FinishPruningRequest, caller: Principal) -> pb.FinishPruningResponse:
        await self._partitions.on_lease("finish_pruning", request.lease)
        return pb.FinishPruningResponse()

    async def ReadSession(self, request: pb.ReadSessionRequest, caller: Principal) -> pb.ReadSessionResponse:
        ref, response = request.session, pb.ReadSessionResponse()
        if request.follower:
            await follow_session(self._partitions.database, ref, request.follower)
        packed = await self._partitions.on_session("read_session", ref)
        if packed == b"lost":
            # Its row lets people see it, and delete it.
            for (indexed,) in await self._archive.sql.fetch(
                select(SESSIONS.c.view).where(SESSIONS.c.key == _name(ref).key)
            ):
                response.session.CopyFrom(records.indexed_session(indexed, SESSION_STATUS_ERROR))
        elif packed:
            response.session.CopyFrom(records.to_session(view := records.unpack(packed)))
            response.newest_run_id = view[b"record"].get(b"newest", "")
        if not response.HasField("session") or ref.only_user_id not in ("", response.session.user_id):
            raise no_session(ref.session_id)
        return response

    async def FindSessions(self, request: pb.FindSessionsRequest, caller: Principal) -> pb.FindSessionsResponse:
        return await find_sessions(self._archive, self._indexer, request)

    async def IndexValues(self, request: pb.IndexValuesRequest, caller: Principal) -> pb.IndexValuesResponse:
        name = _name(request.session)

        def write(connection: Connection) -> None:
            self._archive.generations.lock(connection, [name.partition])
            index_rows.write_value_terms(connection, name, request.revision, request.value_terms)

        # The state was read after the revision, so it is that revision's only if no other has come by now.
        await self._indexer.catch_up([name.partition])
        await self._archive.sql.write(write)
        return pb.IndexValuesResponse()

    async def LocateSessions(self, request: pb.LocateSessionsRequest, caller: Principal) -> pb.LocateSessionsResponse:
        names, each = list(map(_name, request.sessions)), defaultdict(list)
        for name in names:
            each[name.partition].append(name.in_redis)
        words = await self._partitions.database.script_across("locate_sessions", each)
        return pb.LocateSessionsResponse(
            places=[
                pb.SessionPlace.Value(f"SESSION_PLACE_{words[name.partition].pop(0).decode().upper()}")
                for name in names
            ]
        )

    async def WriteAttributes(
        self, request: pb.WriteAttributesRequest, caller: Principal
    ) -> pb.WriteAttributesResponse:
        changes = records.attribute_changes(request.attributes)
        users = {"user": request.user_id or None, "only_user": request.session.only_user_id or None}
        reply = await self._partitions.on_session(
            "write_attributes",
            request.session,
            attributes=changes,
            token=request.token or None,
            ttl=_ttl_of(request),
            **users,
        )
        if reply[0] == b"child":
            raise InvalidArgument("ttl: a child run's session lasts as long as its parent's; set the TTL there")
        if request.token and reply[0] in (b"exists", b"foreign"):
            raise _session_exists(request.session.session_id)
        if reply[0] == b"foreign":
            raise no_session(request.session.session_id)
        refuse_if_busy(request.session.session_id, reply)
        return pb.WriteAttributesResponse(session=records.to_session(records.unpack(reply[1])))

    async def BeginDeletion(self, request: pb.BeginDeletionRequest, caller: Principal) -> pb.BeginDeletionResponse:
        only_user = request.session.only_user_id or None
        reply = await self._partitions.on_session("begin_deletion", request.session, only_user=only_user)
        return pb.BeginDeletionResponse(epoch=0 if reply == [b"foreign"] else reply)

    async def EraseSession(self, request: pb.EraseSessionRequest, caller: Principal) -> pb.EraseSessionResponse:
        name, entry = _name(request.session), FeedEntry(session=request.session, erased=True).SerializeToString()
        # SQL goes first, since sweeps report the session for as long as Redis has it.
        is_condemned = await self._archive.forget(
            name,
            lambda stored: self._partitions.database.replicated_script(
                "begin_erasure", name.partition, tenant=escape(name.tenant), session=escape(name.id), stored=stored
            ),
            lambda connection, generation: index_rows.delete_session(connection, name, generation),
        )
        verdict = b"more" if is_condemned else b"spared"
        while verdict == b"more":
            verdict = await self._partitions.on_session(
                "erase_session", request.session, entry=entry, count=_RUNS_ERASED_AT_ONCE
            )
        return pb.EraseSessionResponse()


def _name(ref: pb.SessionRef) -> SessionName:
    return SessionName(ref.tenant, ref.session_id)


def _ttl_of(request: pb.CreateSessionRequest | pb.WriteAttributesRequest) -> list[int | bool] | None:
    return records.ttl_fields(request.ttl) if request.HasField("ttl") else None


def _session_exists(id: str) -> SessionExists:
    return SessionExists(f"session {id!r} exists; choose another id, or leave it out")
