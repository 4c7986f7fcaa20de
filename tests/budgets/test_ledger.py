"""The observer's side, on a lone Redis and on a cluster."""

import pytest

from stepwell._auth.principal import Principal, Role
from stepwell._redis.database import Database
from stepwell.v1.checkpoint_pb2 import BeginDeletionRequest, EraseSessionRequest, SessionRef
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.feed_pb2 import ReadFeedRequest, TraceBatch, TraceRecord
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from stepwell.v1.run_pb2 import Usage
from stepwell.v1.trace_pb2 import Step
from stepwell.v1.usage_pb2 import ListUsageRequest
from stepwell_observer import usage
from stepwell_observer.collector import Collector
from stepwell_observer.keys import Key
from stepwell_observer.ledger import Ledger
from stepwell_observer.traces import SessionTraces
from tests.toolgateway.held_runs import hold_run


class Books:
    """Its collector never acknowledges, so each pass gets the whole feed again."""

    def __init__(self, channel, database):
        self.channel, self.database = channel, database
        self.collect = Collector(database, self).collect

    async def ReadFeed(self, request):
        return await FeedServiceStub(self.channel.batched).ReadFeed(ReadFeedRequest(reader="test"))

    async def spend(self, session, tokens, tenant="default", day=20_000):
        step = Step(kind="STEP_KIND_MODEL", name="m", usage=Usage(total_tokens=tokens))
        step.start_time.FromSeconds(day * 86_400)
        run = await hold_run(self.channel, session, tenant)
        await run.commit(trace=TraceBatch(records=[TraceRecord(step=step)]).SerializeToString(), traced_records=1)
        await run.succeed()

    async def tokens(self, key, **filters):
        request, rows = ListUsageRequest(by=[f"USAGE_KEY_{key.upper()}"], **filters), []
        while True:
            page = await usage.UsageServicer(Ledger(self.database)).ListUsage(
                request, Principal("default", "", Role.ADMIN)
            )
            rows += [(getattr(row, key), row.total_tokens) for row in page.rows]
            if not (token := page.next_page_token):
                return rows
            request.page_token = token


@pytest.fixture
async def books(serve, connect, redis_url):
    state = await serve("state", redis_url=redis_url)
    return Books(connect(state), await Database.open(state, "observer", Key))


async def test_a_step_counts_once_however_often_the_feed_repeats_and_a_deletion_refunds_nothing(books):
    await books.spend("{a}:🙂", 1)
    await books.spend("b", 10)
    await books.spend("b", 1000, tenant="another")
    await books.collect()
    await books.collect()
    assert await books.tokens("session") == [("b", 10), ("{a}:🙂", 1)]

    state, session = CheckpointServiceStub(books.channel.batched), SessionRef(tenant="default", session_id="b")
    await state.BeginDeletion(BeginDeletionRequest(session=session))
    await SessionTraces(books.database, "default", "b").forget()
    await state.EraseSession(EraseSessionRequest(session=session))
    await books.collect()
    assert await books.tokens("session") == [("{a}:🙂", 1)]

    await books.spend("b", 100)
    await books.collect()
    await books.collect()
    assert await books.tokens("session") == [("b", 100), ("{a}:🙂", 1)]
    assert await books.tokens("tenant") == [("default", 111)]


async def test_days_bound_a_report_and_pages_cover_it(books, monkeypatch):
    monkeypatch.setattr(usage, "_PAGE_ROWS", 2)
    for number in range(5):
        await books.spend("s", 10**number, day=20_000 + number)
    await books.collect()
    assert await books.tokens("day") == [(f"2024-10-0{4 + number}", 10**number) for number in range(5)]
    for key in ("agent", "session"):
        assert [tokens for _, tokens in await books.tokens(key, since="2024-10-05", until="2024-10-06")] == [110]
