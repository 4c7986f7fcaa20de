"""Turns a thread of one of LangGraph's own savers into a session's checkpoints, in memory."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP

from stepwell._wire import blobs
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell.v1.importing_pb2 import SourceCheckpoint, SourceThread, SourceValue
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.upgrades import noting_classes
from stepwell_scheduler.storage.records import Header, write_header
from stepwell_scheduler.storage.session_cache import SessionCache
from stepwell_scheduler.storage.values import MAX_STATE_BYTES, SERDE, Snapshot, ValueTree

_LIST = "list"
_ENCODINGS = ("msgpack", "json", "bytes", "bytearray", "null")


class _Decoded(NamedTuple):
    """A source's value, as this scheduler reads it."""

    value: Any
    has_own_classes: bool
    """It names a class that is not LangGraph's or Python's."""


class _Values:
    """Adds a thread's values to a tree, each once.

    A value is decoded and encoded again, so that it shares its nodes with what later runs store. One that names a
    project's class keeps its bytes: if the class is missing here, or not allowed, decoding would turn it into a dict.
    """

    def __init__(self, values: Sequence[SourceValue], tree: ValueTree) -> None:
        self._values = values
        self._tree = tree
        self._sizes = [len(value.data) for value in values]
        self._decoded: dict[int, _Decoded] = {}
        self._refs: dict[int, bytes] = {}

    def size(self, place: int) -> int:
        return self._sizes[place] + sum(map(self._sizes.__getitem__, self._values[place].items))

    def ref(self, place: int) -> bytes:
        if place not in self._refs:
            self._refs[place] = self._encode(place)
        return self._refs[place]

    def _encode(self, place: int) -> bytes:
        source = self._values[place]
        if source.encoding == _LIST:
            items = [self._decode(item) for item in source.items]
            if any(item.has_own_classes for item in items):
                return blobs.put_list([self.ref(item) for item in source.items], self._tree.put)
            return self._tree.encode([item.value for item in items])
        value, has_own_classes = self._decode(place)
        if has_own_classes:
            return self._tree.put_serialised(source.encoding, source.data)
        return self._tree.encode(Snapshot(*value) if type(value) is compat.DeltaSnapshot else value)

    def _decode(self, place: int) -> _Decoded:
        if place not in self._decoded:
            source = self._values[place]
            if source.encoding not in _ENCODINGS:
                raise InvalidArgument(
                    f"a value has the encoding {source.encoding!r:.40}; Stepwell reads nothing pickled or encrypted"
                )
            with noting_classes() as classes:
                value = SERDE.loads_typed((source.encoding, source.data))
            self._decoded[place] = _Decoded(value, bool(classes))
        return self._decoded[place]


def convert(thread: SourceThread) -> SessionCache:
    """Give a cache that holds the whole thread, oldest checkpoint first. It may import the project's modules."""
    cache = SessionCache(whole=True)
    values = _Values(thread.values, cache.values)
    for source in sorted(thread.checkpoints, key=lambda one: one.id):
        cache.records[source.namespace, source.id] = _as_record(source, values)
        cache.latest[source.namespace] = source.id
    return cache


def _as_record(source: SourceCheckpoint, values: _Values) -> StoredCheckpoint:
    sizes = [sum(map(values.size, source.channels.values())), *(values.size(one.value) for one in source.writes)]
    if max(sizes) > MAX_STATE_BYTES:
        raise InputTooLarge(f"its state at checkpoint {source.id} is over the limit of {MAX_STATE_BYTES // 2**20} MiB")
    checkpoint, metadata = json.loads(source.checkpoint_json), json.loads(source.metadata_json)
    checkpoint["channel_versions"] = _as_numbers(checkpoint["channel_versions"])
    checkpoint["versions_seen"] = {node: _as_numbers(seen) for node, seen in checkpoint["versions_seen"].items()}
    record = StoredCheckpoint(namespace=source.namespace, id=source.id, parent_id=source.parent_id)
    refs = {name: values.ref(place) for name, place in sorted(source.channels.items())}
    write_header(record, Header(checkpoint, metadata, refs))
    counts: Counter[str] = Counter()
    for write in source.writes:
        record.writes.add(
            task_id=write.task_id,
            task_path=write.task_path,
            index=WRITES_IDX_MAP.get(write.channel, counts[write.task_id]),
            channel=write.channel,
            value=values.ref(write.value),
        )
        counts[write.task_id] += write.channel not in WRITES_IDX_MAP
    return record


def _as_numbers(versions: Mapping[str, str | int]) -> dict[str, int]:
    """LangGraph's savers write a version as a count, a dot and a random number. Stepwell's is the count alone."""
    return {channel: int(str(version).partition(".")[0]) for channel, version in versions.items()}
