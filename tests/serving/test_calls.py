"""Batches, errors and spans, seen through small servicers that do what each test needs."""

import asyncio
import contextlib
from collections import defaultdict

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepwell._auth.principal import Role
from stepwell._auth.rules import RULES, Rule
from stepwell._config import Settings
from stepwell._serving.batch_server import BatchServicer
from stepwell._serving.host import Host
from stepwell._wire.status import from_rpc_error
from stepwell.errors import SessionBusy, StepwellError, Unavailable
from stepwell.v1 import cluster_pb2 as pb
from stepwell.v1.cluster_pb2_grpc import ClusterServiceStub
from stepwell.v1.feed_pb2 import ReadFeedRequest
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from tests.support.redis import free_port
from tests.support.waiting import eventually


class Servicer:
    def __init__(self):
        self.errors, self.spans = [], []
        self.waiting, self.proceed, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def Sweep(self, request, caller):
        self.spans.append(trace.get_current_span().get_span_context())
        if self.errors:
            raise self.errors.pop()
        return pb.SweepResponse(cursors=request.cursors)

    async def Heartbeat(self, request, caller):
        self.waiting.set()
        await self.proceed.wait()
        return pb.HeartbeatResponse(members=[request.member])

    async def Revoke(self, request, caller):
        return pb.RevokeResponse()

    async def Subscribe(self, request, caller):
        try:
            yield pb.SubscribeResponse(ring_changed=True)
            await self.proceed.wait()
            if self.errors:
                raise self.errors.pop()
        finally:
            self.ended.set()

    MeasureVersions = None


def hosting(servicer, port=0, internal=True):
    async def setup(host):
        host.serve(pb.DESCRIPTOR, "ClusterService", servicer, internal=internal)

    return Host(Settings(), "127.0.0.1", port).running(setup)


@pytest.fixture
def servicer():
    return Servicer()


@pytest.fixture
async def channel(servicer, connect):
    async with hosting(servicer) as host:
        yield connect(host)


async def test_calls_made_together_share_a_batch_and_a_slow_one_holds_up_none(servicer, connect, monkeypatch):
    sizes, exchange = [], BatchServicer.Exchange

    async def counted(requests):
        async for request in requests:
            sizes.append(len(request.calls))
            yield request

    monkeypatch.setattr(BatchServicer, "Exchange", lambda self, calls, caller: exchange(self, counted(calls), caller))
    async with hosting(servicer) as host:
        stub = ClusterServiceStub(connect(host).batched)
        slow = asyncio.create_task(stub.Heartbeat(pb.HeartbeatRequest()))
        await servicer.waiting.wait()

        responses = await asyncio.gather(*(stub.Sweep(pb.SweepRequest(cursors={0: n})) for n in range(100)))

        assert [response.cursors[0] for response in responses] == list(range(100))
        assert sizes == [1, 100]
        servicer.proceed.set()
        await slow


async def test_a_batched_call_repeats_an_outage_and_raises_any_other_error(servicer, channel):
    stub = ClusterServiceStub(channel.batched)
    servicer.errors = [KeyError("secret"), SessionBusy("busy"), Unavailable("away"), Unavailable("away")]

    with pytest.raises(SessionBusy, match="busy"):
        await stub.Sweep(pb.SweepRequest())
    with pytest.raises(StepwellError, match=r"^Sweep failed with KeyError; see the log$"):
        await stub.Sweep(pb.SweepRequest())
    with pytest.raises(StepwellError, match="check the services' addresses"):
        await FeedServiceStub(channel.batched).ReadFeed(ReadFeedRequest())


async def test_a_graceful_stop_answers_the_calls_in_flight_and_later_ones_reach_the_successor(servicer, connect):
    port = free_port()
    async with hosting(servicer, port) as host:
        stub = ClusterServiceStub(connect(host).batched)
        servicer.proceed = host.closing
        in_flight = asyncio.create_task(stub.Heartbeat(pb.HeartbeatRequest(member={"name": "a"})))
        await servicer.waiting.wait()
    assert (await in_flight).members[0].name == "a"

    with pytest.raises(Unavailable, match=host.address):
        await stub.Sweep(pb.SweepRequest(), timeout=0.05)
    later = asyncio.create_task(stub.Sweep(pb.SweepRequest(cursors={1: 2})))
    async with hosting(Servicer(), port):
        assert (await later).cursors == {1: 2}


@pytest.fixture
def spans(monkeypatch, traced):
    """The spans that end, if `traced`. It also lets a host serve ClusterService as a public service."""
    exporter = InMemorySpanExporter()
    monkeypatch.setitem(RULES, "ClusterService", defaultdict(lambda: Rule(Role.CALLER)))
    if traced:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        # The public setter works once a process, and would leave tracing on for every later test.
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter


@pytest.mark.parametrize("traced", [False, True])
async def test_a_public_call_runs_in_its_callers_trace_even_with_no_exporter(servicer, connect, spans, traced):
    async with hosting(servicer, internal=False) as host:
        stub = ClusterServiceStub(connect(host).direct)
        await stub.Sweep(pb.SweepRequest(), metadata=[("traceparent", f"00-{0xA:032x}-{0xB:016x}-01")])
        await stub.Sweep(pb.SweepRequest(), metadata=[("traceparent", "nonsense"), ("other-bin", b"\xff")])
    joined, alone = servicer.spans

    assert (joined.trace_id, joined.span_id == 0xB) == (0xA, not traced)
    assert (alone.trace_id == 0xA, alone.is_valid) == (False, traced)


@pytest.mark.parametrize("traced", [True])
async def test_a_span_names_its_call_and_is_an_error_only_by_the_servers_fault(servicer, connect, spans):
    servicer.errors = [KeyError("private"), SessionBusy("busy")]
    async with hosting(servicer, internal=False) as public, hosting(Servicer()) as internal:
        for host in (public, public, public, internal):
            with contextlib.suppress(grpc.aio.AioRpcError):
                await ClusterServiceStub(connect(host).direct).Sweep(pb.SweepRequest())
    ended = spans.get_finished_spans()

    assert [(span.attributes["rpc.grpc.status_code"], span.status.description) for span in ended] == [
        (SessionBusy.code.value[0], None),
        (StepwellError.code.value[0], "Sweep failed with KeyError; see the log"),
        (0, None),
    ]
    assert {
        (span.name, span.kind, span.attributes["rpc.service"], span.attributes["net.peer.ip"]) for span in ended
    } == {("/stepwell.v1.ClusterService/Sweep", trace.SpanKind.SERVER, "stepwell.v1.ClusterService", "127.0.0.1")}


@pytest.mark.parametrize("traced", [False, True])
async def test_streams_errors_and_cancels_are_the_same_with_opentelemetry_on(servicer, connect, spans, traced):
    async with hosting(servicer, internal=False) as host:
        stub = ClusterServiceStub(connect(host).direct)

        cancelled = stub.Subscribe(pb.SubscribeRequest())
        assert (await cancelled.read()).ring_changed
        cancelled.cancel()
        await servicer.ended.wait()

        servicer.proceed.set()
        assert [response.ring_changed async for response in stub.Subscribe(pb.SubscribeRequest())] == [True]

        servicer.errors = [SessionBusy("unary"), SessionBusy("stream")]
        aborted = stub.Subscribe(pb.SubscribeRequest())
        assert (await aborted.read()).ring_changed
        for call, message in ((aborted.read, "stream"), (lambda: stub.Sweep(pb.SweepRequest()), "unary")):
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await call()
            error = from_rpc_error(caught.value, "the service")
            assert (caught.value.code(), type(error), str(error)) == (SessionBusy.code, SessionBusy, message)

        assert await eventually(lambda: len(spans.get_finished_spans()) == (4 if traced else 0))
