"""Works out which of a session's checkpoints its latest states need, with no need for its graph, and drops the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.history import read_all
from stepwell_scheduler.storage.records import ROOT, outlives_its_task, read_header

_Records = dict[str, StoredCheckpoint]
"""One namespace's checkpoints by id, newest first."""


async def prune(checkpoints: CheckpointWriter, keep: int, spared_run_ids: Collection[str] = ()) -> int:
    """Keep the root graph's last checkpoints and all that they need, and say how many others there were.

    The spared runs keep all their checkpoints, and the last ones are counted without them, since an undo leaves those.
    """
    namespaces = await read_all(checkpoints)

    def newest(records: _Records) -> list[str]:
        spared = [id for id, record in records.items() if record.run_id in spared_run_ids]
        return spared + [id for id, record in records.items() if record.run_id not in spared_run_ids][:keep]

    roots = _with_delta_ancestors(heads := newest(namespaces[ROOT]), namespaces[ROOT])
    horizon, oldest = min(heads, default=""), min(roots, default="")
    dropped: list[StoredCheckpoint] = []
    for namespace, records in namespaces.items():
        if namespace == ROOT:
            needed = roots
        elif outlives_its_task(namespace):
            # Going back to a root checkpoint takes a subgraph's memory back as far.
            since = next((id for id in records if id <= oldest), "")
            needed = _with_delta_ancestors([id for id in records if id >= since], records)
        else:
            needed = _with_delta_ancestors([id for id in newest(records) if id > horizon], records)
        dropped += [record for id, record in records.items() if id not in needed]
    await checkpoints.drop(dropped)
    return len(dropped)


async def is_whole(checkpoints: CheckpointReader, record: StoredCheckpoint) -> bool:
    """Say whether a checkpoint's state can be rebuilt. One that a pruning kept only for its writes may lack a start."""
    unseeded, earlier = _unseeded(record), checkpoints.ancestors(record)
    while unseeded and record.parent_id:
        if (parent := await anext(earlier, None)) is None:
            return False
        record, unseeded = parent, unseeded - read_header(parent).refs.keys()
    return True


def _with_delta_ancestors(heads: Iterable[str], records: _Records) -> set[str]:
    """A DeltaChannel's value is its last snapshot plus every write since."""
    sought: defaultdict[str, set[str]] = defaultdict(set)
    """For each checkpoint that stays, the channels whose snapshots have been looked for from there back."""
    for id in heads:
        unseeded = _unseeded(records[id])
        while id in records:
            unseeded -= sought[id]
            sought[id] |= unseeded
            if not (unseeded := unseeded - read_header(records[id]).refs.keys()):
                break
            id = records[id].parent_id
    return set(sought)


def _unseeded(record: StoredCheckpoint) -> set[str]:
    """Give the DeltaChannels that have been written to, and of which this checkpoint has no snapshot."""
    header = read_header(record)
    deltas = header.metadata.get("counters_since_delta_snapshot", {}).keys() & header.checkpoint["channel_versions"]
    return set(deltas - header.refs.keys())
