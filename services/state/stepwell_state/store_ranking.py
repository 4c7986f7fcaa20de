"""Ranks the items of a namespace by their similarity to a query.

A small namespace is compared whole, which is exact, and quicker than an index that all namespaces share. A large one
asks the index, and is compared whole only if that finds too few.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from cachetools import TTLCache
from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    LargeBinary,
    Row,
    Select,
    String,
    Subquery,
    bindparam,
    case,
    func,
    select,
    true,
)

from stepwell.v1 import store_pb2 as pb
from stepwell_state.store_rows import IS_LIVE_IN_RANGE, PAGE_BYTES, encode_namespace, item_of, range_of
from stepwell_state.store_vectors import VectorColumn
from stepwell_state.tables import STORE_ITEMS, STORE_VECTORS

_SMALL = 2000
"""The most items in a namespace that is compared whole from the first."""
_LEAST_BREADTH, _GREATEST_BREADTH = 64, 1000
"""The bounds of `hnsw.ef_search`, which is how many candidates a scan of the index keeps."""
_REMEMBERED, _REMEMBERED_SECONDS = 10_000, 600
_ITEMS, _VECTORS = STORE_ITEMS.c, STORE_VECTORS.c
_COUNT = bindparam("count", type_=Integer)

_Rows = Sequence[Row[Any]]


class ItemRanker:
    """Chooses how to rank each namespace, and remembers which are large. Thread-safe."""

    def __init__(self) -> None:
        self._large: TTLCache[int, bool] = TTLCache(_REMEMBERED, _REMEMBERED_SECONDS)
        self._lock = threading.Lock()

    def rank(self, connection: Connection, column: VectorColumn, request: pb.RankItemsRequest) -> pb.RankItemsResponse:
        column.load(connection)
        prefix, count, parts = encode_namespace(request.prefix), request.count, len(request.containing)
        given = range_of(request.tenant, prefix) | {f"part_{n}": part for n, part in enumerate(request.containing)}
        given |= {"query": column.encode(request.vector), "count": count, "largest": PAGE_BYTES // max(count, 1)}

        def run(query: Select[Any], **more: Any) -> _Rows:
            return connection.execute(query, given | more).all()

        def find() -> _Rows:
            if column.hnsw_distance is None or count > _GREATEST_BREADTH:
                return run(_compare_all(column, parts, bounded=False))
            name = hash((request.tenant, prefix, *request.containing))
            with self._lock:
                is_large = name in self._large
            if not is_large:
                if not (rows := run(_compare_all(column, parts, bounded=True))) or rows[0].compared <= _SMALL:
                    return rows
                with self._lock:
                    self._large[name] = True
            # Several of the nearest vectors may be one item's.
            for depth in (count, 8 * count):
                breadth = str(min(max(depth, _LEAST_BREADTH), _GREATEST_BREADTH))
                if len(rows := run(_ask_index(column, parts), depth=depth, breadth=breadth)) == count:
                    return rows
            return run(_compare_all(column, parts, bounded=False))

        return pb.RankItemsResponse(items=map(_ranked, find()))


@functools.cache
def _compare_all(column: VectorColumn, parts: int, *, bounded: bool) -> Select[Any]:
    """If `bounded`, this gives up on a large namespace, which its column `compared` then tells."""
    wanted = select(_ITEMS.key, _ITEMS.head, _ITEMS.tail).where(*_conditions(column, parts))
    items = (wanted.order_by(_ITEMS.head).limit(_SMALL + 1) if bounded else wanted).subquery()
    best = select(func.max(column.similarity)).where(_VECTORS.item == items.c.key, column.is_of_model)
    score = best.scalar_subquery().label("score")
    ranking = select(items.c.key.label("item"), score, *([func.count().over().label("compared")] if bounded else []))
    return _with_items(ranking.order_by(score.desc().nulls_last(), items.c.head, items.c.tail).limit(_COUNT).subquery())


@functools.cache
def _ask_index(column: VectorColumn, parts: int) -> Select[Any]:
    # A join would let the planner begin with the items, and leave the index out.
    is_wanted = select(true()).where(_ITEMS.key == _VECTORS.item, *_conditions(column, parts)).scalar_subquery()
    # These are set before the scan starts, and last for this statement, at no cost of a round trip.
    settings = {"hnsw.iterative_scan": "relaxed_order", "hnsw.ef_search": bindparam("breadth", type_=String)}
    are_set = [select(func.set_config(*one, True)).scalar_subquery().is_not(None) for one in settings.items()]
    nearest = (
        select(_VECTORS.item, column.similarity.label("score"))
        .where(column.is_of_model, *are_set, is_wanted)
        .order_by(column.hnsw_distance)
        .limit(bindparam("depth", type_=Integer))
        .subquery()
    )
    score = func.max(nearest.c.score).label("score")
    ranking = select(nearest.c.item, score).group_by(nearest.c.item).order_by(score.desc())
    return _with_items(ranking.limit(_COUNT).subquery())


def _conditions(column: VectorColumn, parts: int) -> list[ColumnElement[bool]]:
    places = (column.position(bindparam(f"part_{n}", type_=LargeBinary), _ITEMS.value) for n in range(parts))
    return [IS_LIVE_IN_RANGE, *(place > 0 for place in places)]


def _with_items(ranking: Subquery) -> Select[Any]:
    """Add each item's row, but for a value that is over its share of a page."""
    value = case((func.length(_ITEMS.value) <= bindparam("largest", type_=Integer), _ITEMS.value)).label("value")
    return (
        select(ranking, value, *(one for one in _ITEMS if one is not _ITEMS.value))
        .join_from(ranking, STORE_ITEMS, _ITEMS.key == ranking.c.item)
        .order_by(ranking.c.score.desc().nulls_last(), _ITEMS.head, _ITEMS.tail)
    )


def _ranked(row: Row[Any]) -> pb.RankedItem:
    # Rounding can take a vector's product with itself just past 1.
    score = None if row.score is None else min(max(row.score, -1.0), 1.0)
    return pb.RankedItem(id=row.key, score=score, item=None if row.value is None else item_of(row))
