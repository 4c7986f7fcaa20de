"""Deletes what has passed its time."""

import asyncio
import time

import structlog
from sqlalchemy import select

from stepwell._config.settings import RetentionSettings
from stepwell._sql.columns import batches
from stepwell.errors import Unavailable
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell_state.partitions import PartitionRouter
from stepwell_state.tables import SESSIONS

log = structlog.get_logger()

PAUSE_SECONDS = 1.0

_FOUND_AT_ONCE, _EXPIRED_AT_ONCE = 500, 8


class Retention:
    """Begins the deletion of sessions that have been idle too long or were made for one run, and drops old events.

    A scheduler's sweep finishes each deletion. The session is named here again until then, which keeps this from
    getting ahead of the schedulers.
    """

    def __init__(self, partitions: PartitionRouter, settings: RetentionSettings) -> None:
        self._partitions = partitions
        self._archive = partitions.archive
        self._idle_us = max(1, round(settings.idle * 10**6)) if settings.idle else None

    async def sweep(self) -> None:
        now_us, columns = time.time_ns() // 1000, SESSIONS.c
        for column, age_us in ((columns.discard_us, 0), (columns.idle_us, self._idle_us)):
            if age_us is not None:
                due = select(columns.tenant, columns.id).where(column <= now_us - age_us).order_by(column)
                for some in batches(await self._archive.sql.fetch(due.limit(_FOUND_AT_ONCE)), _EXPIRED_AT_ONCE):
                    await asyncio.gather(
                        *(self._expire(SessionRef(tenant=tenant, session_id=id)) for tenant, id in some)
                    )
        await self._archive.copies.delete_expired()

    async def _expire(self, session: SessionRef) -> None:
        try:
            await self._partitions.on_session("expire_session", session, idle_us=self._idle_us)
        except Unavailable:
            raise
        except Exception:
            # It is the oldest at each pass, and would keep every other session from its turn.
            log.exception("could not expire a session", tenant=session.tenant, session=session.session_id)
