"""Puts the observer together."""

from stepwell._redis.database import Database
from stepwell._serving.host import Host
from stepwell._serving.telemetry import exports_spans
from stepwell.v1 import feed_pb2, trace_pb2, usage_pb2
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell_observer.collector import PAUSE_SECONDS, Collector
from stepwell_observer.console import make_app
from stepwell_observer.keys import Key
from stepwell_observer.ledger import Ledger
from stepwell_observer.servicers import TraceServicer
from stepwell_observer.usage import UsageServicer


async def setup(host: Host) -> None:
    database = await Database.open(host, "observer", Key)
    state = host.connect("state").batched
    traces = TraceServicer(database, RunStateServiceStub(state))
    host.serve(trace_pb2.DESCRIPTOR, "TraceService", traces)
    host.serve(usage_pb2.DESCRIPTOR, "UsageService", UsageServicer(Ledger(database)))
    host.serve(feed_pb2.DESCRIPTOR, "TraceAdminService", traces, internal=True)
    host.serve_http(make_app(host))
    exporter = None
    if exports_spans():
        from stepwell_observer.export import Exporter

        exporter = Exporter.open(host, database)
    host.tasks.repeat(Collector(database, FeedServiceStub(state), exporter).collect, PAUSE_SECONDS)
