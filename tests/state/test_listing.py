import asyncio

import pytest
from sqlalchemy import update

from stepwell.errors import InvalidArgument
from stepwell_state.tables import SESSIONS
from tests.support.sql import connected


async def all_runs(state, /, **fields):
    found, token = [], ""
    while True:
        page = await state.find_runs(page_token=token, **fields)
        found += [run.id for run in page.runs]
        if not (token := page.next_page_token):
            return found


async def test_runs_are_listed_newest_first_however_they_are_spread(state):
    run_ids = [await state.queued(session) for number in range(20) for session in (f"s{number}", "busy", "busy")]
    for run_id in run_ids[::4]:
        await state.stop(run_id, "CANCEL")

    assert len((await state.find_runs()).runs) == 50
    assert await all_runs(state, page_size=25) == run_ids[::-1]
    assert await all_runs(state, state="RUN_STATE_CANCELLED", page_size=10) == run_ids[::4][::-1]
    assert await all_runs(state, session_id="busy", page_size=7) == [run_ids[n] for n in range(59, 0, -1) if n % 3]
    assert await all_runs(state, session_id="s4", state="RUN_STATE_QUEUED") == []


async def test_sessions_of_the_same_microsecond_are_each_listed_once(state, database_url):
    for name in "abcd":
        await state.open(name)
    await state.find_sessions()
    with connected(database_url) as connection:
        assert connection.execute(update(SESSIONS).values(created_us=1000)).rowcount == 4

    first = await state.find_sessions(page_size=2)
    second = await state.find_sessions(page_size=2, page_token=first.next_page_token)

    assert sorted(session.id for session in [*first.sessions, *second.sessions]) == list("abcd")
    assert second.next_page_token == ""


async def test_a_malformed_page_is_refused(state):
    for fields in ({"page_token": "(1 x"}, {"page_token": "kgEC"}, {"page_token": "é"}, {"page_size": -1}):
        with pytest.raises(InvalidArgument):
            await state.find_runs(**fields)


async def test_runs_are_found_by_each_facet_and_by_several(state):
    ids = {}
    for name in ("a", "b", "c"):
        lease = await state.running(name, user="ann" if name != "c" else "{bo}:\0 🙂")
        await state.commit(lease, tools=["pay", name])
        await state.release(lease, "PAUSED APPROVAL" if name != "a" else "SUCCEEDED")
        ids[name] = lease.run_id
    await state.stop(ids["c"], "CANCEL")
    middle = (await state.read(ids["b"])).run.run.create_time

    for filters, names in [
        ({"user_id": "ann"}, "ba"),
        ({"user_id": "{bo}:\0 🙂", "agent": "support"}, "c"),
        ({"user_id": "{bo}:"}, ""),
        ({"tool": "pay"}, "cba"),
        ({"tool": "a", "state": "RUN_STATE_PAUSED"}, ""),
        ({"reason": "RUN_REASON_APPROVAL"}, "b"),
        ({"since_time": middle}, "cb"),
        ({"until_time": middle, "tool": "pay"}, "a"),
    ]:
        assert await all_runs(state, page_size=1, **filters) == [ids[name] for name in names], filters
        assert await all_runs(state, page_size=1, ascending=True, **filters) == [ids[name] for name in names[::-1]]
        assert (await state.find_runs(count=True, **filters)).count == len(names)


async def test_each_replica_sees_what_the_other_has_just_acknowledged(start):
    one, other = await start(), await start()

    async def write_and_count(user):
        for number in range(1, 9):
            writer, reader = (one, other) if number % 2 else (other, one)
            await writer.queued(f"{user}{number % 3}", user=user)
            assert (await reader.find_runs(user_id=user, count=True)).count == number

    await asyncio.gather(*map(write_and_count, "abcd"))


async def test_a_run_keeps_its_first_phase_and_its_latest_hundred(state):
    lease = await state.running()
    for _ in range(60):
        await state.release(lease, "QUEUED")
        lease = (await state.claim(lease.run_id)).lease
    await state.release(lease)
    stored = (await state.read(lease.run_id, with_phases=True)).run

    assert len(stored.phases) == 101
    assert (stored.phases[0].start_time, stored.phases[-1].start_time) == (
        stored.run.create_time,
        stored.run.update_time,
    )
