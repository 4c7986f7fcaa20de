"""Undoing, rolling back and copying a session's checkpoints, with no need for its graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from stepwell._wire import blobs
from stepwell.errors import CheckpointNotFound
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.ids import new_id
from stepwell_scheduler.storage.records import (
    ORIGIN_KEY,
    ROOT,
    inherited_from,
    outlives_its_task,
    read_header,
    refs_of,
    write_header,
)

Namespaces = dict[str, dict[str, StoredCheckpoint]]
"""Each namespace's checkpoints by id, newest first."""

_RECORDS_A_COMMIT = 100


async def read_all(checkpoints: CheckpointReader) -> Namespaces:
    namespaces: Namespaces = defaultdict(dict)
    async for record in checkpoints.scan():
        namespaces[record.namespace][record.id] = record
    return namespaces


def dropped_by_undo(records: Collection[StoredCheckpoint], run_ids: Collection[str]) -> list[StoredCheckpoint]:
    """An edit that was made during a run's pause rests on the run's checkpoints, and goes with them."""
    first = min((one.id for one in records if one.run_id in run_ids), default="")
    return [one for one in records if one.run_id in run_ids or (first and not one.run_id and one.id > first)]


async def drop_runs(checkpoints: CheckpointWriter, run_ids: Collection[str]) -> None:
    if records := dropped_by_undo([record async for record in checkpoints.scan()], run_ids):
        await checkpoints.drop(records)


async def roll_back(
    checkpoints: CheckpointWriter, target: StoredCheckpoint, writes: Sequence[StoredWrite] = ()
) -> None:
    """Repeat a root checkpoint as the newest one, with `writes`. Subgraphs that keep a memory go back as far."""
    namespaces = await read_all(checkpoints)
    unborn: list[StoredCheckpoint] = []
    for namespace, records in namespaces.items():
        if outlives_its_task(namespace):
            if (then := _as_of(records, target.id)) is None:
                unborn += records.values()
            else:
                checkpoints.stage(_as_fork(then, str(new_id()), writes))
    await (checkpoints.drop(unborn) if unborn else checkpoints.flush())


async def fork(
    source: CheckpointReader, head: StoredCheckpoint, target: CheckpointWriter, writes: Sequence[StoredWrite] = ()
) -> None:
    """Copy the line of checkpoints that led to a root checkpoint, and add `writes` to that."""
    copies: list[StoredCheckpoint] = []
    for namespace, records in (await read_all(source)).items():
        if outlives_its_task(namespace) and (then := _as_of(records, head.id)):
            copies += [_as_fork(then, then.id, writes), *_ancestors(then, records)]
    await _copy(source, copies, target)


async def _copy(source: CheckpointReader, records: Iterable[StoredCheckpoint], target: CheckpointWriter) -> None:
    ordered = sorted(records, key=lambda record: record.id)
    roots = [ref for record in ordered for ref in refs_of(record)]
    if await source.load(roots):
        raise CheckpointNotFound("a checkpoint was dropped while it was being copied; try again")
    nodes, copied = source.cache.values.nodes, target.cache.values
    for count, record in enumerate(ordered, 1):
        wanted = refs_of(record)
        while wanted:
            if (ref := wanted.pop()) not in copied.nodes:
                copied.put(nodes[ref])
                wanted += blobs.children_of(nodes[ref])
        target.stage(record)
        if count % _RECORDS_A_COMMIT == 0:
            await target.flush()
    await target.flush()


def _as_of(records: dict[str, StoredCheckpoint], id: str) -> StoredCheckpoint | None:
    return next((record for record in records.values() if record.id <= id), None)


def _as_fork(record: StoredCheckpoint, id: str, root_writes: Sequence[StoredWrite]) -> StoredCheckpoint:
    """Give the same state with the same parent, from which a DeltaChannel is rebuilt, and none of what came after."""
    header = read_header(record)
    header.checkpoint["ts"] = datetime.now(UTC).isoformat()
    header.metadata["source"] = "fork"
    header.metadata.pop("run_id", None)
    header.metadata.pop(ORIGIN_KEY, None)
    if id != record.id:
        header.metadata[ORIGIN_KEY] = record.id
    copy = StoredCheckpoint(namespace=record.namespace, id=id, parent_id=record.parent_id, attributes=record.attributes)
    copy.writes.extend([*inherited_from(record), *(root_writes if record.namespace == ROOT else ())])
    write_header(copy, header)
    return copy


def _ancestors(record: StoredCheckpoint, records: dict[str, StoredCheckpoint]) -> Iterator[StoredCheckpoint]:
    while record.parent_id in records:
        yield (record := records[record.parent_id])
