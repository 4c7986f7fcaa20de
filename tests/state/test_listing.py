import pytest

from stepwell.errors import InvalidArgument
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest
from stepwell_state import listing
from tests.state.driver import TENANT, neighbours
from tests.support.checks import nonempty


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


async def test_sessions_of_the_same_microsecond_are_each_listed_once(state):
    names = ["a", "b", "c", *neighbours(1)]
    for name in names:
        await state.open(name)
    for index in nonempty(state.redis.keys("*:sessions:*")):
        state.redis.zadd(index, dict.fromkeys(state.redis.zrange(index, 0, -1), 1000))

    first = await state.checkpoints.FindSessions(FindSessionsRequest(tenant=TENANT, page_size=2))
    second = await state.checkpoints.FindSessions(
        FindSessionsRequest(tenant=TENANT, page_size=2, page_token=first.next_page_token)
    )

    assert sorted(session.id for session in [*first.sessions, *second.sessions]) == names
    assert second.next_page_token == ""


async def test_a_malformed_page_is_refused(state):
    for fields in ({"page_token": "(1 x"}, {"page_size": -1}):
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


async def test_a_search_that_looks_only_so_deep_still_finds_each_run_once(state, monkeypatch):
    monkeypatch.setattr(listing, "_MAX_DEPTH", 1)
    runs = [(await state.queued(f"s{n % 2}", user=f"u{n % 3}"), n) for n in range(90)]
    for run_id, n in runs:
        if n % 5 == 0 or n % 3:
            await state.stop(run_id, "CANCEL")
    search = {"user_id": "u0", "state": "RUN_STATE_CANCELLED", "page_size": 5}

    assert len((await state.find_runs(**search)).runs) < 5
    assert await all_runs(state, **search) == [run_id for run_id, n in runs[::-1] if n % 15 == 0]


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
