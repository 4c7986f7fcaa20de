"""The checkpointer of whoever reads or edits sessions from outside a run."""

import asyncio
from collections.abc import Sequence

from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.feed_pb2 import ForgetTracesRequest
from stepwell.v1.journal_pb2 import ForgetJournalRequest
from stepwell_scheduler.concurrency.bridge import run_blocking
from stepwell_scheduler.engine.saver import Saver
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import history as upkeep
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import Committer, CommitTimer
from stepwell_scheduler.storage.records import inherited_from


class TenantSaver(Saver):
    """Serves one request. Reading needs no lease; the first write to a session takes one."""

    def __init__(self, tenant: str, peers: Peers, pacer: CommitTimer) -> None:
        super().__init__()
        self.attributes = b""
        """The ref of the attributes to record with each checkpoint."""
        self.writes: Sequence[pb.StoredWrite] = ()
        """Stepwell's own, to record with each checkpoint."""
        self.tenant = tenant
        self._peers = peers
        self._pacer = pacer
        self._sessions: dict[str, CheckpointReader] = {}
        self._opening = asyncio.Lock()

    async def checkpoints_of(self, thread_id: str) -> CheckpointReader:
        if thread_id not in self._sessions:
            session = pb.SessionRef(tenant=self.tenant, session_id=thread_id)
            self._sessions[thread_id] = CheckpointReader(session, self._peers, self._pacer.bridge)
        return self._sessions[thread_id]

    async def open(self, thread_id: str, only_run_id: str | None = None) -> tuple[CheckpointReader, Committer]:
        """Take the session's lease. Whatever was read before that may be out of date, and is forgotten."""
        self._sessions.pop(thread_id, None)
        checkpoints = await self.checkpoints_of(thread_id)
        return checkpoints, await self._pacer.bridge.call(self._take_lease(checkpoints, only_run_id))

    async def save(self, checkpoints: CheckpointReader, part: pb.StoredCheckpoint, source: str | None) -> None:
        if source is not None:
            part.attributes = self.attributes
            part.writes.extend(inherited_from(checkpoints.cache.records.get((part.namespace, part.parent_id))))
            part.writes.extend(self.writes)
        (await self._writable(checkpoints.session.session_id)).stage(part)
        await checkpoints.flush()

    async def adelete_thread(self, thread_id: str) -> None:
        self._sessions.pop(thread_id, None)
        await self._pacer.bridge.call(
            delete_session(self._peers, pb.SessionRef(tenant=self.tenant, session_id=thread_id))
        )

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        for thread_id in await self._pacer.bridge.call(self._session_ids()) if run_ids else ():
            if any([record.run_id in run_ids async for record in (await self.checkpoints_of(thread_id)).scan()]):
                await upkeep.drop_runs(await self._writable(thread_id), run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source = await self.checkpoints_of(source_thread_id)
        if records := [record async for record in source.scan()]:
            await upkeep.copy(source, records, await self._writable(target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"no strategy {strategy!r}; use 'keep_latest' or 'delete'")
        for thread_id in thread_ids:
            await upkeep.prune(await self._writable(thread_id), keep=1 if strategy == "keep_latest" else 0)
            self._headers.clear()

    def delete_thread(self, thread_id: str) -> None:
        run_blocking(self.adelete_thread(thread_id))

    async def _writable(self, thread_id: str) -> CheckpointReader:
        checkpoints = await self.checkpoints_of(thread_id)
        if checkpoints.committer is None:
            await self._pacer.bridge.call(self._take_lease(checkpoints, None))
        return checkpoints

    async def _take_lease(self, checkpoints: CheckpointReader, only_run_id: str | None) -> Committer:
        request = pb.OpenSessionRequest(session=checkpoints.session, only_run_id=only_run_id)
        async with self._opening:
            if checkpoints.committer is None:
                lease = (await self._peers.checkpoints.OpenSession(request)).lease
                checkpoints.committer = Committer(lease, self._peers, self._pacer, checkpoints.cache.values.unsent)
            return checkpoints.committer

    async def _session_ids(self) -> Sequence[str]:
        request, ids = pb.FindSessionsRequest(tenant=self.tenant, page_size=500), []
        while True:
            page = await self._peers.checkpoints.FindSessions(request)
            ids += [session.id for session in page.sessions]
            if not page.next_page_token:
                return ids
            request.page_token = page.next_page_token


async def delete_session(peers: Peers, session: pb.SessionRef) -> None:
    """State goes last: until then it reports the session to sweeps, which finish a deletion that was cut off."""
    if epoch := (await peers.checkpoints.CondemnSession(pb.CondemnSessionRequest(session=session))).epoch:
        fence = pb.Lease(tenant=session.tenant, session_id=session.session_id, epoch=epoch)
        await peers.journal.ForgetJournal(ForgetJournalRequest(lease=fence))
        await peers.traces.ForgetTraces(ForgetTracesRequest(session=session))
        await peers.checkpoints.EraseSession(pb.EraseSessionRequest(session=session))
