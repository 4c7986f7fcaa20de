"""Semantic search of 100,000 items, beside LangGraph's AsyncPostgresStore, in one PostgreSQL.

The items are 100 each of many users. The large namespace is the one above all of theirs. Putting them one by one would
take an hour, so each store puts one, which makes its own tables and index, and the rest are copied in as it would have
written them. Its index is then built again from its own definition.
"""

import argparse
import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median, quantiles

import numpy as np
import orjson
import psycopg
from langgraph.store.postgres import PostgresStore

from benchmarks.store.race import INDEX, vector_of
from stepwell._wire.ids import DEFAULT_TENANT
from stepwell.testing import Deployment
from stepwell_state.store_rows import encode_path, place_of
from tests.support.postgresql import PostgreSql

_ITEMS, _ITEMS_A_USER, _SEARCHES, _WARM_UP = 100_000, 100, 300, 30
_TIMES = ("median", "p95")
_RESULTS = Path(__file__).parents[1] / "results/store.json"
_SETTINGS = {"shared_buffers": "1GB", "maintenance_work_mem": "512MB", "max_wal_size": "8GB", "jit": "off"}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.store", description=__doc__)
    parser.add_argument("--items", type=int, default=_ITEMS, help=f"the results are saved only for {_ITEMS}")
    size = parser.parse_args().items
    if not 2 * _ITEMS_A_USER <= size <= 10 * _ITEMS or size % _ITEMS_A_USER:
        parser.error(f"--items must be a multiple of {_ITEMS_A_USER}, from {2 * _ITEMS_A_USER} to {10 * _ITEMS}")
    vectors = np.stack([vector_of(number) for number in range(size)])
    with PostgreSql(_SETTINGS, vectors=True) as server:
        server.execute("CREATE DATABASE peer")
        peer_url = server.url_of("peer")
        with Deployment(Path(__file__).with_name("stepwell.toml"), database_url=server.url) as deployment:
            print(f"Storing {size:,} items in each", file=sys.stderr)
            deployment.client.put_item(_namespace(0), "0", _value(0))
            with ThreadPoolExecutor() as pool:
                for one in [pool.submit(_fill_ours, server.url, vectors), pool.submit(_fill_peer, peer_url, vectors)]:
                    one.result()
            server.execute("CHECKPOINT")
            cases = {"one large namespace": False, "many small namespaces": True}
            results = {name: _measure(deployment.client, peer_url, vectors, small) for name, small in cases.items()}
        ((pgvector,),) = server.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
        setting = {"items": size, "postgresql": server.execute("SHOW server_version")[0][0], "pgvector": pgvector}
    report = json.dumps(setting | {"cores": os.cpu_count(), "load": round(os.getloadavg()[0], 1)} | results, indent=2)
    print(report)
    if size == _ITEMS:
        _RESULTS.write_text(report + "\n")


def _measure(client, peer_url, vectors, small):
    chance, size = random.Random(0), len(vectors)
    firsts = [chance.randrange(0, size, _ITEMS_A_USER) if small else 0 for _ in range(_WARM_UP + _SEARCHES)]
    searches = [(_namespace(first)[: 1 + small], size + number) for number, first in enumerate(firsts)]
    run = client.submit("race", {"peer_url": peer_url, "searches": searches}).wait()
    assert run.state == "SUCCEEDED", run.error
    truths = []
    for first, (_, query) in zip(firsts, searches, strict=True):
        scores = vectors[first : first + _ITEMS_A_USER if small else size] @ vector_of(query)
        truths.append(set((first + np.argsort(-scores)[:10]).tolist()))
    figures = {}
    for name, samples in run.output["samples"].items():
        times = [ms for ms, _ in samples[_WARM_UP:]]
        recall = mean(len(truth.intersection(keys)) / 10 for truth, (_, keys) in zip(truths, samples, strict=True))
        figures[name] = {"median_ms": median(times), "p95_ms": quantiles(times, n=20)[-1], "recall": recall}
    ratios = {f"{one}_ratio": figures["stepwell"][f"{one}_ms"] / figures["langgraph"][f"{one}_ms"] for one in _TIMES}
    return {name: _rounded(one) for name, one in figures.items()} | _rounded(ratios)


def _rounded(figures):
    return {name: round(figure, 3) for name, figure in figures.items()}


def _namespace(number):
    return "memories", f"user{number // _ITEMS_A_USER}"


def _value(number):
    return {"text": str(number), "context": "It came up while they were planning a dinner with friends."}


def _fill_ours(url, vectors):
    with psycopg.connect(url, autocommit=True) as connection:
        (model,) = connection.execute("SELECT model FROM stepwell_state_store_vectors").fetchone()
        same = connection.execute("SELECT created_us, updated_us, indexed FROM stepwell_state_store_items").fetchone()
        places = {n: place_of(DEFAULT_TENANT, encode_path(_namespace(n), str(n))) for n in _others(vectors)}
        _copy(
            connection,
            "stepwell_state_store_items (key, head, tail, value, created_us, updated_us, indexed)",
            ((*place.values(), orjson.dumps(_value(n)), *same) for n, place in places.items()),
            "stepwell_state_store_vectors (item, number, model, embedding)",
            ((place["key"], 0, model, _text(vectors[n])) for n, place in places.items()),
        )


def _fill_peer(url, vectors):
    with PostgresStore.from_conn_string(url, index=INDEX) as store:
        store.setup()
        store.put(_namespace(0), "0", _value(0))
        _copy(
            store.conn,
            "store (prefix, key, value)",
            ((".".join(_namespace(n)), n, json.dumps(_value(n))) for n in _others(vectors)),
            "store_vectors (prefix, key, field_name, embedding)",
            ((".".join(_namespace(n)), n, "text", _text(vectors[n])) for n in _others(vectors)),
        )


def _others(vectors):
    """In no order, since a user's items arrive among those of others."""
    return random.Random(0).sample(range(1, len(vectors)), len(vectors) - 1)


def _text(vector):
    return orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _copy(connection, item_table, items, vector_table, vectors):
    cursor = connection.cursor(row_factory=psycopg.rows.tuple_row)
    ((index, definition),) = cursor.execute("SELECT indexname, indexdef FROM pg_indexes WHERE indexdef ~ 'USING hnsw'")
    cursor.execute(f"DROP INDEX {index}")
    for table, rows in ((item_table, items), (vector_table, vectors)):
        with cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    cursor.execute(definition)
    cursor.execute("VACUUM ANALYZE")


if __name__ == "__main__":
    main()
