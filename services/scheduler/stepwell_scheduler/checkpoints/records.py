"""The form of a stored checkpoint. Its header is a leaf payload of [checkpoint, metadata, channel names]."""

from typing import Any, NamedTuple

from langgraph._internal._constants import ERROR, INTERRUPT, RESUME

from stepwell._wire import blobs
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell_scheduler.checkpoints.values import pack, unpack

ROOT = ""
ATTRIBUTES = "__stepwell_attributes__"
"""The channel of a write that holds the session's attributes, as the graph changed them after a checkpoint."""
SUMMARIES = "__stepwell_summaries__"
"""The channel of a write that holds the session's summaries. Each root checkpoint repeats its parent's last."""
CONTROL_CHANNELS = frozenset({ERROR, INTERRUPT, RESUME})
"""A task that wrote only to these has not finished."""
_OWN_CHANNELS = (ATTRIBUTES, SUMMARIES)


class Header(NamedTuple):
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
    """In LangGraph's order. A repeated write changes nothing, but a task's error, interrupt or answers are replaced."""
    writes: dict[tuple[str, int], StoredWrite] = {}
    for write in record.writes:
        if write.channel not in _OWN_CHANNELS and (write.index < 0 or (write.task_id, write.index) not in writes):
            writes[write.task_id, write.index] = write
    return sorted(writes.values(), key=lambda write: (write.task_path, write.task_id, write.index))


def summaries_of(record: StoredCheckpoint | None) -> list[StoredWrite]:
    """The write that holds them, if there is one."""
    return [write for write in record.writes if write.channel == SUMMARIES][-1:] if record else []


def refs_of(record: StoredCheckpoint) -> list[bytes]:
    return [*blobs.split_refs(record.values + record.attributes), *(write.value for write in record.writes)]


def outlives_its_task(namespace: str) -> bool:
    """True of the root graph, and of a subgraph that keeps its own memory. Other namespaces hold a task's id."""
    return ":" not in namespace
