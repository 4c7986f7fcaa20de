"""Carries a saver's values without building them, so that an import needs none of a project's classes and runs none
of its code."""

import hashlib
import json
from typing import Any, NamedTuple

import msgpack

from stepwell._wire.channels import MAX_MESSAGE_BYTES
from stepwell.errors import InputTooLarge
from stepwell.v1.importing_pb2 import SourceThread

# The rest of a message is left to the request around the thread.
MAX_THREAD_BYTES = MAX_MESSAGE_BYTES - 2**20
_SENDS = "__pregel_tasks"


class Serialised(NamedTuple):
    """A value in an encoding other than msgpack, as its saver stored it."""

    encoding: str
    data: bytes


class OpaqueSerializer:
    """A serializer for LangGraph's savers that reads msgpack's lists and maps, and leaves each object as its bytes."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] != "msgpack":
            return Serialised(data[0], bytes(data[1] or b""))
        # Lists are read as tuples, since one can be a map's key.
        return msgpack.unpackb(data[1], use_list=False, strict_map_key=False)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return obj if isinstance(obj, Serialised) else ("msgpack", msgpack.packb(obj))


class ValueTable:
    """Fills a thread's table of values. A message that a thousand checkpoints repeat is there once."""

    def __init__(self, thread: SourceThread) -> None:
        self._values = thread.values
        self._places: dict[bytes, int] = {}
        self._size = 0

    def place_of(self, value: Any) -> int:
        if type(value) not in (tuple, list):
            return self._add(*OpaqueSerializer().dumps_typed(value), [])
        return self._add("list", b"", [self._add("msgpack", msgpack.packb(item), []) for item in value])

    def _add(self, encoding: str, data: bytes, items: list[int]) -> int:
        digest = hashlib.blake2b(msgpack.packb([encoding, data, items]), digest_size=16).digest()
        if digest not in self._places:
            self._places[digest] = len(self._values)
            self._size += self._values.add(encoding=encoding, data=data, items=items).ByteSize()
            check_size(self._size)
        return self._places[digest]


def check_size(size: int) -> None:
    if size > MAX_THREAD_BYTES:
        raise InputTooLarge(f"its history is over the limit of {MAX_THREAD_BYTES // 2**20} MiB; prune it in its source")


def split_checkpoint(checkpoint: Any) -> tuple[str, dict[str, Any]]:
    """Give a checkpoint's JSON without its id and its values, and those values. SQLite's saver stores them as one."""
    if isinstance(checkpoint, Serialised):
        raise ValueError(
            f"it has the encoding {checkpoint.encoding!r:.40}; Stepwell reads nothing pickled or encrypted"
        )
    rest = {key: one for key, one in checkpoint.items() if key not in ("id", "channel_values", "pending_sends")}
    values = dict(checkpoint["channel_values"])
    # Before its fourth format, a checkpoint kept its Sends apart from its channels.
    if sends := checkpoint.get("pending_sends"):
        values[_SENDS] = sends
        rest["channel_versions"] = rest["channel_versions"] | {_SENDS: max(rest["channel_versions"].values())}
    return json.dumps(rest, sort_keys=True), values
