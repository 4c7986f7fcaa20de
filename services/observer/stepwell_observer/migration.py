"""Moves the traces and usage of format 1 from Redis to SQL. No other code knows those keys.

A key is freed only once its rows are committed, and a row's primary key follows from the key that it came from. So a
step that is repeated writes the same rows again, and adds nothing.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgpack
from sqlalchemy import Connection, Table, select, tuple_

from stepwell._archive.keys import SessionName
from stepwell._redis.database import Database
from stepwell._sql.columns import batches, put_rows
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import digest
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell_observer.cursors import lock_partitions, move_cursors, sortable
from stepwell_observer.ledger import UsageKeys, add_to_summaries, bounded, from_row, to_row
from stepwell_observer.packs import SessionPacker, store_packs
from stepwell_observer.tables import DAY_USAGE, SESSION_USAGE

_RUNS = "runs"
"""By tenant and session: the set of the runs that have records."""
_RECORDS = "records"
"""By tenant and run: a hash from each record's position to its TraceRecord."""
_BLOBS = "blobs"
"""By tenant, session and content bucket: a hash from ref to node."""
_DAY_USAGE = "day-usage"
"""By tenant and day: a hash from a packed user, agent, model and tool to their packed counters."""
_SESSION_USAGE = "session-usage"
"""By tenant and session: the same, with a day and a run before the user."""
_COUNTED = "counted"
"""The cursor of the last feed entry that is in the ledger."""
_INDEXES = ("shelves", "usage-days", "usage-sessions")
"""These only list other keys."""

_HASHES = (_BLOBS, _DAY_USAGE, _SESSION_USAGE)
_KEYS_A_STEP = 200
_FIELDS_A_READ, _FIELDS_A_STEP = 500, 4000
_BEFORE_EVERY_CURSOR = b""


class _Key(NamedTuple):
    """Holds a key's full name, and its parts without their escapes."""

    name: str
    partition: int
    kind: str
    parts: list[str]


class Format1Migration:
    """Copies the observer's keys to SQL, a batch at a time, and frees them."""

    def __init__(self, redis: Database, database: SqlDatabase) -> None:
        self._redis = redis
        self._database = database

    async def steps(self) -> AsyncIterator[tuple[str, int]]:
        async for keys in self._scan():
            hashes = [key for key in keys if key.kind in _HASHES]
            hashes += await self._records_keys([key for key in keys if key.kind == _RUNS])
            for some in batches(hashes, _KEYS_A_STEP):
                async for step in self._copy_hashes(some):
                    yield step
                await self._free(some)
                yield "keys", len(some)
            await self._copy_cursors([key for key in keys if key.kind == _COUNTED])
            yield "keys", 0
            # The sets of runs go last, since they alone say which session a run's records belong to.
            await self._free(rest := [key for key in keys if key.kind not in _HASHES])
            yield "keys", len(rest)

    async def _scan(self) -> AsyncIterator[list[_Key]]:
        found: dict[str, _Key] = {}
        async for tag, rest in self._redis.scan("*"):
            kind, *parts = rest.split(":")
            if kind in (_RUNS, _COUNTED, *_HASHES, *_INDEXES):
                name = self._redis.prefix(tag) + rest
                found[name] = _Key(name, int(tag), kind, list(map(unquote, parts)))
            if len(found) == _KEYS_A_STEP:
                yield list(found.values())
                found = {}
        if found:
            yield list(found.values())

    async def _records_keys(self, sets: list[_Key]) -> list[_Key]:
        """Return the keys of some sessions' records, each with the parts tenant, session and run."""
        keys = []
        members = await asyncio.gather(*(self._redis.command("SMEMBERS", key.name) for key in sets))
        for key, runs in zip(sets, members, strict=True):
            stem = f"{self._redis.prefix(key.partition)}{_RECORDS}:{key.name.split(':')[-2]}:"
            keys += [_Key(stem + run.decode(), key.partition, _RECORDS, [*key.parts, unquote(run)]) for run in runs]
        return keys

    async def _copy_hashes(self, keys: list[_Key]) -> AsyncIterator[tuple[str, int]]:
        fields_of_each = await asyncio.gather(*(self._redis.command("HKEYS", key.name) for key in keys))
        for reads in _plan_reads(keys, fields_of_each):
            replies = await asyncio.gather(*(self._redis.command("HMGET", key.name, *some) for key, some in reads))
            rows = _Rows()
            for (key, fields), values in zip(reads, replies, strict=True):
                rows.add(key, {field: value for field, value in zip(fields, values, strict=True) if value})
            await self._database.write(rows.write)
            yield "records", sum(packer.record_count for packer in rows.packers)

    async def _copy_cursors(self, keys: list[_Key]) -> None:
        values = await asyncio.gather(*(self._redis.command("GET", key.name) for key in keys))
        counted = {key.partition: sortable(value.decode()) for key, value in zip(keys, values, strict=True) if value}

        def copy(connection: Connection) -> None:
            # Format 1 counted an entry before it stored its records, so `stored` stays, and the feed may bring them.
            cursors = lock_partitions(connection, counted).items()
            move_cursors(connection, {at: old._replace(counted=max(old.counted, counted[at])) for at, old in cursors})

        if counted:
            await self._database.write(copy)

    async def _free(self, keys: list[_Key]) -> None:
        await asyncio.gather(*(self._redis.command("UNLINK", key.name) for key in keys))


class _Rows:
    """Converts fields of the hashes to rows, and writes them."""

    def __init__(self) -> None:
        self.packers: list[SessionPacker] = []
        self._usage: dict[Table, list[dict[str, Any]]] = defaultdict(list)

    def add(self, key: _Key, fields: dict[bytes, bytes]) -> None:
        if key.kind in (_RECORDS, _BLOBS):
            self._add_trace(key, fields)
        else:
            self._add_usage(key, fields)

    def write(self, connection: Connection) -> None:
        store_packs(connection, self.packers)
        for rows in batches(self._usage.get(DAY_USAGE, ())):
            _summarize_new_rows(connection, rows)
        for table, rows in self._usage.items():
            put_rows(connection, table, rows)

    def _add_trace(self, key: _Key, fields: dict[bytes, bytes]) -> None:
        tenant, session, run_or_bucket = key.parts
        self.packers.append(packer := SessionPacker(SessionName(tenant, session).key))
        if key.kind == _BLOBS:
            packer.add_blobs(int(run_or_bucket), fields.items())
            return
        for position, value in fields.items():
            record = TraceRecord.FromString(value)
            packer.add_record(run_or_bucket, int(position), record, _BEFORE_EVERY_CURSOR, _time_of(record))

    def _add_usage(self, key: _Key, fields: dict[bytes, bytes]) -> None:
        tenant, day_or_session = key.parts
        for field, value in fields.items():
            if key.kind == _DAY_USAGE:
                table, keys = DAY_USAGE, UsageKeys(tenant, int(day_or_session), *msgpack.unpackb(field))
            else:
                day, run, *names = msgpack.unpackb(field)
                table, keys = SESSION_USAGE, UsageKeys._make((tenant, day, *names, day_or_session, run))
            # Each partition's share of a day gets a row of its own, which is written whole and never added to.
            row = to_row(keys, bounded(msgpack.unpackb(value))) | {"id": digest(key.partition, *keys)}
            self._usage[table].append(row)


def _summarize_new_rows(connection: Connection, rows: list[dict[str, Any]]) -> None:
    """A step that is repeated after a crash must not add its rows to the summaries again."""
    key, wanted = DAY_USAGE.c["tenant", "day", "id"], [(row["tenant"], row["day"], row["id"]) for row in rows]
    stored = set(connection.scalars(select(DAY_USAGE.c.id).where(tuple_(*key).in_(wanted))))
    add_to_summaries(connection, (from_row(row) for row in rows if row["id"] not in stored))


def _plan_reads(keys: list[_Key], fields_of_each: list[list[bytes]]) -> Iterator[list[tuple[_Key, list[bytes]]]]:
    """Cut the hashes into reads, and group the reads into steps. A hash is cut at the same places each time."""
    reads, size = [], 0
    for key, fields in zip(keys, fields_of_each, strict=True):
        for some in batches(sorted(fields, key=int) if key.kind == _RECORDS else sorted(fields), _FIELDS_A_READ):
            reads.append((key, some))
            size += len(some)
            if size >= _FIELDS_A_STEP:
                yield reads
                reads, size = [], 0
    if reads:
        yield reads


def _time_of(record: TraceRecord) -> int:
    """Return about when a record was stored, so that `retention.traces` does not start afresh at the migration."""
    step = record.step
    ended = step.start_time.seconds + step.wait.seconds + step.duration.seconds
    return ended or record.decision.create_time.seconds or record.exchange.asked_ns // 10**9 or int(time.time())
