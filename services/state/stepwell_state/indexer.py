"""Keeps the index of sessions and runs in step with Redis, and tells a search when it may go ahead.

No run waits for this. Each script notes in Redis what it has changed, and a pass here writes those records' rows.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection

from stepwell._archive.archive import Archive
from stepwell._wire.ids import PARTITIONS
from stepwell_state import records
from stepwell_state.index_rows import Change, write_changes

PAUSE_SECONDS = 1.0

_BUSY_CHANGES, _BUSY_PAUSE_SECONDS = 16, 2.0
# One script reads a round's changes, and Redis serves nobody else meanwhile.
_ROUND_CHANGES = 500
_ROUND_BYTES = 4 * 2**20


class Indexer:
    """Writes what has changed in Redis to the index in SQL."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._redis = archive.redis
        self._writing = asyncio.Lock()
        self._next_pass: set[int] = set()
        """The partitions that are waited for, until a pass begins on them."""
        self._written = 0

    async def sweep(self) -> None:
        """Catch up, and under load let changes gather, so that fewer runs are written once for each of their states."""
        self._written = 0
        await self.catch_up()
        if self._written > _BUSY_CHANGES:
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def catch_up(self, partitions: Iterable[int] = range(PARTITIONS)) -> None:
        """Return once the index has every change that these partitions had when this was called."""
        if not (behind := await self._count_changes(partitions)):
            return
        # Those who wait share one pass. Under load there are always new changes, so with a pass for each, the queue
        # would grow faster than it moved.
        (shared := self._next_pass).update(behind)
        async with self._writing:
            if shared is self._next_pass:
                self._next_pass = set()
            while shared:
                shared.intersection_update(behind := await self._count_changes(shared))
                shared.difference_update(await self._write_round(behind) if behind else ())

    async def _count_changes(self, partitions: Iterable[int]) -> dict[int, int]:
        counts = await self._redis.script_across("find_changes", dict.fromkeys(partitions, 0), quiet=True)
        return {at: count for at, count in counts.items() if count}

    async def _write_round(self, behind: Mapping[int, int]) -> list[int]:
        """Write some partitions' changes, and return the partitions that then had no more."""
        chosen, room = [], _ROUND_CHANGES
        for at, count in behind.items():
            if room > 0:
                chosen.append(at)
                room -= count
        stored = await self._archive.stored_generations(chosen)
        # A failover must not take back what SQL is about to hold.
        replies = await self._redis.script_across(
            "read_changes", stored, replicated=True, count=_ROUND_CHANGES, size=_ROUND_BYTES
        )
        if astray := [at for at, reply in replies.items() if not reply]:
            await self._archive.check(astray)
        read: dict[int, list[Any]] = {at: records.unpack(reply) for at, reply in replies.items() if reply}

        def write(connection: Connection) -> dict[int, int]:
            rows = self._archive.generations.lock(connection, read)
            latest = {at: read[at][0] for at, row in rows.items() if read[at][0] > row.generation}
            self._archive.generations.advance(connection, rows, latest)
            write_changes(connection, [Change(latest[at], *one) for at in latest for one in read[at][2]])
            return latest

        written = await self._archive.sql.write(write)
        await self._redis.script_across("confirm_changes", written)
        self._written += sum(len(read[at][2]) for at in written)
        return [at for at in written if not read[at][1]]
