"""Works out which of a session's checkpoints its latest states need, with no need for its graph, and drops the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.history import dropped_by_undo, read_all
from stepwell_scheduler.storage.records import ROOT, outlives_its_task, read_header, unseeded_channels

_Records = dict[str, StoredCheckpoint]
"""One namespace's checkpoints by id, newest first."""


async def prune(checkpoints: CheckpointWriter, keep: int, spared_run_ids: Collection[str] = ()) -> int:
    """Keep the root graph's last checkpoints and all that they need, and say how many others there were.

    All that an undo of the spared runs would drop is kept, and the last ones are counted among what it would leave.
    """
    namespaces = await read_all(checkpoints)
    everything = [record for records in namespaces.values() for record in records.values()]
    spared = {record.id for record in dropped_by_undo(everything, spared_run_ids)}

    def newest(records: _Records) -> list[str]:
        return [id for id in records if id in spared] + [id for id in records if id not in spared][:keep]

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


def _with_delta_ancestors(heads: Iterable[str], records: _Records) -> set[str]:
    """A DeltaChannel's value is its last snapshot plus every write since."""
    sought: defaultdict[str, set[str]] = defaultdict(set)
    """For each checkpoint that stays, the channels whose snapshots have been looked for from there back."""
    for id in heads:
        unseeded = unseeded_channels(records[id])
        while id in records:
            unseeded -= sought[id]
            sought[id] |= unseeded
            if not (unseeded := unseeded - read_header(records[id]).refs.keys()):
                break
            id = records[id].parent_id
    return set(sought)
