"""Checks a put of the long-term store, and turns it into a write for the state service."""

from typing import Any

import orjson
from langgraph.store.base import PutOp

from stepwell._config.store import MAX_FIELD_LENGTH, MAX_FIELDS, MAX_TTL_MINUTES
from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell.v1.store_pb2 import ItemWrite, StoredItem
from stepwell_scheduler import plain


def as_write(op: PutOp) -> tuple[ItemWrite, dict[str, Any]]:
    """Give a write that has no vectors yet, and its value as a read will give it back."""
    write = ItemWrite(namespace=op.namespace, key=op.key)
    if op.value is None:
        return write, {}
    field = f"the store value for {op.key!r:.80}"
    try:
        write.value_json = plain.to_exact_json(dict(op.value)).decode()
    except (TypeError, ValueError) as error:
        raise InvalidArgument(
            f"{field} must be a dict of values that JSON can hold: {error.__cause__ or error}"
        ) from None
    write.fields_json, write.ttl_us = _fields_json(op.index), to_ttl_us(op.ttl)
    return write, user_json.parse(field, write.value_json)


def own_fields(item: ItemWrite | StoredItem) -> list[str] | None:
    """Give the paths that an item's put has named for embedding, or None if it left that to the settings."""
    return orjson.loads(item.fields_json) if item.fields_json else None


def to_ttl_us(minutes: object) -> int:
    if minutes is None:
        return 0
    if isinstance(minutes, bool) or not (isinstance(minutes, int | float) and 0 < minutes <= MAX_TTL_MINUTES):
        raise InvalidArgument(f"ttl is {minutes!r:.80}; give a number of minutes above 0, and up to 100 years")
    return max(round(minutes * 60e6), 1)


def _fields_json(index: object) -> str:
    if index is None:
        return ""
    paths = [] if index is False else index
    if not (
        isinstance(paths, list | tuple)
        and len(paths) <= MAX_FIELDS
        and all(isinstance(path, str) and 0 < len(path) <= MAX_FIELD_LENGTH for path in paths)
    ):
        raise InvalidArgument(
            f"index is {index!r:.80}; give false, or a list of at most {MAX_FIELDS} paths of 1 to "
            f"{MAX_FIELD_LENGTH} characters"
        )
    return orjson.dumps(paths).decode()
