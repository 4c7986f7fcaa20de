"""A session's attributes, as its graph sees them."""

import json
import threading
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Self

from stepwell._wire import user_json
from stepwell._wire.ids import check_id
from stepwell.errors import InputTooLarge, InvalidArgument, PermissionDenied
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell.v1.session_pb2 import Attribute
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.records import ATTRIBUTES

CONFIG_KEY = "session_attributes"
MAX_ATTRIBUTES = 256
_MAX_VALUE_BYTES = 64 * 2**10
_Dict: Any = dict


class SessionAttributes(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A session's attributes, as a mapping that its graph can change.

    A change lands with the run's next commit. Values are JSON, and reading one gives a copy.

    It is also a dict of its values, so that a graph can log or store its `configurable`, as it can on its own.
    """

    def __init__(self, attributes: Mapping[str, Attribute], checkpoints: CheckpointWriter) -> None:
        self._checkpoints = checkpoints
        self.stored = dict(attributes)
        self._lock = threading.Lock()
        _Dict.update(self, self.items())

    def __getitem__(self, name: str) -> Any:
        return json.loads(self.stored[name].value_json)

    def __setitem__(self, name: str, value: Any) -> None:
        attribute = Attribute(value_json=json.dumps(value, ensure_ascii=False))
        check_attribute(name, attribute)
        check_count(len(self.stored.keys() | {name}))
        self._write(name, attribute)

    def __delitem__(self, name: str) -> None:
        if name not in self.stored:
            raise KeyError(name)
        self._write(name, Attribute())

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __ior__(self, changes: Any) -> Self:
        self.update(changes)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __copy__(self) -> "SessionAttributes":
        return self

    def __deepcopy__(self, memo: object) -> "SessionAttributes":
        """A copy of a run's config still belongs to the run."""
        return self

    def _write(self, name: str, attribute: Attribute) -> None:
        if name in self.stored and self.stored[name].pinned:
            raise InvalidArgument(f"the attribute {name!r} is pinned; only a client can change it")
        with self._lock:
            self._checkpoints.set_attributes({name: attribute})
            changed = self.stored | {name: attribute}
            self.stored = {key: one for key, one in changed.items() if one.HasField("value_json")}
            if name in self.stored:
                _Dict.__setitem__(self, name, self[name])
            else:
                _Dict.pop(self, name, None)
        # Undoing a run must find the changes that no checkpoint of it followed.
        self._checkpoints.annotate(ATTRIBUTES, _pairs(self.stored))


def check_attribute(name: str, attribute: Attribute) -> None:
    check_id("an attribute's name", name, required=True)
    if attribute.HasField("value_json"):
        user_json.parse(f"the attribute {name!r}", attribute.value_json, _MAX_VALUE_BYTES)


def check_changes(
    before: Mapping[str, Attribute], changes: Mapping[str, Attribute], *, may_pin: bool
) -> dict[str, Attribute]:
    """Check what a client asks to set and remove, and give it, with no byte-order mark in a value."""
    check_count(len(before.keys() - changes.keys()) + sum(one.HasField("value_json") for one in changes.values()))
    for name, attribute in changes.items():
        check_attribute(name, attribute)
        if not may_pin and (attribute.pinned or (name in before and before[name].pinned)):
            raise PermissionDenied(f"an end user can neither pin the attribute {name!r} nor change it once pinned")
        if attribute.value_json.startswith("\ufeff"):
            attribute.value_json = attribute.value_json[1:]
    return dict(changes)


def check_count(count: int) -> None:
    if count > MAX_ATTRIBUTES:
        raise InputTooLarge(f"a session has at most {MAX_ATTRIBUTES} attributes; remove some")


def encode(checkpoints: CheckpointReader, attributes: Mapping[str, Attribute]) -> bytes:
    """Give the ref that a checkpoint records."""
    return checkpoints.cache.values.encode(_pairs(attributes)) if attributes else b""


async def as_of(
    checkpoints: CheckpointReader, record: StoredCheckpoint, *, with_changes: bool = False
) -> dict[str, Attribute]:
    """Give the attributes at a checkpoint, or with what the graph changed before the next one."""
    ref = [record.attributes, *(one.value for one in record.writes if with_changes and one.channel == ATTRIBUTES)][-1]
    (pairs,) = await checkpoints.decode([ref]) if ref else [{}]
    return {name: Attribute(value_json=text, pinned=pinned) for name, (text, pinned) in pairs.items()}


def _pairs(attributes: Mapping[str, Attribute]) -> dict[str, tuple[str, bool]]:
    return {name: (one.value_json, one.pinned) for name, one in sorted(attributes.items())}
