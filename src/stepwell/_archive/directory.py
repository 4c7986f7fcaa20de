"""Notices that Redis or SQL has lost writes, or been restored, and makes the directory agree with SQL again."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import structlog
from sqlalchemy import select

from stepwell._archive.generations import Generations
from stepwell._archive.keys import ArchiveKey, SessionName
from stepwell._archive.tables import ArchiveTables, in_partition
from stepwell._redis.database import Database
from stepwell._sql.columns import add_rows, batches
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import PARTITIONS

log = structlog.get_logger()


class Rebuild(NamedTuple):
    """Tells a service about a partition whose markers have been rebuilt, and which does not yet serve."""

    partition: int
    issued: int
    """Pass this to a script, which does nothing unless `is_still_out_of_step`."""
    live: set[SessionName]
    versions: dict[SessionName, int]
    """The version of each session's last copy."""
    has_gone_back: bool
    """Redis may be behind what has really happened, as after a restore."""


Repair = Callable[[Rebuild], Awaitable[None]]


class Directory:
    """Checks each partition's generations in the two stores, and rebuilds the markers where they disagree.

    While both are whole, Redis's `confirmed` <= SQL's generation <= Redis's `issued`.
    """

    def __init__(self, redis: Database, sql: SqlDatabase, tables: ArchiveTables, generations: Generations) -> None:
        self._redis = redis
        self._sql = sql
        self._tables = tables
        self._generations = generations
        self._rebuilding = asyncio.Lock()
        self.is_checked = False
        """Whether every partition has been checked since this process began."""

    async def check(self, partitions: Iterable[int], repair: Repair | None) -> None:
        """Return once these partitions agree. The first check of a process covers them all."""
        async with self._rebuilding:
            each = dict.fromkeys(partitions if self.is_checked else range(PARTITIONS), 0)
            # In this order, no write that another replica makes meanwhile can look like a loss.
            before = await self._redis.script_across("read_generations", each)
            stored = await self._generations.stored(each)
            issued = {at: pair[0] for at, pair in (await self._redis.script_across("read_generations", each)).items()}
            behind = {at for at in each if stored[at] < 0 or 0 < issued[at] < stored[at]}
            if behind and not self.is_checked:
                # Services are stopped for a restore, which takes back even the partitions in which it does not show.
                behind = set(each)
            astray = [at for at in each if at in behind or not issued[at] or before[at][1] > stored[at]]
            if used := [at for at in astray if issued[at] or stored[at]]:
                log.warning("Redis and the database disagree; rebuilding from the database", partitions=len(used))
            stamps = await self._redis.script_across("begin_rebuild", dict.fromkeys(used, 0))
            for at in used:
                await self._rebuild(at, issued[at], stored[at], at in behind, repair)
            if absent := [{"number": at, "generation": 0, "deleted": 0} for at in each if stored[at] < 0]:
                await self._sql.write(lambda connection: add_rows(connection, self._tables.partitions, absent))
            agreed = {at: (issued[at], max(stored[at], 0), stamps.get(at, False)) for at in astray}
            await self._redis.script_across("finish_rebuild", agreed, replicated=True)
            self.is_checked = True

    async def _rebuild(
        self, partition: int, issued: int, stored: int, has_gone_back: bool, repair: Repair | None
    ) -> None:
        copies = self._tables.copies.c
        # The markers are read first, since each of them had its row by then.
        fields = await self._read_fields(partition)
        rows = await self._sql.fetch(select(copies.name, copies.version).where(in_partition(copies.key, partition)))
        versions = {SessionName.parse(name.encode()): version for name, version in rows}
        markers = {field for field in fields if b" " not in field} - {b"issued", b"confirmed", b"rebuilding"}
        # Where SQL is the later of the two, a marker with no row is that of a deleted session. Otherwise its copy is
        # lost, or in another database, and the marker keeps the session from starting again empty.
        gone = markers - {name.marker for name in versions} if issued < stored else set()
        args = {"issued": issued, "is_restored": stored < 0}
        for some in batches(map(tuple, rows)):
            for name in await self._redis.script("rebuild_directory", partition, copies=some, gone=[], **args):
                log.warning("a session has gone back to its restored copy", **SessionName.parse(name)._asdict())
        for dropped in batches(gone):
            await self._redis.script("rebuild_directory", partition, copies=[], gone=dropped, **args)
        if repair:
            live = {SessionName.parse(field) for field in fields if b" " in field}
            await repair(Rebuild(partition, issued, live, versions, has_gone_back))

    async def _read_fields(self, partition: int) -> set[bytes]:
        key, fields, cursor = self._redis.key(partition, ArchiveKey.DIRECTORY), set[bytes](), 0
        while True:
            cursor, found = await self._redis.command("HSCAN", key, cursor, "COUNT", 1000)
            fields.update(found)
            if not cursor:
                return fields
