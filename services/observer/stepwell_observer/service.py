"""Puts the observer together."""

import contextlib
from dataclasses import dataclass

from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._redis.database import Database
from stepwell._redis.migration import migrate
from stepwell._serving.host import Host
from stepwell._serving.telemetry import exports_spans
from stepwell._sql.database import SqlDatabase
from stepwell.v1 import direct_usage_pb2, feed_pb2, trace_pb2, usage_pb2
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell_observer.collector import Collector
from stepwell_observer.console import make_app
from stepwell_observer.direct_usage import DirectUsageServicer
from stepwell_observer.migration import Format1Migration
from stepwell_observer.retention import Pruner
from stepwell_observer.servicers import TraceServicer
from stepwell_observer.usage import UsageServicer


async def setup(host: Host) -> None:
    database = await _open_database(host)
    state = host.connect("state").batched
    exporter = None
    if exports_spans():
        from stepwell_observer.export import Exporter

        exporter = Exporter.open(host, database)
    collector, pruner = Collector(database, FeedServiceStub(state), exporter), Pruner(database, host.settings)
    traces = TraceServicer(database, RunStateServiceStub(state), collector, host.settings.retention.traces)
    host.serve(trace_pb2.DESCRIPTOR, "TraceService", traces)
    host.serve(usage_pb2.DESCRIPTOR, "UsageService", UsageServicer(database))
    host.serve(feed_pb2.DESCRIPTOR, "TraceAdminService", traces, internal=True)
    host.serve(direct_usage_pb2.DESCRIPTOR, "DirectUsageService", DirectUsageServicer(database), internal=True)
    host.serve_http(make_app(host))
    host.tasks.repeat(collector.collect_and_pause, 0)
    host.tasks.repeat(pruner.prune, pruner.pause)


@dataclass
class _RedisOwner:
    """Owns the connection to Redis and its tasks, which last only as long as the service's start."""

    settings: Settings
    tasks: Tasks
    resources: contextlib.AsyncExitStack


async def _open_database(host: Host) -> SqlDatabase:
    """Open SQL, and move into it whatever an earlier release has left in Redis."""
    async with contextlib.AsyncExitStack() as resources:
        owner = _RedisOwner(host.settings, Tasks(), resources)
        try:
            redis = await Database.open(owner, "observer")
            database = await SqlDatabase.open(host, "observer", required=not redis.is_ready)
            await migrate(redis, Format1Migration(redis, database).steps)
        finally:
            await owner.tasks.close()
    return database
