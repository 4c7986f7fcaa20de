"""The long-term store: each tenant's items, kept in the order of their paths.

A namespace is encoded as its labels, each ended by a NUL, and an item's path is its namespace, one more NUL, and its
key. Paths then sort as tuples do, and all that lies below a namespace is one range of them.

A row's `key` is a hash of its tenant and its path. PostgreSQL cannot index a long path, so the row's `head` is a hash
of the tenant and the path's start, and its `tail` is the rest.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, LargeBinary, Row, Select, delete, func, literal, select, tuple_

from stepwell._auth.principal import Principal
from stepwell._sql.columns import put_rows
from stepwell._sql.database import SqlDatabase
from stepwell._wire import user_json
from stepwell._wire.ids import digest
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell_state.tables import STORE_ITEMS

_MAX_PATH_BYTES = 4096
_TENANT_BYTES, _HEAD_BYTES = 16, 1024
_PAGE_SIZE = 500
_PAGE_BYTES = 2 * 2**20
_NAMESPACE_QUERIES = 16
_END = b"\xff"
"""Sorts after any text, since UTF-8 never holds it."""
_ITEMS = STORE_ITEMS.c


class StoreServicer:
    """Serves StoreService, which backs LangGraph's long-term store."""

    def __init__(self, sql: SqlDatabase) -> None:
        self._sql = sql

    async def ReadItem(self, request: pb.ReadItemRequest, caller: Principal) -> pb.ReadItemResponse:
        key = place_of(request.tenant, _path(_encode_namespace(request.namespace), request.key))["key"]
        rows = await self._sql.fetch(select(STORE_ITEMS).where(_ITEMS.key == key))
        return pb.ReadItemResponse(item=_item(rows[0]) if rows else None)

    async def WriteItems(self, request: pb.WriteItemsRequest, caller: Principal) -> pb.WriteItemsResponse:
        times = dict.fromkeys(("created_us", "updated_us"), time.time_ns() // 1000)
        last = {row["key"]: row | times for row in (_checked(request.tenant, write) for write in request.writes)}
        # Two transactions that lock rows in one order cannot deadlock.
        rows = [last[key] for key in sorted(last)]

        def write(connection: Connection) -> None:
            put_rows(connection, STORE_ITEMS, [row for row in rows if "value" in row], keep=["created_us"])
            if deleted := [row["key"] for row in rows if "value" not in row]:
                connection.execute(delete(STORE_ITEMS).where(_ITEMS.key.in_(deleted)))

        await self._sql.write(write)
        return pb.WriteItemsResponse()

    async def ListItems(self, request: pb.ListItemsRequest, caller: Principal) -> pb.ListItemsResponse:
        prefix, count = _encode_namespace(request.prefix), min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)
        places = _between(request.tenant, max(prefix, request.page_token), prefix + _END)
        sizes = places.add_columns(_ITEMS.key, func.length(_ITEMS.value).label("size"))

        def read(connection: Connection) -> pb.ListItemsResponse:
            found = connection.execute(sizes.offset(min(request.skip, 2**62)).limit(count + 1)).all()
            page, size = list[Row[Any]](), 0
            while len(page) < min(len(found), count) and size < _PAGE_BYTES:
                page.append(row := found[len(page)])
                size += row.size
            whole = select(STORE_ITEMS).where(_ITEMS.key.in_([row.key for row in page]))
            return pb.ListItemsResponse(
                items=map(_item, sorted(connection.execute(whole), key=_path_of)),
                next_page_token=_path_of(page[-1]) if len(page) < len(found) else b"",
            )

        return await self._sql.read(read)

    async def ListNamespaces(self, request: pb.ListNamespacesRequest, caller: Principal) -> pb.ListNamespacesResponse:
        prefix = start = _encode_namespace(request.prefix)
        if request.HasField("after"):
            start = _encode_namespace(request.after.labels) + (_END if request.skip_children else b"\0" + _END)

        def read(connection: Connection) -> pb.ListNamespacesResponse:
            found: list[bytes] = []
            for _ in range(_NAMESPACE_QUERIES):
                # Each query skips the rest of the items of the last namespace, however many they are.
                after = found[-1] + b"\0\0" + _END if found else start
                rows = connection.execute(_between(request.tenant, after, prefix + _END).limit(_PAGE_SIZE)).all()
                found += dict.fromkeys(_path_of(row).partition(b"\0\0")[0] for row in rows)
                if len(rows) < _PAGE_SIZE or len(found) >= _PAGE_SIZE:
                    break
            namespaces = [pb.StoreNamespace(labels=encoded.decode().split("\0")) for encoded in found]
            return pb.ListNamespacesResponse(namespaces=namespaces, more=len(rows) == _PAGE_SIZE)

        return await self._sql.read(read)


def place_of(tenant: str, path: bytes) -> dict[str, Any]:
    """Return the `key`, the `head` and the `tail` of an item's row."""
    whole = digest(tenant) + path
    return {
        "key": hashlib.blake2b(whole, digest_size=16).digest(),
        "head": whole[:_HEAD_BYTES],
        "tail": whole[_HEAD_BYTES:],
    }


def _between(tenant: str, after: bytes, before: bytes) -> Select[Any]:
    low, high, path = place_of(tenant, after), place_of(tenant, before), tuple_(_ITEMS.head, _ITEMS.tail)
    bounds = [tuple_(literal(one["head"], LargeBinary), literal(one["tail"], LargeBinary)) for one in (low, high)]
    within = _ITEMS.head.between(low["head"], high["head"]), path > bounds[0], path < bounds[1]
    return select(_ITEMS.head, _ITEMS.tail).where(*within).order_by(_ITEMS.head, _ITEMS.tail)


def _path_of(row: Row[Any]) -> bytes:
    return bytes(row.head[_TENANT_BYTES:] + row.tail)


def _encode_namespace(labels: Sequence[str]) -> bytes:
    if any(not label or "\0" in label for label in labels):
        raise InvalidArgument(f"the namespace {tuple(labels)!r:.200} has a label that is empty or holds a NUL")
    return "".join(label + "\0" for label in labels).encode()


def _path(namespace: bytes, key: str) -> bytes:
    return namespace + b"\0" + key.encode()


def _checked(tenant: str, write: pb.ItemWrite) -> dict[str, Any]:
    namespace = _encode_namespace(write.namespace)
    path = _path(namespace, write.key)
    if not write.HasField("value_json"):
        return place_of(tenant, path)
    if not namespace:
        raise InvalidArgument("a store item's namespace needs at least one label")
    if len(path) > _MAX_PATH_BYTES:
        raise InputTooLarge(f"a store item's namespace and key are over the limit of {_MAX_PATH_BYTES:,} bytes")
    return place_of(tenant, path) | {"value": user_json.check_size("a store value", write.value_json)}


def _item(row: Row[Any]) -> pb.StoredItem:
    namespace, _, key = _path_of(row).decode().partition("\0\0")
    return pb.StoredItem(
        namespace=namespace.split("\0"),
        key=key,
        value_json=row.value,
        created_us=row.created_us,
        updated_us=row.updated_us,
    )
