"""One of the two stores is lost, or goes back in time."""

import pytest
import redis
from sqlalchemy import delete, text

from stepwell._archive.directory import Directory
from stepwell.errors import ConfigError, DataLost, LeaseLost, RunNotFound
from stepwell.v1.session_pb2 import SESSION_STATUS_ERROR
from stepwell_state.tables import ARCHIVE
from tests.archive.sessions import conversation, everything, start_child, turn
from tests.state.driver import neighbours, status
from tests.support.leftovers import keys_left, rows_left
from tests.support.ports import free_port
from tests.support.redis import redis_server
from tests.support.sql import connected, sqlite_in
from tests.support.waiting import eventually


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

    assert [one.id for one in (await state.find_sessions(status=SESSION_STATUS_ERROR)).sessions] == ["never moved", "s"]
    assert await everything(state) == before
    assert await everything(state, "changed since") == moved
    assert status(await state.requeue(before["runs"][0].id, "FAILED")) == "PAUSED RESTORED"
    await state.stop(before["runs"][0].id, "CANCEL")
    assert (await state.running()).epoch > lost.epoch
    with pytest.raises(DataLost):
        await state.submit("never moved")
    assert (await state.session("never moved")).status == SESSION_STATUS_ERROR
    for name in ("s", "changed since", "never moved"):
        await state.condemn(name)
        await state.erase(name)
    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})


async def test_a_session_does_not_start_again_if_the_directory_is_lost_during_its_rebuild(state, mover, monkeypatch):
    await conversation(state)
    await mover.indexer.catch_up()
    rebuild = Directory._rebuild

    async def rebuild_and_lose(*args):
        monkeypatch.undo()
        await rebuild(*args)
        state.redis.flushall()

    monkeypatch.setattr(Directory, "_rebuild", rebuild_and_lose)
    state.redis.flushall()

    with pytest.raises(DataLost):
        await state.submit()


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


@pytest.mark.parametrize("redis_url", ["standalone"], indirect=True)
async def test_an_earlier_copy_of_the_database_takes_a_session_back_only_as_a_restore(
    start, mover, database_url, tmp_path
):
    await turn(state := await start())
    await mover.move_out()
    with connected(database_url) as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(tmp_path / "history.sqlite"),))
    await turn(state, number=2)
    await mover.move_out()

    with pytest.raises(DataLost):
        await (await start(database_url=sqlite_in(tmp_path))).submit()

    with connected(sqlite_in(tmp_path)) as connection:
        connection.execute(delete(ARCHIVE.partitions))
    restored = await start(database_url=sqlite_in(tmp_path))
    assert [one.id for one in (await restored.list_checkpoints()).checkpoints] == ["0001"]


async def test_a_redis_that_may_be_a_restored_one_is_not_served_without_the_database(serve, tmp_path):
    same, away = {"port": free_port()}, sqlite_in(tmp_path / "away")
    with redis_server(tmp_path, **same) as url:
        first = await serve("state", redis_url=url)
        await first.tasks.close()
        await serve("state", redis_url=url, database_url=away)
        redis.Redis.from_url(url).save()

    with redis_server(tmp_path, **same), pytest.raises(ConfigError, match="Redis has not been checked"):
        await serve("state", redis_url=url, database_url=away)


async def test_a_lost_session_that_was_made_for_one_run_is_deleted_in_its_time(start):
    state = await start(retention={"events": "2s"})
    await state.release(await state.running(ephemeral=True))
    await state.find_runs()

    state.redis.flushall()

    async def is_reported():
        return (await state.sweep()).deleting

    assert [one.session_id for one in await eventually(is_reported)] == ["s"]


async def test_a_deleted_child_does_not_come_back_with_its_parent(state, mover):
    root, below = neighbours(2)
    child = await start_child(state, lease := await state.running(root), below)
    await state.release(lease)
    await mover.move_out()
    await state.condemn(below)
    await state.erase(below)

    state.redis.flushall()
    await state.set_attributes(root)

    assert await state.place(below) == "UNSPECIFIED"
    with pytest.raises(RunNotFound):
        await state.read(child)


@pytest.mark.parametrize("is_damaged", [False, True])
async def test_an_archived_session_is_deleted_though_redis_is_full_or_its_copy_damaged(
    state, mover, database_url, is_damaged
):
    await turn(state)
    await mover.move_out()
    if is_damaged:
        with connected(database_url) as connection:
            connection.execute(text("UPDATE stepwell_state_pages SET data = root WHERE number = 1"))
        with pytest.raises(DataLost):
            await state.submit()

    state.redis.config_set("maxmemory", 1)
    try:
        await state.condemn()
        await state.erase()
    finally:
        state.redis.config_set("maxmemory", 0)

    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
