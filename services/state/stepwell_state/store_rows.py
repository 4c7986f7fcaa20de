"""How a store item becomes a row, and which rows hold a range of items.

A namespace is encoded as its labels, each ended by a NUL, and an item's path is its namespace, one more NUL, and its
key. Paths then sort as tuples do, and all that lies below a namespace is one range of them.

A row's `key` is a hash of its tenant and its path. PostgreSQL cannot index a long path, so the row's `head` is a hash
of the tenant and the path's start, and its `tail` is the rest.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, LargeBinary, Row, and_, bindparam, or_, tuple_

from stepwell._wire.ids import digest
from stepwell.errors import InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell_state.tables import STORE_ITEMS

END = b"\xff"
"""Sorts after any text, since UTF-8 never holds it."""
PAGE_BYTES = 2 * 2**20
_TENANT_BYTES, _HEAD_BYTES = 16, 1024
_ITEMS = STORE_ITEMS.c
_LOW, _HIGH = ([bindparam(f"{end}_{part}", type_=LargeBinary) for part in ("head", "tail")] for end in ("low", "high"))

NOW = bindparam("now", type_=BigInteger, callable_=lambda: now_us())
IS_LIVE = or_(_ITEMS.expires_us.is_(None), _ITEMS.expires_us > NOW)
IS_LIVE_IN_RANGE = and_(
    _ITEMS.head.between(_LOW[0], _HIGH[0]),
    tuple_(_ITEMS.head, _ITEMS.tail) > tuple_(*_LOW),
    tuple_(_ITEMS.head, _ITEMS.tail) < tuple_(*_HIGH),
    IS_LIVE,
)
"""A query with this condition takes the parameters that `range_of` gives."""


def now_us() -> int:
    return time.time_ns() // 1000


def place_of(tenant: str, path: bytes) -> dict[str, Any]:
    """Return the `key`, the `head` and the `tail` of an item's row."""
    whole = digest(tenant) + path
    return {
        "key": hashlib.blake2b(whole, digest_size=16).digest(),
        "head": whole[:_HEAD_BYTES],
        "tail": whole[_HEAD_BYTES:],
    }


def range_of(tenant: str, prefix: bytes, after: bytes = b"") -> dict[str, Any]:
    """Return the bounds of the paths that are below an encoded namespace, and come after a path."""
    ends = {"low": place_of(tenant, max(prefix, after)), "high": place_of(tenant, prefix + END)}
    return {f"{end}_{part}": place[part] for end, place in ends.items() for part in ("head", "tail")}


def encode_namespace(labels: Sequence[str]) -> bytes:
    if any(not label or "\0" in label for label in labels):
        raise InvalidArgument(f"the namespace {tuple(labels)!r:.200} has a label that is empty or holds a NUL")
    return "".join(label + "\0" for label in labels).encode()


def encode_path(labels: Sequence[str], key: str) -> bytes:
    return encode_namespace(labels) + b"\0" + key.encode()


def path_of(row: Row[*tuple[Any, ...]]) -> bytes:
    return bytes(row.head[_TENANT_BYTES:] + row.tail)


def item_of(row: Row[Any]) -> pb.StoredItem:
    namespace, _, key = path_of(row).decode().partition("\0\0")
    return pb.StoredItem(
        id=row.key,
        namespace=namespace.split("\0"),
        key=key,
        value_json=row.value,
        created_us=row.created_us,
        updated_us=row.updated_us,
        ttl_us=row.ttl_us,
        fields_json=row.fields,
    )
