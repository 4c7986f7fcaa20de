"""Moves trace records from state's feed into the observer's keys."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import structlog
from google.protobuf.message import DecodeError
from prometheus_client import Counter

from stepwell._redis.database import Database
from stepwell.v1.feed_pb2 import FeedEntry, ReadFeedRequest, TraceBatch
from stepwell_observer.ledger import Ledger
from stepwell_observer.traces import SessionTraces, TraceUpdate

if TYPE_CHECKING:
    from stepwell.v1.feed_pb2_grpc import FeedServiceAsyncStub
    from stepwell_observer.export import Exporter

log = structlog.get_logger()

_STORED = Counter("stepwell_trace_steps_stored", "Records added to traces. A redelivered one counts once.")

PAUSE_SECONDS = 0.15
"""The pause between two passes. No run waits for the observer, so it lets entries gather and takes many with one call.
"""


class Collector:
    """Reads state's feed, and writes its entries to the traces, the usage ledger and the exporter."""

    def __init__(self, database: Database, feed: "FeedServiceAsyncStub", exporter: "Exporter | None" = None) -> None:
        self._exporter = exporter
        self._database = database
        self._ledger = Ledger(database)
        self._feed = feed
        self._reader = uuid.uuid4().hex
        self._stored: dict[int, str] = {}

    async def collect(self) -> None:
        """Store the feed's next entries. The next pass acknowledges them, so a failure here means a redelivery."""
        response = await self._feed.ReadFeed(ReadFeedRequest(reader=self._reader, acknowledged=self._stored))
        self._stored = {}
        entries = list(_parse_batches(response.entries))
        # The ledger goes first, so that whoever has seen a step in its trace finds it in the ledger too.
        await self._ledger.count(entries)
        await asyncio.gather(*(self._store(*session, new) for session, new in _by_session(entries).items()))
        self._stored = dict(response.cursors)
        if self._exporter:
            await self._exporter.export(entries)

    async def _store(self, tenant: str, session_id: str, update: TraceUpdate) -> None:
        _STORED.inc(await SessionTraces(self._database, tenant, session_id).store(update))


def _parse_batches(entries: Iterable[FeedEntry]) -> Iterator[tuple[FeedEntry, TraceBatch]]:
    for entry in entries:
        try:
            yield entry, TraceBatch.FromString(entry.trace)
        except DecodeError:
            # Left unacknowledged, it would hold up every later trace.
            log.error("skipped a malformed trace record", run=entry.run_id, position=entry.position)


def _by_session(entries: Iterable[tuple[FeedEntry, TraceBatch]]) -> dict[tuple[str, str], TraceUpdate]:
    updates: dict[tuple[str, str], TraceUpdate] = defaultdict(TraceUpdate)
    for entry, batch in entries:
        session = entry.session.tenant, entry.session.session_id
        if entry.erased:
            updates[session] = TraceUpdate(erased=True)
        elif not entry.HasField("ended"):
            updates[session].add(entry.run_id, entry.position, batch)
    return updates
