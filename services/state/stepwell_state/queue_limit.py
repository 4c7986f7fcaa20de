"""Holds each tenant to its limit of queued runs, which lie in partitions that no one script can count."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from stepwell._redis.database import Database, escape
from stepwell._wire.ids import PARTITIONS


@dataclass
class _Estimate:
    """Holds what this replica knows of the length of one tenant's queue."""

    counted: int
    admitted: int = 0
    """Admissions that the count may have missed."""
    under_way: int = 0
    counting: asyncio.Task[None] | None = None


class QueueLimiter:
    """Limits a tenant's queued runs, by adding this replica's admissions to its last count.

    It counts again before it refuses.

    One replica never passes the limit. Each further one can pass it by a sixteenth, which is how many runs it admits
    before it counts again.
    """

    def __init__(self, database: Database, limit: int) -> None:
        self._database = database
        self.limit = limit
        self._estimates: dict[str, _Estimate] = {}

    @contextlib.asynccontextmanager
    async def admit(self, tenant: str) -> AsyncIterator[bool]:
        """Says whether the tenant has room for a run that is stored within the block."""
        if (estimate := self._estimates.get(tenant)) is None:
            estimate = self._estimates[tenant] = _Estimate(counted=self.limit)
        if not self._has_room(estimate) or estimate.admitted - estimate.under_way > self.limit // 16:
            if estimate.counting is None or estimate.counting.done():
                estimate.counting = asyncio.create_task(self._count(tenant, estimate))
            await asyncio.shield(estimate.counting)
        room = self._has_room(estimate)
        estimate.admitted += room
        estimate.under_way += room
        try:
            yield room
        finally:
            estimate.under_way -= room

    def _has_room(self, estimate: _Estimate) -> bool:
        return estimate.counted + estimate.admitted < self.limit

    async def _count(self, tenant: str, estimate: _Estimate) -> None:
        stored = estimate.admitted - estimate.under_way
        everywhere = dict.fromkeys(range(PARTITIONS), 0)
        counts = await self._database.script_across("count_queued", everywhere, tenant=escape(tenant))
        estimate.counted = sum(counts.values())
        estimate.admitted -= stored
