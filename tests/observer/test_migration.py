"""The observer's keys of format 1 move to SQL whole, however often the migration is cut off."""

import contextlib
import time
from urllib.parse import unquote

import msgpack
import pytest
import redis
from sqlalchemy import delete

from stepwell._archive.keys import SessionName
from stepwell._redis.database import Database
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer import migration
from stepwell_observer.migration import Format1Migration
from stepwell_observer.tables import CONTENT, CURSORS, DAY_USAGE, RECORDS, SESSION_USAGE
from stepwell_observer.traces import RunRecords, SessionContent
from tests.observer.feeding import deliver, entry, step_names, tokens
from tests.observer.recording import stored_rows
from tests.redis import fixture

TABLES = RECORDS, CONTENT, DAY_USAGE, SESSION_USAGE, CURSORS
PREFIX = f"stepwell:observer:{{{SessionName('default', 's').partition}}}:"


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
async def steps(state, database):
    return Format1Migration(await Database.open(state, "observer"), database).steps


def load_observers_keys(client):
    class OnlyTheObservers:
        def execute_command(self, command, key, *words):
            if key.startswith(b"stepwell:observer:"):
                client.execute_command(command, key, *words)

    return fixture.load(fixture.FOLDER / "format-1.json.gz", OnlyTheObservers())


def keys_left(client):
    return [key for key in client.keys("stepwell:observer:*") if b"{format}" not in key]


def hashes(client, kind):
    found = {key.decode(): client.hgetall(key) for key in client.keys(f"stepwell:observer:*:{kind}:*")}
    assert found
    return {tuple(map(unquote, key.split(":")[4:])): fields for key, fields in found.items()}


async def run_to_the_end(steps):
    return [step async for step in steps()]


async def test_the_fixture_is_in_sql_once_the_observer_has_started(client, start_observer, database):
    view = load_observers_keys(client)["view"]
    records, blobs = hashes(client, "records"), hashes(client, "blobs")
    await start_observer(retention={"usage": "36500d"})

    assert keys_left(client) == []
    for (tenant, run_id), stored in records.items():
        reader = RunRecords(database, SessionName(tenant, view["runs"][run_id]["session"]), run_id)
        expected = {int(position): TraceRecord.FromString(record) for position, record in stored.items()}
        assert await reader.read(await reader.list_positions()) == expected
    for (tenant, session, bucket), nodes in blobs.items():
        assert await SessionContent(database, SessionName(tenant, session)).read(int(bucket), list(nodes)) == nodes
    for name, keys in (("usage by day", ("day", "user", "agent", "model")), ("usage by run", ("session", "run"))):
        assert await tokens(database, *keys) == [
            (*(row[key] for key in keys), row["total_tokens"]) for row in view[name]
        ]


async def test_a_failure_after_any_step_changes_nothing(client, steps, database, database_url, monkeypatch):
    for name, size in {"_KEYS_A_STEP": 8, "_FIELDS_A_READ": 4, "_FIELDS_A_STEP": 12}.items():
        monkeypatch.setattr(migration, name, size)
    load_observers_keys(client)
    count = len(await run_to_the_end(steps))
    whole = stored_rows(database_url, *TABLES)
    assert count > 10

    def empty(connection):
        for table in TABLES[:-1]:
            connection.execute(delete(table))
        connection.execute(CURSORS.update().values(counted=b""))

    for last in range(1, count + 1):
        await database.write(empty)
        load_observers_keys(client)
        async with contextlib.aclosing(steps()) as cut_off:
            for _ in range(last):
                await anext(cut_off, None)
        await run_to_the_end(steps)

        assert stored_rows(database_url, *TABLES) == whole, f"after step {last}"
        assert keys_left(client) == []


async def test_content_keeps_its_expiry(client, steps, database_url):
    soon = int(time.time()) + 3600
    for bucket in (0, 1, soon):
        client.hset(f"{PREFIX}blobs:default:s:{bucket}", b"r" * 16, b"node")
    client.zadd(f"{PREFIX}shelves:default:s", {soon: soon})
    await run_to_the_end(steps)

    assert [row.bucket for row in stored_rows(database_url, CONTENT)] == [0, soon]
    assert keys_left(client) == []


async def test_an_entry_that_was_counted_but_not_stored_is_stored_and_not_counted(client, steps, database):
    counted, new = entry("s", "m"), entry("s", "m", position=1)
    client.set(f"{PREFIX}counted", counted[0].cursor)
    client.hset(
        f"{PREFIX}day-usage:default:20000", msgpack.packb(["", "", "m", ""]), msgpack.packb([1, 0, 0, 0, 0, 1, 0, 0, 0])
    )
    await run_to_the_end(steps)
    await deliver(database, counted, new)

    assert await step_names(database) == ["m", "m"]
    assert await tokens(database, "model") == [("m", 2)]
