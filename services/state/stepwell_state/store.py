"""The long-term store: each tenant's items, with their vectors and their times to live."""

import contextlib
from collections.abc import Sequence
from typing import Any

import structlog
from sqlalchemy import BindParameter, Connection, Row, bindparam, delete, func, select, update

from stepwell._auth.principal import Principal
from stepwell._concurrency.tasks import Tasks
from stepwell._sql.columns import put_rows
from stepwell._sql.database import SqlDatabase
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument, Unavailable
from stepwell.v1 import store_pb2 as pb
from stepwell_state.store_ranking import ItemRanker
from stepwell_state.store_rows import (
    END,
    IS_LIVE,
    IS_LIVE_IN_RANGE,
    NOW,
    PAGE_BYTES,
    encode_namespace,
    encode_path,
    item_of,
    now_us,
    path_of,
    place_of,
    range_of,
)
from stepwell_state.store_vectors import VectorTable, delete_vectors
from stepwell_state.tables import STORE_ITEMS

log = structlog.get_logger()

SWEEP_MINUTES = 5
_MAX_PATH_BYTES = 4096
_PAGE_SIZE = 500
_NAMESPACE_QUERIES = 16
_ITEMS = STORE_ITEMS.c
_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_PLACES = select(_ITEMS.head, _ITEMS.tail).where(IS_LIVE_IN_RANGE).order_by(_ITEMS.head, _ITEMS.tail)
_SIZES = _PLACES.add_columns(_ITEMS.key, func.length(_ITEMS.value).label("size"))
_READ = select(STORE_ITEMS).where(_ITEMS.key.in_(_KEYS), IS_LIVE)
_DELETE = delete(STORE_ITEMS).where(_ITEMS.key.in_(_KEYS))
_UPDATE = update(STORE_ITEMS).where(_ITEMS.key == bindparam("id"), IS_LIVE)


class StoreServicer:
    """Serves StoreService, which backs LangGraph's long-term store.

    A transaction changes an item's row before its vectors, so the row's lock guards both. It takes rows in the order
    of their keys, so that two cannot deadlock.
    """

    def __init__(self, sql: SqlDatabase, tasks: Tasks) -> None:
        self._tasks = tasks
        self._checked_indexes: set[int] = set()
        self._sql = sql
        self.vectors = VectorTable(sql)
        self._ranker = ItemRanker()

    async def ReadItem(self, request: pb.ReadItemRequest, caller: Principal) -> pb.ReadItemResponse:
        key = place_of(request.tenant, encode_path(request.namespace, request.key))["key"]
        row = await self._sql.read(lambda connection: connection.execute(_READ, {"keys": [key]}).first())
        return pb.ReadItemResponse(item=item_of(row) if row else None)

    async def WriteItems(self, request: pb.WriteItemsRequest, caller: Principal) -> pb.WriteItemsResponse:
        now, index = now_us(), request.index if request.HasField("index") else None
        rows = [_checked(request.tenant, write, now) for write in request.writes]
        last = {row["key"]: row for row in rows}
        vectors = {row["key"]: write.vectors for row, write in zip(rows, request.writes, strict=True)}
        puts: list[dict[str, Any]] = [
            last[key] | {"indexed": index.id if index else None} for key in sorted(last) if "value" in last[key]
        ]
        column = await self.vectors.prepare(index) if index else None

        def write(connection: Connection) -> None:
            if puts:
                # What replaces an expired item is new, and does not keep its time of creation.
                connection.execute(_DELETE.where(_ITEMS.expires_us <= NOW), {"keys": [row["key"] for row in puts]})
                put_rows(connection, STORE_ITEMS, puts, keep=["created_us"])
            if deleted := [key for key, row in last.items() if "value" not in row]:
                connection.execute(_DELETE, {"keys": deleted})
            delete_vectors(connection, list(last))
            if column:
                column.insert(connection, {row["key"]: vectors[row["key"]] for row in puts})

        await self._sql.write(write)
        return pb.WriteItemsResponse()

    async def ListItems(self, request: pb.ListItemsRequest, caller: Principal) -> pb.ListItemsResponse:
        within = range_of(request.tenant, encode_namespace(request.prefix), request.page_token)
        count, sizes = min(request.page_size or _PAGE_SIZE, _PAGE_SIZE), _SIZES
        if request.HasField("not_indexed_by"):
            sizes = sizes.where(_ITEMS.indexed.is_distinct_from(request.not_indexed_by))

        def read(connection: Connection) -> pb.ListItemsResponse:
            found = connection.execute(sizes.offset(min(request.skip, 2**62)).limit(count + 1), within).all()
            page = _first_page(found[:count])
            counting = sizes.order_by(None).with_only_columns(func.count())
            return pb.ListItemsResponse(
                items=map(item_of, sorted(connection.execute(_READ, {"keys": [one.key for one in page]}), key=path_of)),
                next_page_token=path_of(page[-1]) if len(page) < len(found) else b"",
                total=connection.execute(counting, within).scalar_one() if request.with_total else 0,
            )

        return await self._sql.read(read)

    async def ListNamespaces(self, request: pb.ListNamespacesRequest, caller: Principal) -> pb.ListNamespacesResponse:
        prefix = start = encode_namespace(request.prefix)
        if request.HasField("after"):
            start = encode_namespace(request.after.labels) + (END if request.skip_children else b"\0" + END)

        def read(connection: Connection) -> pb.ListNamespacesResponse:
            found: list[bytes] = []
            for _ in range(_NAMESPACE_QUERIES):
                # Each query skips the rest of the items of the last namespace, however many they are.
                after = found[-1] + b"\0\0" + END if found else start
                rows = connection.execute(_PLACES.limit(_PAGE_SIZE), range_of(request.tenant, prefix, after)).all()
                found += dict.fromkeys(path_of(row).partition(b"\0\0")[0] for row in rows)
                if len(rows) < _PAGE_SIZE or len(found) >= _PAGE_SIZE:
                    break
            namespaces = [pb.StoreNamespace(labels=encoded.decode().split("\0")) for encoded in found]
            return pb.ListNamespacesResponse(namespaces=namespaces, more=len(rows) == _PAGE_SIZE)

        return await self._sql.read(read)

    async def RankItems(self, request: pb.RankItemsRequest, caller: Principal) -> pb.RankItemsResponse:
        column = await self.vectors.prepare(request.index)
        if request.index.id not in self._checked_indexes:
            self._checked_indexes.add(request.index.id)
            self._tasks.spawn(self._warn_of_unindexed(request.index.id))
        return await self._sql.read(lambda connection: self._ranker.rank(connection, column, request))

    async def FetchItems(self, request: pb.FetchItemsRequest, caller: Principal) -> pb.FetchItemsResponse:
        ids = request.ids[:_PAGE_SIZE]

        def read(connection: Connection) -> pb.FetchItemsResponse:
            sizes = _SIZES.where(_ITEMS.key.in_(ids)).order_by(None)
            found = sorted(connection.execute(sizes, range_of(request.tenant, b"")), key=lambda row: ids.index(row.key))
            page = _first_page(found)
            return pb.FetchItemsResponse(
                items=map(item_of, connection.execute(_READ, {"keys": [row.key for row in page]})),
                covered=ids.index(found[len(page)].key) if len(page) < len(found) else len(ids),
            )

        return await self._sql.read(read)

    async def RefreshItems(self, request: pb.RefreshItemsRequest, caller: Principal) -> pb.RefreshItemsResponse:
        if rows := [{"id": id} for id in sorted(request.ids)]:
            until = request.until_us or _ITEMS.ttl_us + now_us()
            refresh = _UPDATE.where(_ITEMS.expires_us < until).values(expires_us=until)
            await self._sql.write(lambda connection: connection.execute(refresh, rows))
        return pb.RefreshItemsResponse()

    async def WriteVectors(self, request: pb.WriteVectorsRequest, caller: Principal) -> pb.WriteVectorsResponse:
        column = await self.vectors.prepare(request.index)
        mark = _UPDATE.where(_ITEMS.updated_us == bindparam("read_us")).values(indexed=request.index.id)

        def write(connection: Connection) -> int:
            unchanged = {
                item.id: item.vectors
                for item in sorted(request.items, key=lambda item: item.id)
                if connection.execute(mark, {"id": item.id, "read_us": item.updated_us}).rowcount
            }
            delete_vectors(connection, list(unchanged))
            column.insert(connection, unchanged)
            return len(unchanged)

        return pb.WriteVectorsResponse(written=await self._sql.write(write))

    async def SweepItems(self, request: pb.SweepItemsRequest, caller: Principal) -> pb.SweepItemsResponse:
        await self.sweep()
        return pb.SweepItemsResponse()

    async def sweep(self) -> None:
        """Delete the items that have expired, with their vectors."""
        due = select(_ITEMS.key).where(_ITEMS.expires_us <= now_us()).limit(_PAGE_SIZE)

        def write(connection: Connection) -> None:
            locking = due.where(_ITEMS.key.in_(found)).order_by(_ITEMS.key).with_for_update()
            keys = connection.scalars(locking).all()
            connection.execute(_DELETE, {"keys": keys})
            delete_vectors(connection, keys)

        while found := [row.key for row in await self._sql.fetch(due)]:
            await self._sql.write(write)

    async def _warn_of_unindexed(self, index_id: int) -> None:
        unindexed = select(_ITEMS.key).where(_ITEMS.indexed.is_distinct_from(index_id), IS_LIVE)
        with contextlib.suppress(Unavailable):
            if await self._sql.fetch(unindexed.limit(1)):
                log.warning("some items were stored without today's store.index; run `stepwell store index`")


def _first_page(rows: Sequence[Row[Any]]) -> Sequence[Row[Any]]:
    """Give the rows up to the one whose value fills a page."""
    size = 0
    for count, row in enumerate(rows, 1):
        if (size := size + row.size) >= PAGE_BYTES:
            return rows[:count]
    return rows


def _checked(tenant: str, write: pb.ItemWrite, now: int) -> dict[str, Any]:
    path = encode_path(write.namespace, write.key)
    if not write.HasField("value_json"):
        return place_of(tenant, path)
    if not write.namespace:
        raise InvalidArgument("a store item's namespace needs at least one label")
    if len(path) > _MAX_PATH_BYTES:
        raise InputTooLarge(f"a store item's namespace and key are over the limit of {_MAX_PATH_BYTES:,} bytes")
    return place_of(tenant, path) | {
        "value": user_json.check_size("a store value", write.value_json),
        "created_us": now,
        "updated_us": now,
        "fields": write.fields_json or None,
        "ttl_us": write.ttl_us or None,
        "expires_us": write.expires_us or (now + write.ttl_us if write.ttl_us else None),
    }
