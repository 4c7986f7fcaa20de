"""Which sessions state deletes, or hands out for pruning, when their TTLs run out."""

from datetime import timedelta

import pytest

from stepwell.errors import LeaseLost, SessionBusy, SessionNotFound
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.session_pb2 import Ttl
from tests.state.driver import checkpoint, session_ref
from tests.support.waiting import eventually

OFTEN = {"ttl": {"sweep_interval_minutes": 0.001}}


async def set_ttl(state, session, strategy="DELETE", seconds=0.001):
    ttl = Ttl(duration=timedelta(seconds=seconds), strategy=f"TTL_STRATEGY_{strategy}")
    await state.checkpoints.WriteAttributes(pb.WriteAttributesRequest(session=session_ref(session), ttl=ttl))


async def due(state):
    await state.find_sessions()
    found = await state.checkpoints.FindSessionsToPrune(pb.FindSessionsToPruneRequest(limit=10))
    return [ref.session_id for ref in found.sessions]


async def begin(state, session="s", **fields):
    return await state.checkpoints.BeginPruning(pb.BeginPruningRequest(session=session_ref(session), **fields))


async def test_only_idle_sessions_past_their_ttl_are_deleted_whether_live_or_archived(start, mover):
    before = await start(checkpointer={"ttl": {"sweep_interval_minutes": 1000}})
    await before.release(await before.running("archived"))
    await set_ttl(before, "archived")
    await mover.move_out()
    await before.release(await before.running("paused"), "PAUSED INTERRUPT")
    await before.running("running")
    await before.queued("delayed", delay_ms=10**9)
    await before.set_attributes("none")
    await set_ttl(before, "later", seconds=3600)
    await set_ttl(before, "kept", "KEEP_LATEST")
    for session in ("paused", "running", "delayed", "live"):
        await set_ttl(before, session)

    state, deleting = await start(checkpointer=OFTEN), set()

    async def both_are_reported():
        deleting.update(ref.session_id for ref in (await state.sweep()).deleting)
        return len(deleting) >= 2

    await eventually(both_are_reported)
    assert deleting == {"archived", "live"}


async def test_the_default_is_for_new_sessions_alone(start):
    await (await start()).set_attributes("old")
    state = await start(checkpointer={"ttl": {"default_ttl": 2, "strategy": "keep_latest"}})

    old, new = await state.set_attributes("old"), await state.set_attributes("new")

    assert not old.HasField("ttl")
    assert new.ttl == Ttl(duration=timedelta(minutes=2), strategy="TTL_STRATEGY_KEEP_LATEST")


async def test_an_archived_session_is_handed_out_once_and_again_only_after_a_change(state, mover):
    await state.release(await state.running(), checkpoints=[checkpoint("1")])
    await set_ttl(state, "s", "KEEP_LATEST")
    await mover.move_out()
    assert await state.place() == "ARCHIVED"
    assert await eventually(lambda: due(state)) == ["s"]

    first, second = await begin(state, only_if_due=True), await begin(state, only_if_due=True)
    await state.checkpoints.FinishPruning(pb.FinishPruningRequest(lease=first.lease))

    assert not second.HasField("lease")
    assert not (await state.set_attributes()).HasField("expire_time")
    assert await due(state) == []
    await state.release(await state.running(), checkpoints=[checkpoint("2")])
    assert await eventually(lambda: due(state)) == ["s"]


async def test_a_run_takes_the_session_from_a_pruning(state):
    await state.release(await state.running(), checkpoints=[checkpoint("1"), checkpoint("2")])
    lease = (await begin(state)).lease

    await state.running()

    with pytest.raises(LeaseLost):
        await state.drop(lease, checkpoint("1"))
    with pytest.raises(SessionBusy):
        await begin(state)
    with pytest.raises(SessionNotFound):
        await begin(state, "missing")


async def test_a_pruning_spares_the_runs_that_wait_to_be_undone_or_retried(state):
    await state.release(undone := await state.running(), "PAUSED INTERRUPT", checkpoints=[checkpoint("1")])
    await state.stop(await state.queued(if_busy="ROLLBACK"), "CANCEL")
    await state.release(failed := await state.running("failed"), "FAILED ERROR")

    assert (await begin(state)).spared_run_ids == [undone.run_id]
    assert (await begin(state, "failed")).spared_run_ids == [failed.run_id]
    await state.commit(await state.open("failed"), checkpoints=[checkpoint("1")])
    assert (await begin(state, "failed")).spared_run_ids == []
