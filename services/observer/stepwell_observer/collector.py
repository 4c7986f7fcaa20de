"""Moves trace records from state's feed into SQL."""

import asyncio
import collections
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import structlog
from google.protobuf.message import DecodeError
from prometheus_client import Counter

from stepwell._concurrency.activity import SAFETY_SECONDS
from stepwell._concurrency.tasks import wait_for
from stepwell._serving.batch_channel import DEFAULT_TIMEOUT_SECONDS
from stepwell._sql.database import SqlDatabase
from stepwell.v1.feed_pb2 import FeedEntry, ReadFeedRequest, TraceBatch
from stepwell_observer.intake import take_in

if TYPE_CHECKING:
    from stepwell.v1.feed_pb2_grpc import FeedServiceAsyncStub
    from stepwell_observer.export import Exporter

log = structlog.get_logger()

_STORED = Counter("stepwell_trace_steps_stored", "Records added to traces. A redelivered one counts once.")

_PAUSE_SECONDS, _BUSY_PAUSE_SECONDS = 0.15, 0.7
"""No run waits for the observer, so it lets entries gather. A pass costs by the row, and a row holds all that one run
has done since the last. Even the longer pause is less than GetTrace waits for a record that another replica stores."""
_BUSY_ENTRIES = 6
_BACKLOG_BYTES, _PARTITION_BACKLOG_BYTES = 4 * 2**20, 96 * 2**10
"""These are near the most that one read of the feed gives, so more may be waiting."""


class Collector:
    """Reads state's feed, and writes its entries to the traces, the usage ledger and the exporter."""

    def __init__(self, database: SqlDatabase, feed: "FeedServiceAsyncStub", exporter: "Exporter | None" = None) -> None:
        self._exporter = exporter
        self._database = database
        self._feed = feed
        self._reader = uuid.uuid4().hex
        self._stored: dict[int, str] = {}
        self._write_failed = False
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        """Cut the present or the next pause short, since somebody waits for a record."""
        self._hurried.set()

    async def collect_and_pause(self) -> None:
        self._hurried.clear()
        await wait_for(self._hurried, _pause_after(await self.collect(SAFETY_SECONDS)))

    async def collect(self, idle_wait: float = 0) -> Sequence[FeedEntry]:
        """Store and return the feed's next entries. The next pass acknowledges them, so a failure means redelivery."""
        if self._write_failed:
            # Through an outage of SQL, state must not send the same megabytes several times a second.
            await self._database.read(lambda _: None)
            self._write_failed = False
        idle_wait_ms = round(1000 * idle_wait)
        request = ReadFeedRequest(reader=self._reader, acknowledged=self._stored, idle_wait_ms=idle_wait_ms)
        response = await self._feed.ReadFeed(request, timeout=idle_wait + DEFAULT_TIMEOUT_SECONDS)
        self._stored = {}
        entries = list(_parse_batches(response.entries))
        if changes := [(entry, batch) for entry, batch in entries if not entry.HasField("ended")]:
            self._write_failed = True
            _STORED.inc(await self._database.write(lambda connection: take_in(connection, changes)))
            self._write_failed = False
        self._stored = dict(response.cursors)
        if self._exporter:
            await self._exporter.export(entries)
        return response.entries


def _parse_batches(entries: Iterable[FeedEntry]) -> Iterator[tuple[FeedEntry, TraceBatch]]:
    for entry in entries:
        try:
            batch = TraceBatch.FromString(entry.trace)
        except DecodeError:
            # Left unacknowledged, it would hold up every later trace.
            log.error("skipped a malformed trace record", run=entry.run_id, position=entry.position)
            continue
        for record in batch.records if batch.content_bucket else ():
            record.content_bucket = batch.content_bucket
        yield entry, batch


def _pause_after(entries: Sequence[FeedEntry]) -> float:
    if len(entries) < _BUSY_ENTRIES:
        return _PAUSE_SECONDS
    sizes = collections.Counter[int]()
    for entry in entries:
        sizes[entry.partition] += len(entry.trace)
    is_behind = sizes.total() >= _BACKLOG_BYTES or max(sizes.values()) >= _PARTITION_BACKLOG_BYTES
    return _PAUSE_SECONDS if is_behind else _BUSY_PAUSE_SECONDS
