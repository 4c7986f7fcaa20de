import pytest
from redis.asyncio import Redis
from sqlalchemy import text

from chaos.stores import StoreInspector
from stepwell._archive.keys import SessionName
from tests.support.redis import free_port, redis_server
from tests.support.sql import DATABASES, connected

SESSION = SessionName("east", "s1")


@pytest.mark.parametrize("database_url", DATABASES, indirect=True)
async def test_what_is_left_of_a_session_is_found_in_any_key_and_any_table(database_url, tmp_path):
    with connected(database_url) as connection:
        kind = "BLOB" if connection.dialect.name == "sqlite" else "BYTEA"
        for table, cell in {"by_key": SESSION.key, "by_run": b"run-1", "other": SessionName("west", "s1").key}.items():
            connection.execute(text(f"CREATE TABLE {table} (id {kind})"))
            connection.execute(text(f"INSERT INTO {table} VALUES (:cell)"), {"cell": cell})
    with redis_server(tmp_path, port=(port := free_port())):
        async with Redis(host="127.0.0.1", port=port) as redis:
            await redis.mset(dict.fromkeys(["p:blobs:east:s1", "p:blobs:east:s10", "p:run:east:run-1"], ""))
            await redis.set("p:fence:east:s1", 1, ex=600)
            await redis.hset("p:directory", SESSION.marker, 1)
            await redis.zadd("p:timers", {"lease east s1": 1})
            mentions = await StoreInspector(redis, database_url).mentions()

    assert mentions.of([SESSION], ["run-1"]) == [
        *(f"the key p:{name}" for name in ("blobs:east:s1", "directory", "run:east:run-1", "timers")),
        *(f"the table {name}" for name in ("by_key", "by_run")),
    ]
