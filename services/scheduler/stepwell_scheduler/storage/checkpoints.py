"""One session's checkpoints: from cache where possible, else from state, and through a committer for a writer."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from stepwell._wire import blobs
from stepwell.errors import CheckpointNotFound, DataLost
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell_scheduler.concurrency.bridge import Bridge, wait
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.committer import Committer
from stepwell_scheduler.storage.ids import observe_id
from stepwell_scheduler.storage.session_cache import SessionCache

_PAGE_SIZE = 200


class CheckpointReader:
    def __init__(self, session: pb.SessionRef, peers: Peers, bridge: Bridge, cache: SessionCache | None = None) -> None:
        self.session = session
        self.cache = cache or SessionCache()
        self.committer: Committer | None = None
        self._peers = peers
        self.bridge = bridge

    async def get(self, namespace: str, id: str | None = None, *, read_ahead: int = 1) -> pb.StoredCheckpoint | None:
        """The checkpoint with this id, or the namespace's latest."""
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
        """Newest first within each namespace."""
        await self.flush()
        request = pb.ListCheckpointsRequest(session=self.session, namespace=namespace, from_id=from_id, page_size=20)
        while True:
            page = await self.bridge.call(self._list(request))
            for record in page.checkpoints:
                yield record
            if not page.next_page_token:
                return
            request.page_token, request.page_size = page.next_page_token, _PAGE_SIZE

    async def ancestors(self, record: pb.StoredCheckpoint) -> AsyncIterator[pb.StoredCheckpoint]:
        while record.parent_id and (
            parent := await self.get(record.namespace, record.parent_id, read_ahead=_PAGE_SIZE)
        ):
            yield (record := parent)

    async def decode(self, refs: Sequence[bytes]) -> list[Any]:
        values = self.cache.values
        try:
            return [values.decode(ref) for ref in refs]
        except KeyError:
            if missing := await self.load(refs):
                # Only the lease's holder can drop a checkpoint.
                if self.committer is not None:
                    raise DataLost(
                        f"Redis has lost {len(missing)} parts of session {self.session.session_id!r}"
                    ) from None
                raise CheckpointNotFound(
                    "the checkpoint was dropped while it was being read, or Redis has lost it"
                ) from None
        return [values.decode(ref) for ref in refs]

    async def load(self, refs: Iterable[bytes]) -> set[bytes]:
        """Bring all that the refs lead to into cache, and return the refs that are not stored."""
        return await blobs.gather(refs, self.cache.values.nodes, lambda some: self.bridge.call(self._read(some)))

    def stage(self, part: pb.StoredCheckpoint, *, obeyed: bool = False) -> None:
        """Add a checkpoint, or writes to one, to the next commit. `obeyed` says that they are a command's."""
        committer, cache = self._writer(), self.cache
        with committer as draft:
            if committer.closed:
                return
            if obeyed:
                draft.obeyed = True
            last = draft.checkpoints[-1] if draft.checkpoints else None
            if last is not None and last.id == part.id and last.namespace == part.namespace:
                last.MergeFrom(part)
            else:
                draft.checkpoints.append(part)
            if (known := cache.records.setdefault((part.namespace, part.id), part)) is not part:
                known.MergeFrom(part)
            if part.header:
                cache.latest[part.namespace] = max(part.id, cache.latest.get(part.namespace, ""))

    async def flush(self) -> None:
        if self.committer is not None:
            await wait(self.committer.flush_checkpoints())

    async def drop(self, records: Iterable[pb.StoredCheckpoint]) -> None:
        """Remove checkpoints, and the blobs that only they refer to."""
        committer = self._writer()
        await wait(committer.flush())
        names = [pb.StoredCheckpoint(namespace=record.namespace, id=record.id) for record in records]
        await self.bridge.call(self._drop(pb.DropCheckpointsRequest(lease=committer.lease, checkpoints=names)))
        # The cache would take the blobs that are now gone for stored ones.
        forgetful = SessionCache()
        forgetful.values.unsent, forgetful.traced = self.cache.values.unsent, self.cache.traced
        forgetful.values.unsent.clear()
        self.cache = forgetful

    def _writer(self) -> Committer:
        if self.committer is None:
            raise RuntimeError(f"session {self.session.session_id!r} is open for reading only")
        return self.committer

    async def _list(self, request: pb.ListCheckpointsRequest) -> pb.ListCheckpointsResponse:
        page = await self._peers.checkpoints.ListCheckpoints(request)
        observe_id(max((record.id for record in page.checkpoints), default=""))
        return page

    async def _drop(self, request: pb.DropCheckpointsRequest) -> None:
        await self._peers.checkpoints.DropCheckpoints(request)

    async def _read(self, refs: list[bytes]) -> Mapping[bytes, bytes]:
        response = await self._peers.checkpoints.ReadBlobs(pb.ReadBlobsRequest(session=self.session, refs=refs))
        found = {blob.ref: blob.node for blob in response.blobs}
        for ref, node in found.items():
            self.cache.values.learn(ref, node)
        return found
