import pytest

from stepwell.errors import InvalidArgument
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest
from tests.state.driver import TENANT, neighbours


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
    for index in state.redis.keys("*:sessions:*"):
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
