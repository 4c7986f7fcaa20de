import pytest
import redis

from stepwell.errors import CallNotFound, LeaseLost
from tests.toolgateway.callers import Caller, lease_for

_OWN_KEYS = (":version", ":stage", ":checked", ":clock", ":directory")


@pytest.fixture
async def gateway(serve, connect, redis_url):
    """With a state service, which the public calls ask for a run's children."""
    state = await serve("state", redis_url=redis_url)
    return connect(await serve("toolgateway", redis_url=redis_url, state_address=state.address))


def lifetimes(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        keys = [key for key in client.scan_iter("stepwell:toolgateway:*") if not key.endswith(_OWN_KEYS)]
        return {key.partition("}:")[2]: client.ttl(key) for key in keys}


async def test_a_sessions_calls_are_read_oldest_first_and_by_run(gateway, caller):
    calls = [f"call {number}" for number in range(150, 0, -1)]
    for call in calls:
        await caller.begin(call)
    second = Caller(gateway, lease_for("s1", run="second", epoch=2))
    await second.begin("last", "read")
    await second.finish("last", result=b"done")

    assert list(await caller.states()) == [*calls, "last"]
    (entry,) = await caller.entries(run_id=second.lease.run_id)
    assert (entry.call.run_id, entry.call.arguments_json) == (second.lease.run_id, '{"order":7}')
    assert entry.origin.checkpoint_id == "checkpoint"
    assert entry.call.create_time.ToDatetime().year > 2020
    assert not entry.HasField("outcome")
    assert await second.listed() == [entry.call]


async def test_a_large_result_is_replayed_whole(caller):
    result = bytes(range(256)) * 25_000
    await caller.begin()
    await caller.finish(result=result)
    await caller.begin()

    assert caller.outcome.result == result


async def test_odd_session_ids_stay_apart(gateway):
    sessions = ["a", "{a}", "a:b", "a%3Ab", "}{", "%s", "🙂", "a\x00b", " ", "x" * 256]
    callers = [Caller(gateway, lease_for(session)) for session in sessions]
    for number, caller in enumerate(callers):
        await caller.begin(str(number))

    assert [await caller.states() for caller in callers] == [{str(n): "RUNNING"} for n in range(len(sessions))]


async def test_tenants_with_the_same_session_id_stay_apart(gateway, caller):
    foreign = Caller(gateway, lease_for("s1", tenant="other"))
    await caller.begin()
    assert await foreign.begin() == "RUN"
    await foreign.successor()

    assert await caller.states() == {"a": "RUNNING"}
    assert await caller.entries(run_id=foreign.lease.run_id) == []
    with pytest.raises(CallNotFound):
        await foreign.settle(result="a public call is the default tenant's")


async def test_forgetting_leaves_only_an_expiring_fence(caller, redis_url):
    await caller.begin("open")
    await caller.begin("late")
    deleter = await caller.successor()
    await deleter.forget()
    await deleter.forget()
    await caller.finish("late", result=b"in flight")
    with pytest.raises(LeaseLost):
        await caller.begin("new")

    ((key, seconds),) = lifetimes(redis_url).items()
    assert key == "fence:default:s1"
    assert 0 < seconds <= 600


async def test_a_delayed_forgetting_spares_a_later_session_of_that_name(gateway, caller, redis_url):
    await caller.forget()
    reborn = Caller(gateway, lease_for("s1", run="reborn", epoch=2))
    await reborn.begin()
    await caller.forget()

    assert await reborn.states() == {"a": "RUNNING"}
    assert set(lifetimes(redis_url).values()) == {-1}
