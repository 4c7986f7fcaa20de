"""The journal's record of who settled a call."""

from redis import Redis

from stepwell._archive.archive import Archive
from stepwell._archive.keys import ArchiveKey
from stepwell._archive.mover import Mover
from stepwell._redis.database import Database
from stepwell._sql.database import SqlDatabase
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.tables import ARCHIVE
from tests.toolgateway.callers import Caller
from tests.toolgateway.held_runs import hold_run


async def test_the_first_to_settle_is_named_in_redis_and_in_the_archive(serve, connect, redis_url):
    state = await serve("state", redis_url=redis_url)
    host = await serve("toolgateway", redis_url=redis_url, state_address=state.address)
    caller = Caller(connect(host), (await hold_run(connect(state))).lease)
    await caller.begin()
    await caller.finish(state="UNKNOWN")

    assert [await caller.settle(result="paid", user_id=user) for user in ("bea", "cy")] == ["FINISHED"] * 2
    assert (await caller.begin(), caller.outcome.settled_by) == ("REPLAY", "bea")
    [call] = await caller.listed()
    assert (call.settlement.verdict, call.settlement.settled_by) == ("result", "bea")

    redis = await Database.open(host, "toolgateway", Key, ArchiveKey)
    archive = Archive(redis, await SqlDatabase.open(host, "toolgateway"), ARCHIVE)
    await archive.start(host.tasks)
    await Mover(archive, hot=-3600).sweep()
    with Redis.from_url(redis_url) as client:
        assert client.keys("*:calls:*") == []
    assert [entry.call for entry in await caller.entries()] == [call]
