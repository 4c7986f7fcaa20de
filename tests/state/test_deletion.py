import asyncio
import contextlib
import random

import pytest

from stepwell.errors import DataLost, LeaseLost, RunNotFound, SessionBusy, SessionNotFound, WrongRunState
from stepwell.v1.run_state_pb2 import Question
from stepwell.v1.session_pb2 import Attribute
from tests.state.driver import blob, checkpoint, session_ref, status
from tests.support.checks import nonempty
from tests.support.leftovers import keys_left, rows_left
from tests.support.waiting import eventually


async def test_condemning_ends_every_run_and_refuses_every_writer(state):
    lease = await state.running()
    others = [await state.queued(), await state.queued(delay_ms=60_000)]

    epoch = await state.condemn()

    assert await state.condemn() == epoch > lease.epoch
    assert [await state.status(run_id) for run_id in (lease.run_id, *others)] == ["CANCELLED"] * 3
    with pytest.raises(LeaseLost):
        await state.commit(lease)
    for write in (state.submit(), state.open(), state.set_attributes()):
        with pytest.raises(SessionBusy, match="being deleted"):
            await write
    assert await state.condemn("absent") == 0


async def test_sweeps_report_a_deletion_that_nobody_finishes(state):
    await state.open()
    await state.condemn()

    assert [(await state.lapse()).deleting for _ in range(2)] == [[session_ref()]] * 2
    await state.erase()
    assert not (await state.lapse()).deleting


async def test_erasing_leaves_no_key(state, database_url):
    await state.set_attributes(order=Attribute(value_json="7"))
    await state.release(await state.running(), "FAILED ERROR", blobs=[blob(b"a")], checkpoints=[checkpoint("1")])
    lease = await state.running(timeout_ms=10**9)
    await state.release(lease, "PAUSED INTERRUPT")
    await state.requeue(lease.run_id, request_id="r", answers=[Question(answer_json="1")])
    await state.claim(lease.run_id)
    await state.lapse()
    await state.claim(lease.run_id)
    await state.read(lease.run_id, follower="two")
    await asyncio.gather(state.queued(delay_ms=10**9), *(state.queued() for _ in range(250)))
    assert len((await state.find_runs()).runs) == 50

    await state.condemn()
    await state.erase()

    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
    with pytest.raises(RunNotFound):
        await state.read(lease.run_id)
    with pytest.raises(SessionNotFound):
        await state.session()
    *ends, last = (await state.feed()).entries
    assert all(entry.HasField("ended") for entry in nonempty(ends))
    assert (last.session, last.erased) == (session_ref(), True)


async def test_a_new_session_with_an_erased_ones_id_is_safe_from_its_writers_and_its_erasure(state):
    old = await state.running(request="r")
    fence = await state.condemn()
    await state.erase()

    new = await state.running(request="r")
    await state.erase()

    assert new.epoch > fence
    with pytest.raises(LeaseLost):
        await state.commit(old)
    assert await state.status(new.run_id) == "RUNNING"


async def test_retention_condemns_only_the_sessions_that_have_been_idle_for_long(start):
    before = await start()
    for session in ("finished", "paused", "running", "delayed", "touched", "retried"):
        await before.release(lease := await before.running(session), "FAILED ERROR")
    await before.requeue(lease.run_id, "FAILED")
    await before.open("opened")
    await before.release(await before.running("paused"), "PAUSED INTERRUPT")
    await before.running("running")
    await before.queued("delayed", delay_ms=10**9)
    before.pass_time(301)
    await before.set_attributes("touched")

    assert not (await before.sweep()).deleting

    state, deleting = await start(retention={"idle": "5m"}), set()

    async def both_are_reported():
        deleting.update(ref.session_id for ref in (await state.sweep()).deleting)
        return len(deleting) >= 2

    await eventually(both_are_reported)
    assert deleting == {"finished", "opened"}


async def test_a_session_can_be_deleted_from_a_redis_that_is_out_of_memory(state, database_url):
    await state.commit(await state.running(), checkpoints=[checkpoint("1")])
    state.redis.config_set("maxmemory", 1)
    try:
        await state.condemn()
        await state.erase()
    finally:
        state.redis.config_set("maxmemory", 0)

    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})


async def test_any_order_of_transitions_keeps_one_active_run_and_leaks_no_key(state, database_url):
    dice, leases, active = random.Random(1), [await state.running()], []
    ends = ["QUEUED", "PAUSED INTERRUPT", "SUCCEEDED", "FAILED ERROR", "CANCELLED"]

    async def act(run_id):
        match dice.randrange(8):
            case 0 | 1:
                if_busy = dice.choice(["ENQUEUE"] * 6 + ["INTERRUPT", "ROLLBACK"])
                times = {name: dice.choice([0, 0, 10**6]) for name in ("delay_ms", "timeout_ms")}
                await state.submit(if_busy=if_busy, **times)
            case 2 | 3 if active and (claim := await state.claim(active[0].id)):
                leases.append(claim.lease)
            case 4:
                await state.release(leases[-1], dice.choice(ends), cleaned_up=dice.random() < 0.5)
            case 5:
                await state.stop(run_id, dice.choice(["PAUSE", "CANCEL", "TIMEOUT"]))
            case 6:
                await state.requeue(*((active[0].id, "PAUSED") if active else (run_id, "FAILED")))
            case 7 if dice.random() < 0.3:
                await state.lapse()

    for _ in range(300):
        newest = (await state.find_runs(session_id="s", page_size=3)).runs
        with contextlib.suppress(LeaseLost, WrongRunState):
            await act(dice.choice(newest).id)
        runs = (await state.find_runs(session_id="s", page_size=500)).runs
        delayed = state.redis.smembers(next(iter(state.redis.keys("*:delayed:*")), "none"))
        line = [run for run in runs if status(run).startswith(("Q", "R", "P")) and run.id.encode() not in delayed]
        active = [run for run in line if not run.blocked_by_run_id]
        ready = [
            name.split()[1].decode() for key in state.redis.keys("*:ready") for name in state.redis.zrange(key, 0, -1)
        ]
        assert len(active) == min(1, len(line))
        assert ready == [run.id for run in active if status(run) == "QUEUED"]

    assert len(leases) > 10
    await state.condemn()
    await state.erase()
    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})


@pytest.mark.parametrize("lost", ["session", "checkpoints", "order", "blobs", "attributes", "run"])
async def test_a_session_that_has_lost_a_part_fails_by_name_and_can_be_deleted(state, lost):
    lease, node = await state.running(), blob(b"value")
    await state.commit(lease, blobs=[node], checkpoints=[checkpoint("1", node)])
    await state.release(lease, "PAUSED")
    await state.set_attributes(topic=Attribute(value_json="1"))
    state.redis.delete(*state.redis.keys(f"*}}:{lost}:*"))

    for use in (state.submit, state.list_checkpoints, state.open):
        with pytest.raises(DataLost, match="lost session 's', or part of it"):
            await use()
    await state.condemn()
    await state.erase()
    assert (await state.submit()).run.blocked_by_run_id == ""
