"""Deletes what has passed its time."""

import asyncio
import math
import time

import structlog
from sqlalchemy import ColumnElement, select

from stepwell._config.settings import RetentionSettings
from stepwell._sql.columns import batches
from stepwell._sql.database import SqlDatabase
from stepwell.errors import Unavailable
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell_state.partitions import PartitionRouter
from stepwell_state.tables import SESSIONS

log = structlog.get_logger()

PAUSE_SECONDS = 1.0

_FOUND_AT_ONCE, _EXPIRED_AT_ONCE = 500, 8


class Retention:
    """Drops old events, and begins to delete sessions that are long idle, past their TTL, or were made for one run.

    A scheduler's sweep finishes each deletion. The session is named here again until then, which keeps this from
    getting ahead of the schedulers.
    """

    def __init__(self, partitions: PartitionRouter, settings: RetentionSettings) -> None:
        self._partitions = partitions
        self._archive = partitions.archive
        self._idle_us = max(1, round(settings.idle * 10**6)) if settings.idle else None
        self._shortest = min(filter(None, (settings.events, settings.idle)), default=math.inf)

    async def sweep(self) -> float:
        """Give the seconds for which the next pass can wait: a small part of the time for which anything is kept."""
        await self._expire_all(await find_due(self._archive.sql, SESSIONS.c.discard_us, _FOUND_AT_ONCE))
        if self._idle_us is not None:
            await self._expire_all(await find_due(self._archive.sql, SESSIONS.c.idle_us, _FOUND_AT_ONCE, self._idle_us))
        return 0 if await self._archive.copies.delete_expired() else self._shortest / 10

    async def sweep_ttls(self, limit: int) -> None:
        """Those whose TTL keeps the latest state are left to the schedulers, which can read a checkpoint."""
        await self._expire_all(await find_due(self._archive.sql, SESSIONS.c.expire_us, limit))

    async def _expire_all(self, sessions: list[SessionRef]) -> None:
        for some in batches(sessions, _EXPIRED_AT_ONCE):
            await asyncio.gather(*map(self._expire, some))

    async def _expire(self, session: SessionRef) -> None:
        try:
            await self._partitions.on_session("expire_session", session, idle_us=self._idle_us)
        except Unavailable:
            raise
        except Exception:
            # It is the oldest at each pass, and would keep every other session from its turn.
            log.exception("could not expire a session", tenant=session.tenant, session=session.session_id)


async def find_due(sql: SqlDatabase, column: ColumnElement[int], limit: int, age_us: int = 0) -> list[SessionRef]:
    """Return the sessions, live or archived, whose time in this column of the index is this long past, oldest first."""
    due = select(SESSIONS.c.tenant, SESSIONS.c.id).where(column <= time.time_ns() // 1000 - age_us).order_by(column)
    return [SessionRef(tenant=tenant, session_id=id) for tenant, id in await sql.fetch(due.limit(limit))]
