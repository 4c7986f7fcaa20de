"""Reads and writes one session's checkpoints."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from stepwell._wire import blobs
from stepwell.errors import CheckpointNotFound, DataLost
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.session_pb2 import Attribute
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.committer import CommitListener, Committer, CommitTimer
from stepwell_scheduler.storage.ids import observe_id
from stepwell_scheduler.storage.records import ROOT, read_header, unseeded_channels
from stepwell_scheduler.storage.replies import StoredReplies
from stepwell_scheduler.storage.session_cache import SessionCache

_PAGE_SIZE = 200


class CheckpointReader:
    """Reads one session's checkpoints: from its cache where possible, and otherwise from state."""

    def __init__(self, session: pb.SessionRef, peers: Peers, bridge: Bridge, cache: SessionCache | None = None) -> None:
        self.session = session
        self.cache = cache or SessionCache()
        self._peers = peers
        self.bridge = bridge
        self.scans_only_whole = False
        """Whether `scan` passes over the checkpoints that are not whole, for a reader that shows their values."""

    async def get(self, namespace: str, id: str | None = None, *, read_ahead: int = 1) -> pb.StoredCheckpoint | None:
        """Give the checkpoint with this id, or the namespace's latest."""
        cache = self.cache
        id = id or cache.latest.get(namespace, "")
        record = cache.records.get((namespace, id)) if id else None
        if record is not None and record.header:
            return record
        if cache.whole:
            return None
        if id:
            await self.flush()
        request = pb.ListCheckpointsRequest(session=self.session, namespace=namespace, from_id=id, page_size=read_ahead)
        page = (await self.bridge.call(self._list(request))).checkpoints
        for record in page:
            known = cache.records.get((namespace, record.id))
            if known is None or not known.header:
                cache.records[namespace, record.id] = record
        if page and not id:
            id = cache.latest.setdefault(namespace, page[0].id)
        return cache.records[namespace, id] if page and page[0].id == id else None

    async def scan(self, namespace: str | None = None, from_id: str = "") -> AsyncIterator[pb.StoredCheckpoint]:
        """Yield the checkpoints, newest first within each namespace."""
        await self.flush()
        request = pb.ListCheckpointsRequest(session=self.session, namespace=namespace, from_id=from_id, page_size=20)
        while True:
            page = await self.bridge.call(self._list(request))
            for record in page.checkpoints:
                if not self.scans_only_whole or await self.is_whole(record):
                    yield record
            if not page.next_page_token:
                return
            request.page_token, request.page_size = page.next_page_token, _PAGE_SIZE

    async def ancestors(self, record: pb.StoredCheckpoint) -> AsyncIterator[pb.StoredCheckpoint]:
        while record.parent_id and (
            parent := await self.get(record.namespace, record.parent_id, read_ahead=_PAGE_SIZE)
        ):
            yield (record := parent)

    async def is_whole(self, record: pb.StoredCheckpoint) -> bool:
        """Say whether a checkpoint has its whole state. One that a pruning kept only for its writes may lack a start.

        A namespace's latest is its state, whatever it lacks.
        """
        oldest, unseeded = record, unseeded_channels(record)
        while unseeded and oldest.parent_id:
            if (parent := await self.get(record.namespace, oldest.parent_id, read_ahead=_PAGE_SIZE)) is None:
                latest = await self.get(record.namespace)
                return latest is not None and latest.id == record.id
            oldest, unseeded = parent, unseeded - read_header(parent).refs.keys()
        return True

    async def decode(self, refs: Sequence[bytes]) -> list[Any]:
        values = self.cache.values
        try:
            return [values.decode(ref) for ref in refs]
        except KeyError:
            if missing := await self.load(refs):
                raise self._loss(len(missing)) from None
        return [values.decode(ref) for ref in refs]

    async def flush(self) -> None:
        """Wait until state has every checkpoint that has been staged here. A reader stages none."""

    def _loss(self, blobs: int) -> Exception:
        return CheckpointNotFound("the checkpoint was dropped while it was being read, or Redis has lost it")

    async def load(self, refs: Iterable[bytes]) -> set[bytes]:
        """Bring all that the refs lead to into the cache, and return the refs that are not stored."""
        return await blobs.gather(refs, self.cache.values.nodes, lambda some: self.bridge.call(self._read(some)))

    async def _list(self, request: pb.ListCheckpointsRequest) -> pb.ListCheckpointsResponse:
        page = await self._peers.checkpoints.ListCheckpoints(request)
        observe_id(max((record.id for record in page.checkpoints), default=""))
        return page

    async def _read(self, refs: list[bytes]) -> Mapping[bytes, bytes]:
        response = await self._peers.checkpoints.ReadBlobs(pb.ReadBlobsRequest(session=self.session, refs=refs))
        found = {blob.ref: blob.node for blob in response.blobs}
        for ref, node in found.items():
            self.cache.values.learn(ref, node)
        return found


class CheckpointWriter(CheckpointReader):
    """Adds checkpoints and attributes to the commits of a session's lease, and reads its own writes. Thread-safe."""

    def __init__(
        self,
        lease: pb.Lease,
        peers: Peers,
        timer: CommitTimer,
        cache: SessionCache,
        listener: CommitListener | None = None,
    ) -> None:
        super().__init__(pb.SessionRef(tenant=lease.tenant, session_id=lease.session_id), peers, timer.bridge, cache)
        self.committer = Committer(lease, peers, timer, cache.values.unsent, listener)
        self.replies = StoredReplies(self.committer)
        self._newest: tuple[str, Future[None]] | None = None
        """The last root checkpoint that was staged here, and the commit that holds it."""

    @property
    def latest_id(self) -> str:
        """The id of the root graph's newest checkpoint, or "" if there is none."""
        return self.cache.latest.get(ROOT, "")

    @property
    def has_advanced(self) -> bool:
        """Whether a root checkpoint has been staged here, so that no earlier holder has run its tasks."""
        return self._newest is not None

    def stage(
        self,
        part: pb.StoredCheckpoint,
        *,
        applied_command: bool = False,
        written_steers: Sequence[str] = (),
        taken_steers: Sequence[str] = (),
    ) -> None:
        """Add a checkpoint, or writes to one, to the next commit.

        `applied_command` says that the writes are a command's. The steers are as in a CommitRequest.
        """
        cache = self.cache
        with self.committer as draft:
            if self.committer.closed:
                return
            if applied_command:
                draft.applied_command = True
            if written_steers or taken_steers:
                draft.written_steers.extend(written_steers)
                draft.taken_steers.extend(taken_steers)
            last = draft.checkpoints[-1] if draft.checkpoints else None
            if last is not None and last.id == part.id and last.namespace == part.namespace:
                last.MergeFrom(part)
            else:
                draft.checkpoints.append(part)
            if (known := cache.records.setdefault((part.namespace, part.id), part)) is not part:
                known.MergeFrom(part)
            if part.header:
                cache.latest[part.namespace] = max(part.id, cache.latest.get(part.namespace, ""))
                if part.namespace == ROOT:
                    self._newest = part.id, self.committer.draft_landed

    def send(self) -> tuple[Future[None], str]:
        """Send the checkpoints and writes that are staged. The future is done once all have landed.

        It comes with the id of a root checkpoint that is yet to land, and does so in the same commit, if there is one.
        A later holder can tell from that id alone whether they did.
        """
        landed, newest = self.committer.flush_checkpoints(), self._newest
        return landed, newest[0] if newest and newest[1] is landed and not landed.done() else ""

    def annotate(self, channel: str, value: object) -> None:
        """Add a write to one of Stepwell's own channels to the newest root checkpoint, if there is one."""
        if latest := self.latest_id:
            write = pb.StoredWrite(channel=channel, value=self.cache.values.encode(value))
            self.stage(pb.StoredCheckpoint(id=latest, writes=[write]))

    def set_attributes(self, attributes: Mapping[str, Attribute]) -> None:
        """An attribute with no value is removed."""
        with self.committer as draft:
            for name, attribute in attributes.items():
                draft.attributes[name].CopyFrom(attribute)

    def set_agent(self, agent: str, assistant_id: str = "") -> None:
        with self.committer as draft:
            draft.agent, draft.assistant_id = agent, assistant_id

    def mark_cleaned_up(self) -> None:
        """Tell state that nothing which an earlier run left unfinished needs attention any more."""
        with self.committer as draft:
            draft.cleaned_up = True

    async def flush(self) -> None:
        await wait(self.committer.flush_checkpoints())

    async def drop(self, records: Iterable[pb.StoredCheckpoint]) -> None:
        """Remove checkpoints, and the blobs that only they refer to."""
        await wait(self.committer.flush())
        names = [pb.StoredCheckpoint(namespace=record.namespace, id=record.id) for record in records]
        await self.bridge.call(self._drop(pb.DropCheckpointsRequest(lease=self.committer.lease, checkpoints=names)))
        # The old cache would take the blobs that are now gone for stored ones.
        emptied = SessionCache()
        emptied.values.unsent, emptied.traced = self.cache.values.unsent, self.cache.traced
        emptied.values.unsent.clear()
        self.cache = emptied

    def _loss(self, blobs: int) -> Exception:
        """Only the lease's holder can drop a checkpoint, so a blob that is missing here has been lost."""
        return DataLost(f"Redis has lost {blobs} parts of session {self.session.session_id!r}")

    async def _drop(self, request: pb.DropCheckpointsRequest) -> None:
        await self._peers.checkpoints.DropCheckpoints(request)
