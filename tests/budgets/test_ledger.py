"""The observer's side, with a lone Redis and SQLite, and with a cluster and PostgreSQL."""

import random

import pytest

from stepwell._archive.keys import SessionName
from stepwell._auth.principal import Principal, Role
from stepwell._sql.database import SqlDatabase
from stepwell.errors import InvalidArgument
from stepwell.v1.checkpoint_pb2 import BeginDeletionRequest, EraseSessionRequest, SessionRef
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.feed_pb2 import ReadFeedRequest, TraceBatch, TraceRecord
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from stepwell.v1.run_pb2 import Usage
from stepwell.v1.trace_pb2 import Step
from stepwell.v1.usage_pb2 import ListUsageRequest
from stepwell_observer import usage
from stepwell_observer.collector import Collector
from stepwell_observer.intake import forget_session
from tests.toolgateway.held_runs import hold_run


class Books:
    """Its collector never acknowledges, so each pass gets the whole feed again."""

    def __init__(self, channel, database):
        self.channel, self.database = channel, database
        self.collect = Collector(database, self).collect

    async def ReadFeed(self, request, **_):
        return await FeedServiceStub(self.channel.batched).ReadFeed(ReadFeedRequest(reader="test"))

    async def spend(self, session, tokens, tenant="default", day=20_000, model="m"):
        step = Step(kind="STEP_KIND_MODEL", name=model, usage=Usage(total_tokens=tokens))
        step.start_time.FromSeconds(day * 86_400)
        run = await hold_run(self.channel, session, tenant)
        await run.commit(trace=TraceBatch(records=[TraceRecord(step=step)]).SerializeToString(), traced_records=1)
        await run.succeed()

    async def tokens(self, *keys, **filters):
        request, rows = ListUsageRequest(by=[f"USAGE_KEY_{key.upper()}" for key in keys], **filters), []
        while True:
            page = await usage.UsageServicer(self.database).ListUsage(request, Principal("default", "", Role.ADMIN))
            rows += [(*(getattr(row, key) for key in keys), row.total_tokens) for row in page.rows]
            if not (token := page.next_page_token):
                return rows
            request.page_token = token


@pytest.fixture
async def books(serve, connect, redis_url):
    state = await serve("state", redis_url=redis_url)
    return Books(connect(state), await SqlDatabase.open(state, "observer"))


async def test_a_step_counts_once_however_often_the_feed_repeats_and_a_deletion_refunds_nothing(books):
    await books.spend("{a}:🙂", 1)
    await books.spend("b", 10)
    await books.spend("b", 1000, tenant="another")
    await books.collect()
    await books.collect()
    assert await books.tokens("session") == [("b", 10), ("{a}:🙂", 1)]

    state, session = CheckpointServiceStub(books.channel.batched), SessionRef(tenant="default", session_id="b")
    await state.BeginDeletion(BeginDeletionRequest(session=session))
    await books.database.write(lambda connection: forget_session(connection, SessionName("default", "b")))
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


async def test_pages_follow_several_keys_in_the_order_of_their_code_points(books, monkeypatch):
    monkeypatch.setattr(usage, "_PAGE_ROWS", 2)
    spent = [(model, day) for model in ("", "B", "a", "a\0", "é") for day in (4, 5, 6)]
    for model, day in reversed(spent):
        await books.spend("s", 1, day=19_996 + day, model=model)
    await books.collect()

    assert await books.tokens("model", "tenant", "day") == [
        (one, "default", f"2024-10-0{day}", 1) for one, day in spent
    ]
    assert await books.tokens() == [(15,)]
    assert await books.tokens(agent="another") == [(0,)]
    for token in ("?", "W10=", "WyJ4Il0=", "WyJ4IiwieSJd"):
        with pytest.raises(InvalidArgument, match="page_token"):
            await books.tokens("day", page_token=token)


async def test_neither_the_longest_names_nor_an_absurd_figure_stop_the_ledger(books):
    letters = random.Random(0).choices(range(0x10000, 0x100000), k=5000)
    model = "".join(map(chr, letters))
    session = model[:256]
    await books.spend(session, 1, model=model)
    await books.spend(session, 1, tenant=model[-256:], model=model)
    for _ in range(2):
        await books.spend("absurd", 2**63 - 1)
    await books.collect()

    assert await books.tokens("session", "model") == [("absurd", "m", 2 * 10**15), (session, model, 1)]
