"""Each entry of the feed takes effect once, whoever delivers it, and however late."""

import asyncio

import pytest
from pydantic import SecretStr

from stepwell._archive.keys import SessionName
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import PARTITIONS
from stepwell.errors import Unavailable
from stepwell.v1.feed_pb2 import ForgetUserRequest
from stepwell.v1.feed_pb2_grpc import FeedServiceStub, TraceAdminServiceStub
from stepwell_observer.collector import Collector
from stepwell_observer.tables import DAY_USAGE, RECORDS, SESSION_USAGE
from tests.observer.feeding import deliver, entry, step_names, tokens
from tests.observer.recording import page, stored_rows, whole
from tests.support.postgresql import PostgreSql
from tests.support.redis import redis_server
from tests.toolgateway.held_runs import hold_run


@pytest.fixture
def own_redis(tmp_path):
    with redis_server(tmp_path) as url:
        yield url


async def test_replicas_that_deliver_the_same_entries_at_once_count_them_once(database):
    entries = [entry(str(session), "m", position=position) for position in range(6) for session in range(10)]
    stored = await asyncio.gather(*(deliver(database, *entries[:end]) for end in (60, 20, 60, 45, 10, 60)))

    assert sum(stored) == 60
    assert await tokens(database) == [(60,)]
    assert await tokens(database, "session") == [(str(session), 6) for session in range(10)]
    assert await step_names(database, "3") == ["m"] * 6


async def test_a_replica_that_wakes_up_late_neither_revives_nor_erases_a_session(database, database_url):
    old, erasure, new = entry("s", "old"), entry("s", erased=True), entry("s", "new")
    await deliver(database, old, erasure)
    await deliver(database, old)
    assert stored_rows(database_url) == []

    await deliver(database, new)
    await deliver(database, old, erasure)
    assert await step_names(database) == ["new"]
    assert (await tokens(database, "session"), await tokens(database)) == ([("s", 1)], [(2,)])


@pytest.mark.parametrize("passes", [1, 3])
async def test_a_position_that_is_used_again_holds_the_later_record(database, passes):
    entries = [entry("s", *"abcd"), entry("s", "X", position=2), entry("s", "Y", "Z", position=1)]
    for some in [entries] if passes == 1 else [[one] for one in entries]:
        await deliver(database, *some)

    assert await step_names(database) == [*"aYZd"]


async def test_a_pass_packs_a_runs_records_and_leaves_a_gap_open(database, database_url):
    await deliver(database, *(entry("s", str(at), position=at) for at in (*range(600), 700)))

    assert [(row.first_position, row.record_count) for row in stored_rows(database_url, RECORDS)] == [
        *((0, 500), (500, 100), (700, 1))
    ]
    assert await step_names(database) == [*map(str, range(600)), "700"]


@pytest.mark.parametrize("through", ["the feed", "the RPC"])
async def test_an_erased_users_usage_stays_without_the_name(database, database_url, start_observer, through):
    observer = await start_observer(retention={"usage": "36500d"})
    await deliver(database, entry("s", "m", "m", user_id="ann"), entry("s", "m", position=2))
    await deliver(database, entry("t", "m", user_id="bo"), entry("s", "m", user_id="ann", tenant="other"))
    late = entry("u", "m", user_id="ann")
    if through == "the feed":
        await deliver(
            database, late, *(entry("", user_id="ann", erased_user=True, partition=one) for one in range(PARTITIONS))
        )
    else:
        await deliver(database, late)
        for _ in range(2):
            await TraceAdminServiceStub(observer.batched).ForgetUser(ForgetUserRequest(tenant="default", user_id="ann"))
    await deliver(database, late)

    assert await tokens(database, "user") == [("", 4), ("bo", 1)]
    assert await tokens(database, "session", user_id="") == [("s", 3), ("u", 1)]
    rows = stored_rows(database_url, DAY_USAGE, SESSION_USAGE)
    assert [row.tenant for row in rows if row.user == "ann"] == ["other", "other"]


async def test_the_feed_says_which_partition_an_entry_is_from(database, run, recorder, connect, state):
    await recorder.commit(run, recorder.step("one", 1))
    (found,) = await Collector(database, FeedServiceStub(connect(state).batched)).collect()

    assert found.partition == SessionName("default", run.lease.session_id).partition


async def test_an_outage_of_sql_fails_reads_clearly_and_loses_nothing(own_redis, serve, connect, recorder):
    with PostgreSql() as server:
        settings = {"redis_url": own_redis, "database_url": server.url}
        state = await serve("state", redis_url=own_redis)
        observer = connect(await serve("observer", state_address=state.address, **settings))
        run = await hold_run(connect(state), "through an outage")
        await recorder.commit(run, recorder.step("before", 1))
        await whole(observer, run)

        server.kill()
        await recorder.commit(run, recorder.step("during", 2))
        restarted = connect(await serve("observer", state_address=state.address, **settings))
        for replica in (observer, restarted):
            with pytest.raises(Unavailable, match=f"cannot use the database at postgresql://127.0.0.1:{server.port}"):
                await page(replica, run.id)

        server.start()
        for replica in (observer, restarted):
            assert [step.name for step in (await whole(replica, run)).steps] == ["before", "during"]


async def test_a_pass_that_cannot_write_acknowledges_nothing(own_redis, serve, connect, recorder):
    with PostgreSql() as server:
        state = await serve("state", redis_url=own_redis)
        state.settings = state.settings.model_copy(update={"database_url": SecretStr(server.url)})
        database = await SqlDatabase.open(state, "observer")
        collector = Collector(database, FeedServiceStub(connect(state).batched))
        run = await hold_run(connect(state), "unacknowledged")
        await recorder.commit(run, recorder.step("kept", 1))
        server.kill()
        for _ in range(3):
            with pytest.raises(Unavailable):
                await collector.collect()
        server.start()
        await collector.collect()

        assert await step_names(database, "unacknowledged", run.id) == ["kept"]
