"""The form of a stored checkpoint. Its header is a leaf payload of [checkpoint, metadata, channel names]."""

from typing import Any, NamedTuple

from stepwell._wire import blobs
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell_scheduler.storage.values import pack, unpack

ROOT = ""
"""The namespace of the root graph."""
ERROR, INTERRUPT, RESUME, RETURN = "__error__", "__interrupt__", "__resume__", "__return__"
"""The channels under which a task's error, its questions, their answers and a `@task`'s result are stored."""
ATTRIBUTES = "__stepwell_attributes__"
"""The channel of a write that holds the session's attributes, as the graph changed them after a checkpoint."""
SUMMARIES = "__stepwell_summaries__"
"""The channel of a write that holds the session's summaries. Each root checkpoint repeats its parent's last."""
FORGOTTEN = "__stepwell_forgotten__"
"""The channel of a write that lists the tool calls that the graph forgot by going back. It is repeated likewise."""
COPIED_WRITES = "__stepwell_copied_writes__"
"""The channel of a write that lists the write calls in the journal of a fork's source. It is repeated likewise."""
OUTPUT = "__stepwell_output__"
"""The channel of a write that holds a run's output, where a factory may give a reader another graph than it ran."""
IMPORTED = "__stepwell_imported__"
"""The channel of a write that holds an import's receipt."""
ORIGIN_KEY = "stepwell_origin"
"""In a rollback's metadata, this key holds the id of the checkpoint that it repeats."""
CONTROL_CHANNELS = frozenset({ERROR, INTERRUPT, RESUME})
"""A task that wrote only to these has not finished."""
_OWN_CHANNELS = (ATTRIBUTES, SUMMARIES, FORGOTTEN, COPIED_WRITES, OUTPUT, IMPORTED)


class Header(NamedTuple):
    """All that a checkpoint holds besides its values and its writes."""

    checkpoint: dict[str, Any]
    """Without its id and its values."""
    metadata: dict[str, Any]
    refs: dict[str, bytes]
    """Each channel's value."""


def read_header(record: StoredCheckpoint) -> Header:
    checkpoint, metadata, names = unpack(record.header)
    return Header(checkpoint, metadata, dict(zip(names, blobs.split_refs(record.values), strict=True)))


def write_header(record: StoredCheckpoint, header: Header) -> None:
    record.header = pack([header.checkpoint, header.metadata, list(header.refs)])
    record.values = b"".join(header.refs.values())


def writes_of(record: StoredCheckpoint) -> list[StoredWrite]:
    """Give a checkpoint's writes in LangGraph's order.

    A repeated write changes nothing, unless it is an error, an interrupt, answers, or the result of a `@task` that a
    retry has run again.
    """
    writes: dict[tuple[str, int], StoredWrite] = {}
    for write in record.writes:
        replaces = write.index < 0 or write.channel == RETURN
        if write.channel not in _OWN_CHANNELS and (replaces or (write.task_id, write.index) not in writes):
            writes[write.task_id, write.index] = write
    return sorted(writes.values(), key=lambda write: (write.task_path, write.task_id, write.index))


def last_write(record: StoredCheckpoint | None, channel: str) -> list[StoredWrite]:
    """Give the last write to one of Stepwell's own channels, if there is one."""
    return [write for write in record.writes if write.channel == channel][-1:] if record else []


def inherited_from(record: StoredCheckpoint | None) -> list[StoredWrite]:
    """Give the writes that a checkpoint's child repeats."""
    return [write for channel in (SUMMARIES, FORGOTTEN, COPIED_WRITES) for write in last_write(record, channel)]


def refs_of(record: StoredCheckpoint) -> list[bytes]:
    return [*blobs.split_refs(record.values + record.attributes), *(write.value for write in record.writes)]


def unseeded_channels(record: StoredCheckpoint) -> set[str]:
    """Give the DeltaChannels that have been written to, and of which this checkpoint has no snapshot."""
    header = read_header(record)
    deltas = header.metadata.get("counters_since_delta_snapshot", {}).keys() & header.checkpoint["channel_versions"]
    return set(deltas - header.refs.keys())


def outlives_its_task(namespace: str) -> bool:
    """This is true of the root graph, and of a subgraph with its own memory. Other namespaces hold a task's id."""
    return ":" not in namespace
