"""The checkpointer of whoever reads or edits sessions from outside a run."""

import asyncio
from collections.abc import Sequence

from stepwell.v1 import checkpoint_pb2 as pb
from stepwell_scheduler.engine.saver import Saver
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.deletion import delete_session
from stepwell_scheduler.storage.records import inherited_from


class TenantSaver(Saver):
    """Reaches any session of one tenant, for one request. Reading needs no lease, and the first write takes one."""

    def __init__(self, tenant: str, peers: Peers, timer: CommitTimer) -> None:
        super().__init__()
        self.attributes = b""
        """The ref of the attributes to record with each checkpoint."""
        self.writes: Sequence[pb.StoredWrite] = ()
        """Stepwell's own writes, to record with each checkpoint."""
        self.tenant = tenant
        self._peers = peers
        self._timer = timer
        self._sessions: dict[str, CheckpointReader] = {}
        self._opening = asyncio.Lock()

    async def checkpoints_of(self, thread_id: str) -> CheckpointReader:
        if thread_id not in self._sessions:
            session = pb.SessionRef(tenant=self.tenant, session_id=thread_id)
            self._sessions[thread_id] = CheckpointReader(session, self._peers, self._timer.bridge)
        return self._sessions[thread_id]

    async def open(self, thread_id: str, only_run_id: str | None = None) -> CheckpointWriter:
        """Take the session's lease. Whatever was read before that may be out of date, and is forgotten."""
        self._sessions.pop(thread_id, None)
        return await self._timer.bridge.call(self._writer(thread_id, only_run_id))

    async def save(self, session_id: str, part: pb.StoredCheckpoint, source: str | None) -> None:
        writer = await self._timer.bridge.call(self._writer(session_id, None))
        if source is not None:
            part.attributes = self.attributes
            part.writes.extend(inherited_from(writer.cache.records.get((part.namespace, part.parent_id))))
            part.writes.extend(self.writes)
        writer.stage(part)
        await writer.flush()

    async def adelete_thread(self, thread_id: str) -> None:
        """LangGraph requires this of every checkpointer."""
        self._sessions.pop(thread_id, None)
        session = pb.SessionRef(tenant=self.tenant, session_id=thread_id)
        await self._timer.bridge.call(delete_session(self._peers, session))

    async def _writer(self, thread_id: str, only_run_id: str | None) -> CheckpointWriter:
        async with self._opening:
            if isinstance(reader := await self.checkpoints_of(thread_id), CheckpointWriter):
                return reader
            request = pb.OpenSessionRequest(session=reader.session, only_run_id=only_run_id)
            lease = (await self._peers.checkpoints.OpenSession(request)).lease
            self._sessions[thread_id] = writer = CheckpointWriter(lease, self._peers, self._timer, reader.cache)
            return writer
