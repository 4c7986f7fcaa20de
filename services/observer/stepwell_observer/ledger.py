"""The usage ledger: a rollup for each day, and a finer one for each session, which is deleted with the session.

A rollup is a hash. Each field is a packed list of keys, and its value the packed sums of COUNTERS.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgpack

from stepwell._redis.database import Database, escape
from stepwell._wire.budgets import to_nanos
from stepwell._wire.ids import PARTITIONS, partition_of
from stepwell.v1.feed_pb2 import FeedEntry, TraceBatch
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell_observer.keys import Key

COUNTERS = (
    *("model_calls", "tool_calls", "input_tokens", "cached_tokens", "output_tokens", "total_tokens"),
    *("estimated_calls", "unpriced_calls", "nanos"),
)
_KEPT_DAYS = 400
_ROLLUPS_AT_ONCE = 256


class UsageEntry(NamedTuple):
    """Holds the counters of one combination of keys in a rollup."""

    day: int
    """The number of days since 1970, in UTC."""
    session: str
    run: str
    user: str
    agent: str
    model: str
    tool: str
    counters: list[int]


class Ledger:
    """Adds steps to the rollups, and reads them back."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def count(self, entries: Iterable[tuple[FeedEntry, TraceBatch]]) -> None:
        """Add the entries' steps to the ledger. An entry that is delivered again is counted once."""
        each = defaultdict(list)
        for entry, batch in entries:
            steps = (record.step for record in batch.records)
            increments = [_encode_step(entry, step) for step in steps if step.kind and not step.replayed]
            if increments or entry.erased:
                tenant, session = entry.session.tenant, entry.session.session_id
                each[partition_of(tenant, session)].append((entry.cursor, escape(tenant), escape(session), increments))
        await self._database.script_across("count_usage", each, kept_days=_KEPT_DAYS)

    async def days(self, tenant: str, first: int, last: int) -> AsyncIterator[UsageEntry]:
        """Yield every entry of the days from `first` to `last`."""
        rollups = await self._find(tenant, first=first, last=last)
        async for day, keys, counters in self._read(Key.DAY_USAGE, tenant, rollups):
            yield UsageEntry._make((int(day), "", "", *keys, counters))

    async def sessions(self, tenant: str, first: int, only: str | None) -> AsyncIterator[UsageEntry]:
        """Yield every entry of one session, or of those that have taken a step since the day `first`."""
        if only is None:
            rollups = await self._find(tenant, first=first, last="+inf", sessions=True)
        else:
            rollups = [(partition_of(tenant, only), escape(only))]
        async for session, (day, *keys), counters in self._read(Key.SESSION_USAGE, tenant, rollups):
            yield UsageEntry._make((day, unquote(session), *keys, counters))

    async def _find(self, tenant: str, **args: Any) -> list[tuple[int, str]]:
        everywhere = dict.fromkeys(range(PARTITIONS), 0)
        found = await self._database.script_across("find_rollups", everywhere, tenant=escape(tenant), **args)
        return [(partition, name.decode()) for partition, names in found.items() for name in names]

    async def _read(
        self, key: Key, tenant: str, rollups: list[tuple[int, str]]
    ) -> AsyncIterator[tuple[str, list[Any], list[int]]]:
        database, unread = self._database, iter(rollups)
        while some := list(itertools.islice(unread, _ROLLUPS_AT_ONCE)):
            keys = (database.key(partition, key, escape(tenant), name) for partition, name in some)
            hashes = await asyncio.gather(*(database.command("HGETALL", one) for one in keys))
            for (_, name), fields in zip(some, hashes, strict=True):
                for field, counters in fields.items():
                    yield name, msgpack.unpackb(field), msgpack.unpackb(counters)


def _encode_step(entry: FeedEntry, step: Step) -> tuple[int, bytes, bytes, tuple[int, ...]]:
    usage, day, is_model = step.usage, step.start_time.seconds // 86400, step.kind == STEP_KIND_MODEL
    keys = (entry.user_id, entry.agent, *((step.name, step.parent_tool) if is_model else ("", step.name)))
    tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.total_tokens
    counters = (is_model, not is_model, *tokens, usage.estimated, step.unpriced, to_nanos(usage.usd))
    return day, msgpack.packb(keys), msgpack.packb((day, entry.run_id, *keys)), tuple(map(int, counters))
