"""One of the two stores is lost, or goes back in time."""

import pytest

from stepwell.errors import DataLost, LeaseLost
from stepwell.v1.session_pb2 import SESSION_STATUS_ERROR
from tests.archive.sessions import conversation, everything, turn
from tests.support.leftovers import keys_left, rows_left
from tests.support.sql import sqlite_in


def snapshot(client):
    """Gives a function that puts Redis back as it is now."""
    dumps = {key: client.dump(key) for key in client.keys("*") if not key.endswith(b":clock")}

    def restore():
        client.flushall()
        for key, dump in dumps.items():
            if dump:
                client.restore(key, 0, dump, replace=True)

    return restore


async def test_all_that_had_moved_comes_back_when_redis_is_lost(state, mover, database_url):
    await conversation(state)
    await turn(state, "changed since")
    before, moved = await everything(state), await everything(state, "changed since")
    await mover.move_out()
    await turn(state, "changed since", 2)
    lost = await state.running("never moved")
    await mover.indexer.catch_up()

    state.redis.flushall()

    assert await everything(state) == before
    assert await everything(state, "changed since") == moved
    assert (await state.running()).epoch > lost.epoch
    with pytest.raises(DataLost):
        await state.submit("never moved")
    assert [one.id for one in (await state.find_sessions(status=SESSION_STATUS_ERROR)).sessions] == ["never moved"]
    assert (await state.session("never moved")).status == SESSION_STATUS_ERROR
    for name in ("s", "changed since", "never moved"):
        await state.condemn(name)
        await state.erase(name)
    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})


async def test_a_restored_redis_holds_its_runs_and_yields_to_later_copies(start, mover):
    state = await start()
    await turn(state, "deleted")
    await mover.move_out()
    finished, running = await state.running("finished"), await state.running("running")
    behind, queued = await state.queued("running"), await state.queued("queued")
    await state.release(paused := await state.running("paused"), "PAUSED APPROVAL")
    restore = snapshot(state.redis)
    await state.release(finished)
    await turn(state, "new")
    await mover.move_out()
    await state.condemn("deleted")
    await state.erase("deleted")

    restore()
    state = await start()

    assert await state.status(finished.run_id) == "SUCCEEDED"
    assert [await state.place(name) for name in ("new", "deleted")] == ["ARCHIVED", "UNSPECIFIED"]
    held = {running.run_id, queued, paused.run_id}
    assert {run.id for run in (await state.find_runs(reason="RUN_REASON_RESTORED")).runs} == held
    assert await state.ready() == []
    with pytest.raises(LeaseLost):
        await state.commit(running)
    await state.stop(running.run_id, "CANCEL")
    assert await state.status(behind) == "PAUSED RESTORED"
    await state.requeue(behind)
    assert await state.ready() == [behind]


async def test_another_database_starts_no_session_again_and_the_right_one_has_them_all(start, mover, tmp_path):
    await conversation(right := await start())
    before = await everything(right)
    await mover.move_out()
    live = await right.running("live")

    wrong = await start(database_url=sqlite_in(tmp_path))

    with pytest.raises(DataLost, match="correct database_url"):
        await wrong.submit()
    assert await wrong.status(live.run_id) == "RUNNING"
    assert await everything(right) == before
