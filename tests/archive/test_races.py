"""Whatever happens between two steps of a move, nothing is lost and nothing comes back."""

import contextlib
import itertools

import pytest

from stepwell._archive import mover as mover_module
from stepwell._archive.keys import SessionName
from stepwell.errors import SessionNotFound
from tests.archive.movers import Killed, kill
from tests.archive.sessions import everything, turn
from tests.state.driver import TENANT
from tests.support.leftovers import keys_left, rows_left

LARGE = {"size": 100, "pieces": 200}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """So that a session of a few kilobytes takes several scripts and transactions."""
    for name, value in (("_FIRST_BYTES", 2000), ("_PAGE_BYTES", 2000), ("_UNSAVED_PAGES", 3)):
        monkeypatch.setattr(mover_module, name, value)


async def at_each_step(mover, prepare, move, act, check):
    """Tries a new session with `act` after the first step of `move`, another with it after the second, and so on."""
    for step in itertools.count(1):
        name = f"s{step}"
        await prepare(name)
        await mover.indexer.catch_up()
        with mover.after_step(step, lambda name=name: act(name)) as reached, contextlib.suppress(Killed):
            await move(name)
        if not reached:
            assert step > 2
            return
        await check(name)


def version_of(state, name):
    return int(state.redis.hget(f"stepwell:state:{{{name.partition}}}:directory", name.marker))


async def test_a_kill_at_any_step_of_moving_out_or_in_loses_nothing(state, mover):
    before = {}

    async def prepare(name):
        await turn(state, name, **LARGE)
        before[name] = await everything(state, name)

    async def out_and_in(name):
        await mover.move_out()
        await mover.archive.move_in(session := SessionName(TENANT, name), version_of(state, session))

    async def check(name):
        assert await everything(state, name) == before[name]
        await mover.move_out()
        assert await state.place(name) == "ARCHIVED"
        await state.set_attributes(name)
        assert await everything(state, name) == before[name]
        await state.condemn(name)
        await state.erase(name)

    await at_each_step(mover, prepare, out_and_in, lambda _: kill(), check)


async def test_a_message_at_any_step_of_moving_out_is_kept(state, mover):
    async def check(name):
        assert await state.place(name) == "IDLE"
        assert [one.id for one in (await everything(state, name))["checkpoints"]] == ["0002", "0001"]
        await state.running(name)

    await at_each_step(
        mover,
        lambda name: turn(state, name, **LARGE),
        lambda _: mover.move_out(),
        lambda name: turn(state, name, 2),
        check,
    )


async def test_a_deletion_at_any_step_of_moving_out_leaves_nothing(state, mover, database_url):
    async def delete(name):
        await state.condemn(name)
        await state.erase(name)

    async def check(name):
        assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
        with pytest.raises(SessionNotFound):
            await state.session(name)

    await at_each_step(mover, lambda name: turn(state, name, **LARGE), lambda _: mover.move_out(), delete, check)


async def test_a_replica_that_loads_an_old_copy_late_undoes_nothing(state, mover):
    name = SessionName(TENANT, "s")
    await turn(state)
    await mover.move_out()
    await mover.archive.copies.open(name, old := version_of(state, name))
    await turn(state, number=2)
    await mover.move_out()

    await mover.archive.move_in(name, old)

    assert await state.place() == "ARCHIVED"
    assert [one.id for one in (await state.list_checkpoints()).checkpoints] == ["0002", "0001"]


async def test_an_indexer_that_writes_late_brings_no_deleted_session_back(state, mover, database_url, monkeypatch):
    write = mover.archive.sql.write

    async def write_after_the_deletion(work):
        await state.condemn()
        await state.erase()
        return await write(work)

    monkeypatch.setattr(mover.archive.sql, "write", write_after_the_deletion)
    await turn(state)

    await mover.indexer.catch_up()

    assert not (await state.find_sessions()).sessions
    await state.condemn()
    await state.erase()
    assert rows_left(database_url) == {}
