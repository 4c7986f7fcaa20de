"""Deletes the content, records and usage that have passed their retention."""

import functools
import time

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select, tuple_

from stepwell._config import Settings
from stepwell._sql.database import SqlDatabase
from stepwell_observer.cursors import lock_partitions
from stepwell_observer.tables import AGENT_USAGE, CONTENT, DAY_USAGE, RECORDS, SESSION_USAGE, USER_USAGE

_BATCH_ROWS = 500
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


class Pruner:
    """Deletes old rows, in transactions that are short enough not to hold up the collector."""

    def __init__(self, database: SqlDatabase, settings: Settings) -> None:
        self._database = database
        self._retention = settings.retention
        ages = filter(None, (settings.traces.content_retention, settings.retention.traces))
        self.pause = max(min([_LONGEST_PAUSE_SECONDS, *(age / 10 for age in ages)]), _SHORTEST_PAUSE_SECONDS)
        """The seconds from one pass to the next."""

    async def prune(self, now: float | None = None) -> None:
        """Delete all that has passed its retention at a time, which by default is the present."""
        now = time.time() if now is None else now
        first_day = int((now - self._retention.usage) // 86400)
        jobs = [
            functools.partial(_delete_batch, table=table, where=where)
            for table, where in (
                (CONTENT, CONTENT.c.bucket.between(1, int(now))),
                *((sums, sums.c.day < first_day) for sums in (DAY_USAGE, AGENT_USAGE, USER_USAGE, SESSION_USAGE)),
            )
        ]
        if self._retention.traces:
            jobs.append(functools.partial(_delete_records, before=int(now - self._retention.traces)))
        while jobs:
            jobs = [job for job in jobs if await self._database.write(job) == _BATCH_ROWS]


def _delete_batch(connection: Connection, table: Table, where: ColumnElement[bool]) -> int:
    # Skipping what another transaction has locked, this never waits, and so cannot deadlock.
    batch = select(*table.primary_key).where(where).limit(_BATCH_ROWS).with_for_update(skip_locked=True)
    return connection.execute(delete(table).where(tuple_(*table.primary_key).in_(batch.correlate(None)))).rowcount


def _delete_records(connection: Connection, before: int) -> int:
    is_old = RECORDS.c.stored_at < before
    if not (sessions := set(connection.scalars(select(RECORDS.c.session_key).where(is_old).limit(_BATCH_ROWS)))):
        return 0
    # Two replicas that each deleted half of a session's records would both leave its content.
    lock_partitions(connection, (key[0] for key in sessions))
    deleted = _delete_batch(connection, RECORDS, is_old & RECORDS.c.session_key.in_(sessions))
    # Bucket 0 has no expiry of its own, and any record of the session may share its blobs.
    is_unused = ~exists().where(RECORDS.c.session_key == CONTENT.c.session_key)
    connection.execute(delete(CONTENT).where(CONTENT.c.session_key.in_(sessions), CONTENT.c.bucket == 0, is_unused))
    return deleted
