import asyncio

import pytest

from stepwell.errors import InvalidArgument, LeaseLost
from tests.state.driver import checkpoint, claimant, neighbours, status
from tests.support.waiting import eventually


async def test_a_lease_lapses_by_the_clock_of_redis(state):
    run_id = (await state.submit(claimant=claimant(lease_ms=20))).run.id

    assert await eventually(state.ready) == [run_id]


async def test_a_heartbeat_keeps_a_lease(state):
    kept, dropped = await state.running("a"), await state.running("b")
    state.pass_time(601)

    assert not (await state.heartbeat(kept)).lost
    assert await state.ready() == [dropped.run_id]


async def test_a_replaced_holder_can_write_nothing(state):
    old = await state.running()
    [revoked] = (await state.lapse()).revoked
    with pytest.raises(LeaseLost):
        await state.commit(old, 1, checkpoints=[checkpoint("1")])
    new = await state.claim(old.run_id, holder="two")

    assert (revoked.tenant, revoked.session_id) == (old.tenant, old.session_id)
    assert old.epoch < revoked.epoch < new.lease.epoch
    assert (new.run.run.attempt, new.crashes) == (2, 1)
    for write in (state.release(old), state.drop(old)):
        with pytest.raises(LeaseLost):
            await write
    assert (await state.heartbeat(old, new.lease)).lost == [old]
    assert not (await state.list_checkpoints()).checkpoints
    assert [text for _, text in await state.log(old.run_id)] == ["QUEUED", "RUNNING", "QUEUED", "RUNNING"]


async def test_a_heartbeat_that_crosses_a_release_neither_loses_nor_revives_the_lease(state):
    lease = await state.running()
    await state.release(lease)

    assert not (await state.heartbeat(lease)).lost
    assert not (await state.lapse()).revoked


async def test_a_revocation_is_reported_a_few_times(state):
    await state.running()

    assert [len((await state.lapse()).revoked) for _ in range(5)] == [1, 1, 1, 0, 0]


async def test_spared_leases_stay_and_hide_no_other_timer(state):
    leases = await asyncio.gather(*(state.running(f"s{number}") for number in range(3)))
    late = await state.queued("s0", timeout_ms=700_000)
    state.pass_time(701)

    assert not (await state.sweep(spare_leases=True)).revoked
    assert await state.status(late) == "FAILED TIMEOUT"
    assert not (await state.heartbeat(*leases)).lost


@pytest.mark.parametrize(
    ("stop", "result"), [("CANCEL", "CANCELLED"), ("TIMEOUT", "FAILED TIMEOUT"), ("PAUSE", "PAUSED REQUESTED")]
)
async def test_a_stop_whose_holder_is_dead_takes_effect_when_the_lease_lapses(state, stop, result):
    lease = await state.running()
    await state.stop(lease.run_id, stop)

    assert len((await state.lapse()).revoked) == 1
    assert await state.status(lease.run_id) == result


async def test_a_run_fails_after_too_many_crashes_without_progress(start):
    state = await start(queue={"crash_limit": 3})
    run_id, waiting = await state.queued(), await state.queued()

    crashes = []
    for parts in ([], [], [checkpoint("1")], [checkpoint("1", namespace="sub")], []):
        await state.commit((await state.claim(run_id)).lease, checkpoints=parts)
        crashes += [ticket.crashes for ticket in (await state.lapse()).tickets if ticket.run.run_id == run_id]

    run = await state.run(run_id)
    assert (crashes, status(run), run.error.type) == ([1, 2, 1, 2], "FAILED CRASH_LIMIT", "CrashLimit")
    assert (await state.claim(waiting)).unfinished_run_id == run_id


async def test_sweeps_with_nothing_due_write_nothing(start):
    state = await start(retention={"idle": "1h"})
    await state.release(await state.running("idle"))
    await state.running("held")
    await state.queued("ready")
    changes = state.redis.info()["rdb_changes_since_last_save"]

    first = await state.sweep()
    second = await state.sweep(dict(first.cursors))

    assert (len(first.tickets), len(second.tickets), second.cursors) == (1, 0, first.cursors)
    assert state.redis.info()["rdb_changes_since_last_save"] == changes


async def test_a_crowded_partition_is_swept_in_pages(state):
    run_ids = await asyncio.gather(*(state.queued(session) for session in neighbours(150)))

    first = await state.sweep()
    second = await state.sweep(dict(first.cursors))

    assert (first.more, second.more) == (True, False)
    assert sorted(ticket.run.run_id for ticket in [*first.tickets, *second.tickets]) == sorted(run_ids)
    with pytest.raises(InvalidArgument):
        await state.sweep({256: 0})


async def test_the_ring_holds_the_schedulers_that_have_neither_left_nor_lapsed(state):
    async def names():
        return [member.name for member in (await state.heartbeat(name="b", runs=2)).members]

    await state.heartbeat(name="a", address="here", agents={"support": "v1"})
    await state.heartbeat(name="c")
    await state.heartbeat(name="d", lease_ms=1)
    [a, *_] = (await state.heartbeat(name="c", lease_ms=0)).members

    async def settled():
        return await names() == ["a", "b"]

    assert (a.address, a.agents) == ("here", {"support": "v1"})
    assert await eventually(settled)
