"""Measures what a session's checkpoints take."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stepwell._wire import blobs
from stepwell.v1.checkpoint_pb2 import ReadBlobsRequest, StoredCheckpoint
from stepwell.v1.session_pb2 import SessionStorage
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import read_header, refs_of, writes_of


async def measure(checkpoints: CheckpointReader, peers: Peers) -> SessionStorage:
    """Only each node's size and children are kept, so a large session is never in memory as a whole."""
    records = [record async for record in checkpoints.scan()]
    sizes: dict[bytes, int] = {}
    nodes: dict[bytes, bytes] = {}

    async def read(refs: list[bytes]) -> Mapping[bytes, bytes]:
        found = (await peers.checkpoints.ReadBlobs(ReadBlobsRequest(session=checkpoints.session, refs=refs))).blobs
        sizes.update((blob.ref, len(blob.ref) + len(blob.node)) for blob in found)
        return {blob.ref: blobs.make_node(b"", blobs.children_of(blob.node)) for blob in found}

    await blobs.gather((ref for record in records for ref in refs_of(record)), nodes, read)
    return await asyncio.to_thread(_share_out, records, nodes, sizes)


def _share_out(
    records: Sequence[StoredCheckpoint], nodes: Mapping[bytes, bytes], sizes: dict[bytes, int]
) -> SessionStorage:
    """Each node is counted for the first that leads to it: a channel, in the order of names, or else a write."""

    def take(roots: Iterable[bytes]) -> int:
        return sum(sizes.pop(ref, 0) for ref in blobs.reachable(roots, nodes))

    storage, values = SessionStorage(), defaultdict[str, set[bytes]](set)
    for record in records:
        for channel, ref in read_header(record).refs.items():
            values[channel].add(ref)
    for channel, refs in sorted(values.items()):
        storage.channels[channel].count, storage.channels[channel].size_bytes = len(refs), take(refs)
    writes = [write for record in records for write in writes_of(record)]
    listed = sum(write.ByteSize() for write in writes)
    storage.writes.count, storage.writes.size_bytes = len(writes), listed + take(write.value for write in writes)
    storage.checkpoints.count = len(records)
    storage.checkpoints.size_bytes = sum(record.ByteSize() for record in records) - listed + sum(sizes.values())
    storage.total_bytes = sum(
        part.size_bytes for part in (storage.checkpoints, storage.writes, *storage.channels.values())
    )
    return storage
