"""The state service's queries of vectors and of expiry, on both databases."""

import functools
import math
import random
import sqlite3
import struct

import pytest
from sqlalchemy import text

from stepwell.errors import ConfigError, InvalidArgument
from stepwell.v1 import store_pb2 as pb
from stepwell.v1.store_pb2_grpc import StoreServiceStub
from tests.store.conftest import INDEX, reflects_vectors
from tests.support.leftovers import rows_left
from tests.support.sql import DATABASES, connected

# The store is not in Redis, so one mode is enough.
pytestmark = [pytest.mark.parametrize("redis_url", ["standalone"], indirect=True), reflects_vectors]
on_both = pytest.mark.parametrize("database_url", DATABASES, indirect=True)
on_postgresql = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
MODEL, OTHER_MODEL = pb.VectorIndex(id=1, model=1, dims=2), pb.VectorIndex(id=2, model=2, dims=3)
MINUTE = 60_000_000


def at(degrees, *more):
    return struct.pack(f"<{2 + len(more)}f", math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), *more)


def item(key, *angles, namespace=("a",), value="{}", **fields):
    return pb.ItemWrite(namespace=namespace, key=key, value_json=value, **{"vectors": map(at, angles)} | fields)


class Store:
    def __init__(self, stub):
        self.stub = stub

    async def write(self, *writes, index=MODEL, tenant="acme"):
        await self.stub.WriteItems(pb.WriteItemsRequest(tenant=tenant, writes=writes, index=index))

    async def read(self, key):
        return (await self.stub.ReadItem(pb.ReadItemRequest(tenant="acme", namespace=["a"], key=key))).item

    async def listed(self, **fields):
        return await self.stub.ListItems(pb.ListItemsRequest(tenant="acme", **fields))

    async def ranking(self, **fields):
        fields = {"tenant": "acme", "index": MODEL, "vector": at(0), "count": 10} | fields
        return (await self.stub.RankItems(pb.RankItemsRequest(**fields))).items

    async def scores(self, **fields):
        ranking = await self.ranking(**fields)
        return [(one.item.key, round(one.score, 3) if one.HasField("score") else None) for one in ranking]


@pytest.fixture
async def store(serve, connect, redis_url):
    return Store(StoreServiceStub(connect(await serve("state", redis_url=redis_url)).batched))


@on_both
async def test_items_rank_by_their_nearest_vector_of_the_same_model_tenant_and_namespace(store):
    await store.write(
        item("far", 180),
        item("two", 120, 60, value='{"kind":"pet"}'),
        item("none"),
        item("zero", vectors=[bytes(8)]),
        item("below", 0, namespace=["a", "b"]),
        item("beside", 0, namespace=["ab"]),
    )
    await store.write(item("other model", vectors=[at(0, 0)]), index=OTHER_MODEL)
    await store.write(item("other tenant", 0), tenant="other")

    assert await store.scores(prefix=["a"]) == [
        *[("below", 1), ("two", 0.5), ("zero", 0), ("far", -1)],
        *[("none", None), ("other model", None)],
    ]
    assert await store.scores(index=OTHER_MODEL, vector=at(0, 0), count=2) == [("other model", 1), ("far", None)]
    assert await store.scores(containing=[b'"pet"']) == [("two", 0.5)]
    with pytest.raises(InvalidArgument, match="dims"):
        await store.write(item("good", 0), item("bad", vectors=[at(0, 0)]))
    assert not (await store.read("good")).key


@on_both
async def test_vectors_go_with_their_value_even_where_no_index_is_set(store, database_url):
    await store.write(item("replaced", 0, 10), item("unindexed", 0), item("deleted", 0))

    await store.write(item("replaced", 60))
    await store.write(item("unindexed"), item("deleted", value=None), index=None)

    assert await store.scores() == [("replaced", 0.5), ("unindexed", None)]
    assert rows_left(database_url) == {"stepwell_state_store_items": 2, "stepwell_state_store_vectors": 1}


@on_both
async def test_indexing_passes_over_an_item_that_has_changed_since_it_was_read(store):
    await store.write(item("changed"), item("deleted"), item("same"), index=None)
    page = await store.listed(not_indexed_by=MODEL.id, with_total=True)
    await store.write(item("changed", 60), item("deleted", value=None))

    vectors = [pb.ItemVectors(id=one.id, updated_us=one.updated_us, vectors=[at(0)]) for one in page.items]
    done = await store.stub.WriteVectors(pb.WriteVectorsRequest(index=MODEL, items=vectors))

    assert (page.total, done.written) == (3, 1)
    assert await store.scores() == [("same", 1), ("changed", 0.5)]
    assert (await store.read("same")).updated_us == page.items[2].updated_us
    assert not (await store.listed(not_indexed_by=MODEL.id)).items


@on_both
async def test_an_expired_item_is_never_seen_nor_refreshed_and_is_swept(store, clock, database_url):
    short = {"ttl_us": 10 * MINUTE}
    await store.write(*(item(key, 0, **short) for key in ("kept", "again")), item("gone", 0, namespace=["b"], **short))
    kept, again, gone = await store.read("kept"), await store.read("again"), (await store.listed()).items[-1]
    clock(6)
    await store.stub.RefreshItems(pb.RefreshItemsRequest(ids=[kept.id]))
    clock(6)
    await store.stub.RefreshItems(pb.RefreshItemsRequest(ids=[gone.id]))

    assert not (await store.read("again")).key
    assert await store.scores() == [("kept", 1)]
    assert [one.key for one in (await store.listed()).items] == ["kept"]
    assert not (await store.stub.FetchItems(pb.FetchItemsRequest(tenant="acme", ids=[gone.id]))).items
    assert len((await store.stub.ListNamespaces(pb.ListNamespacesRequest(tenant="acme"))).namespaces) == 1

    await store.write(item("again"))
    assert (await store.read("again")).created_us > again.created_us
    await store.stub.RefreshItems(pb.RefreshItemsRequest(ids=[kept.id], until_us=kept.created_us + 60 * MINUTE))
    clock(40)
    await store.stub.SweepItems(pb.SweepItemsRequest())
    assert rows_left(database_url) == {"stepwell_state_store_items": 2, "stepwell_state_store_vectors": 1}


@on_both
async def test_large_values_are_left_out_of_a_ranking_and_fetched_in_pages(store):
    await store.write(*(item(str(n), n, value=f'"{"x" * 1_200_000}"') for n in range(3)))

    ranking = await store.ranking()
    ids = [one.id for one in ranking]
    page = await store.stub.FetchItems(pb.FetchItemsRequest(tenant="acme", ids=ids))

    assert not any(one.HasField("item") for one in ranking)
    assert (sorted(one.key for one in page.items), page.covered) == (["0", "1"], 2)
    assert not (await store.stub.FetchItems(pb.FetchItemsRequest(tenant="other", ids=ids))).items


@on_postgresql
async def test_a_large_namespace_is_ranked_by_the_index_past_nearer_items_of_others(store, database_url, monkeypatch):
    monkeypatch.setattr("stepwell_state.store_ranking._SMALL", 20)
    chance = random.Random(1)
    await store.write(*(item(str(n), chance.uniform(-50, 50)) for n in range(300)), tenant="other")
    await store.write(*(item(str(n), n, n + 1, n + 2) for n in range(60, 180, 3)), item("none"))
    with connected(database_url) as connection:
        connection.execute(text("ANALYZE"))

    assert [key for key, _ in await store.scores(count=5)] == ["60", "63", "66", "69", "72"]
    # The index cannot give an item that has no vector.
    assert (await store.scores(count=50))[-2:] == [("177", -0.999), ("none", None)]


@on_postgresql
async def test_the_index_can_answer_the_query_that_is_written_for_it(store, database_url):
    from stepwell_state.store_ranking import _ask_index
    from stepwell_state.store_rows import range_of
    from stepwell_state.store_vectors import _PgvectorColumn

    await store.write(*(item(str(n), n) for n in range(200)), tenant="other")
    await store.write(item("last", -170))
    column = _PgvectorColumn(MODEL, "extensions")
    given = range_of("acme", b"") | {
        "query": column.encode(at(0)),
        "count": 1,
        "depth": 1,
        "largest": 9,
        "breadth": "9",
    }
    scans = text("SELECT pg_stat_get_xact_numscans(to_regclass('stepwell_state_store_vectors_1'))")
    with connected(database_url) as connection:
        connection.execute(text("SET LOCAL enable_seqscan = off"))
        (row,) = connection.execute(_ask_index(column, 0), given)

        assert (round(row.score, 3), connection.scalar(scans)) == (-0.985, 1)


async def test_a_postgresql_without_pgvector_says_so_only_if_an_index_is_set(serve, redis_url, postgresql):
    if postgresql.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this PostgreSQL has pgvector")
    with postgresql.empty_schema() as url:
        with pytest.raises(ConfigError, match=r"store\.index needs the extension pgvector, which this PostgreSQL"):
            await serve("state", redis_url=redis_url, database_url=url, store={"index": INDEX})
        assert rows_left(url) == {}


@pytest.mark.slow
async def test_pgvector_is_created_by_a_user_who_may_and_else_asked_for(serve, redis_url, pgvector, label):
    pgvector.execute(f"CREATE ROLE u{label} LOGIN")
    pgvector.execute(f"CREATE DATABASE d{label} OWNER u{label}")
    url, settings = pgvector.url_of(f"d{label}"), {"redis_url": redis_url, "store": {"index": INDEX}}

    with pytest.raises(ConfigError, match="have a superuser run CREATE EXTENSION vector"):
        await serve("state", database_url=url.replace("stepwell@", f"u{label}@"), **settings)
    await serve("state", database_url=url, **settings)

    with connected(url) as connection:
        assert connection.scalar(text("SELECT count(*) FROM pg_extension WHERE extname = 'vector'")) == 1


@pytest.mark.parametrize("can_load", [False, True])
async def test_sqlite_ranks_with_sqlite_vec_or_else_says_why_not(serve, connect, redis_url, monkeypatch, can_load):
    class Limited(sqlite3.Connection):
        @property
        def enable_load_extension(self):
            raise AttributeError

    if not can_load:
        monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=Limited))
    elif not hasattr(sqlite3.Connection, "enable_load_extension"):
        pytest.skip("this Python cannot load SQLite's extensions")
    monkeypatch.setattr("stepwell_state.store_vectors._warn_slow", (causes := []).append)

    state = await serve("state", redis_url=redis_url, store={"index": INDEX})
    await (store := Store(StoreServiceStub(connect(state).batched))).write(item("k", 60))

    assert await store.scores() == [("k", 0.5)]
    assert {"a Python that can load" in cause for cause in causes} == (set() if can_load else {True})
