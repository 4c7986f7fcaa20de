"""Drops checkpoints, and collects the blobs that are then out of reach.

The marking is done here, a page at a time, so that a long session does not hold up Redis. It is safe without a lock
because only the lease's holder can write, and no blob is dropped if that holder has committed since the marking began.
"""

from collections.abc import Sequence

from stepwell._redis.database import as_dict
from stepwell._wire import blobs
from stepwell.v1.checkpoint_pb2 import DropCheckpointsRequest, Lease, StoredCheckpoint
from stepwell_state import records
from stepwell_state.partitions import PartitionRouter

_PAGE = 500
_TRIES = 3
"""How many times the marking is tried. A holder that keeps committing keeps its garbage until the next pruning."""


async def drop_checkpoints(partitions: PartitionRouter, request: DropCheckpointsRequest) -> None:
    lease = request.lease
    paths = [records.checkpoint_path(checkpoint.namespace, checkpoint.id) for checkpoint in request.checkpoints]
    # All at once, so that no reader sees a history with holes in it.
    number = await partitions.on_lease("drop_checkpoints", lease, paths=paths, refs=[])
    for _ in range(_TRIES):
        marked_at = number
        garbage = await _find_garbage(partitions, lease, request.keep_refs)
        for start in range(0, len(garbage), _PAGE):
            refs = garbage[start : start + _PAGE]
            number = await partitions.on_lease("drop_checkpoints", lease, paths=[], refs=refs, number=marked_at)
        if number == marked_at:
            return


async def _find_garbage(partitions: PartitionRouter, lease: Lease, keep: Sequence[bytes]) -> list[bytes]:
    roots = set(keep)
    for parts in (await _scan(partitions, "scan_checkpoints", lease)).values():
        checkpoint = StoredCheckpoint.FromString(parts)
        roots.update(blobs.split_refs(checkpoint.values), [checkpoint.attributes])
        roots.update(write.value for write in checkpoint.writes)
    nodes = await _scan(partitions, "scan_blobs", lease)
    return list(nodes.keys() - blobs.reachable(roots, nodes))


async def _scan(partitions: PartitionRouter, script: str, lease: Lease) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    cursor = b"0"
    while True:
        cursor, page = await partitions.on_session(script, lease, cursor=cursor, count=_PAGE)
        found |= as_dict(page)
        if cursor == b"0":
            return found
