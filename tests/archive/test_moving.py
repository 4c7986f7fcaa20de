"""An idle session leaves Redis, and no caller can tell."""

from unittest import mock

import pytest

from stepwell._archive import copy_store
from stepwell._archive.mover import Mover
from stepwell.errors import RequestIdReused, RunNotFound, SessionNotFound
from stepwell_state import archived
from tests.archive.sessions import conversation, everything, start_child, turn
from tests.state.driver import checkpoint, neighbours
from tests.support.leftovers import keys_left, rows_left
from tests.support.waiting import eventually


async def is_archived(state, session="s"):
    return await state.place(session) == "ARCHIVED"


async def test_every_read_is_the_same_in_sql_and_back_in_redis(state, mover):
    failed = await conversation(state)
    before = await everything(state)

    await mover.move_out()

    assert len(keys_left(state.redis)) == 1
    assert await everything(state) == before
    assert (await state.stop(failed, "CANCEL")) == before["runs"][0]
    assert await is_archived(state)

    await state.set_attributes()

    assert await state.place() == "IDLE"
    assert await everything(state) == before
    assert {0 < state.redis.ttl(key) <= 3600 for key in state.redis.keys("*:events:*")} == {True}
    assert {state.redis.ttl(key) for key in state.redis.keys("*:blobs:*")} == {-1}


async def test_request_ids_and_a_failed_run_come_back(state, mover):
    failed = await conversation(state)
    first = (await state.find_runs(ascending=True)).runs[0]

    await mover.move_out()
    assert (await state.submit(request="first")).run == first
    await mover.move_out()
    with pytest.raises(RequestIdReused):
        await state.submit(request="first", text="[]")
    await mover.move_out()
    await state.requeue(failed, "FAILED")

    claim = await state.claim(failed)
    assert (claim.spec.input_json, claim.run.checkpoint_id, claim.recall_journal) == ("{}", "0003", True)


async def test_only_a_session_with_nothing_left_to_do_moves(state, mover):
    await state.running("running")
    await state.queued("queued")
    await state.queued("delayed", delay_ms=10**9)
    await state.release(await state.running("paused"), "PAUSED INTERRUPT")
    await turn(state, "deleting")
    await state.condemn("deleting")
    await turn(state, "idle")

    await mover.move_out()

    names = ("running", "queued", "delayed", "paused", "deleting", "idle")
    assert [name for name in names if await is_archived(state, name)] == ["idle"]


async def test_a_writer_that_is_not_a_run_goes_on_after_its_session_has_moved(state, mover):
    lease = await state.open()
    await state.commit(lease, checkpoints=[checkpoint("1")])
    await mover.move_out()
    assert await is_archived(state)

    await state.commit(lease, checkpoints=[checkpoint("2")])

    assert [one.id for one in (await state.list_checkpoints()).checkpoints] == ["2", "1"]


async def test_a_family_moves_and_is_deleted_as_one(state, mover, database_url):
    root, below = neighbours(2)
    lease = await state.running(root)
    child = await start_child(state, lease, below)
    await state.release((await state.claim(child)).lease)
    await state.release(lease)
    other = await state.running(below)
    await mover.move_out()
    assert not await is_archived(state, root)
    await state.release(other)

    await mover.move_out()
    assert (await state.place(root), await state.place(below)) == ("ARCHIVED", "ARCHIVED")
    assert (await state.run(child)).parent_run_id == lease.run_id
    await state.set_attributes(below)
    assert await state.place(root) == "IDLE"
    await mover.move_out()

    await state.condemn(root)
    await state.erase(root)
    assert [one.session_id for one in (await state.lapse()).deleting] == [below]
    await state.erase(below)
    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
    with pytest.raises(RunNotFound):
        await state.read(child)
    with pytest.raises(SessionNotFound):
        await state.session(root)


async def test_a_large_session_moves_in_pages(state, mover, database_url, monkeypatch):
    for number in range(1, 4):
        await turn(state, number=number, size=2000, pieces=1300)
    before = await everything(state)

    await mover.move_out()

    assert rows_left(database_url)["stepwell_state_pages"] > 7
    assert await everything(state) == before
    assert await is_archived(state)
    monkeypatch.setattr(archived, "CACHE_BYTES", 2**20)
    assert await everything(state) == before
    assert await state.place() == "IDLE"


async def test_events_expire_in_sql_as_in_redis(start, mover, database_url, monkeypatch):
    state = await start(retention={"events": "2s"})
    run_id = await turn(state)
    await mover.move_out()
    monkeypatch.setattr(copy_store, "_CLOCK_MARGIN_MS", 0)

    await eventually(lambda: rows_left(database_url)["stepwell_state_pages"] == 2)

    assert await state.log(run_id) == []
    await turn(state, number=2)
    assert await state.log(run_id) == []
    assert len((await state.list_checkpoints()).checkpoints) == 2


async def test_an_archived_session_leaves_one_short_field_whatever_its_id(state, mover):
    names = [f"{'🙂' * 250}{number}" for number in range(100)]
    for name in names:
        await state.open(name)

    await mover.move_out()

    assert {await state.place(name) for name in names} == {"ARCHIVED"}
    # A hash table's entry costs some 60 bytes more than its field and value, and the gateway keeps one too.
    assert {2 * (len(field) + len(str(2**53)) + 60) < 300 for field in keys_left(state.redis)} == {True}
    assert len(keys_left(state.redis)) == 100


async def test_memory_pressure_moves_sessions_at_once_even_from_a_full_redis(state):
    await conversation(state)
    await state.running("busy")
    state.redis.config_set("maxmemory", 1)
    try:
        await eventually(lambda: is_archived(state))
    finally:
        state.redis.config_set("maxmemory", 0)

    assert await state.place("busy") == "BUSY"


@pytest.mark.parametrize(("hot", "scans"), [(600, 1), (0, 3)])
async def test_redis_is_not_scanned_again_before_a_session_can_be_due(state, mover, hot, scans):
    sweeper, redis = Mover(mover.archive, hot), mover.archive.redis

    with mock.patch.object(redis, "script_across", wraps=redis.script_across) as across:
        for _ in range(3):
            await sweeper.sweep_if_due()

    assert [call.args[0] for call in across.call_args_list].count("find_idle") == scans


async def test_retention_deletes_an_archived_session(start, mover, database_url):
    await turn(await start())
    await mover.move_out()
    state = await start(retention={"idle": "1ms"})

    async def is_reported():
        return (await state.sweep()).deleting

    await eventually(is_reported)
    await state.erase()

    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
