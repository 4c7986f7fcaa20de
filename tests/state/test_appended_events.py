import pytest

from stepwell.errors import InvalidArgument
from stepwell.v1.run_state_pb2 import STOP_KIND_CANCEL, AppendEventsRequest, CommitRequest
from tests.state.driver import checkpoint, neighbours, token_event


def text(lease, number, *pieces, **fields):
    return CommitRequest(lease=lease, number=number, events=map(token_event, pieces), **fields)


async def append(state, *commits):
    return list((await state.runs.AppendEvents(AppendEventsRequest(commits=commits))).first_sequences)


async def test_many_runs_events_take_their_places_among_each_ones_commits(state):
    near, nearer = neighbours(2)
    one, far, two = [await state.running(session) for session in (near, "a b:c", nearer)]
    await state.commit(one, 1, events=[token_event("a")])

    assert await append(state, text(one, 2, "b", "c"), text(far, 1, "x"), text(two, 1, "y")) == [4, 3, 3]
    await state.release(one, number=3)

    assert await state.log(one.run_id, after=2) == [(3, "a"), (4, "b"), (5, "c"), (6, "SUCCEEDED")]
    assert [await state.log(lease.run_id, after=2) for lease in (far, two)] == [[(3, "x")], [(3, "y")]]


async def test_events_are_stored_once_by_whichever_ways_they_come(state):
    lease = await state.running()
    first, second = text(lease, 1, "a"), text(lease, 2, "b")

    assert await append(state, first) == await append(state, first) == [3]
    assert (await state.runs.Commit(first)).first_sequence == 3
    assert (await state.runs.Commit(second)).first_sequence == 4
    assert (await append(state, second), await append(state, first)) == ([4], [0])
    assert await state.log(lease.run_id, after=2) == [(3, "a"), (4, "b")]


async def test_a_replaced_holder_stores_nothing_and_spoils_no_other_runs_events(state):
    lost = await state.running("lost")
    await state.lapse()
    await state.claim(lost.run_id, holder="two")
    held, skipping = await state.running("held"), await state.running("skipping")
    before = await state.log(lost.run_id)

    assert await append(state, text(lost, 1, "late"), text(skipping, 2, "early"), text(held, 1, "a")) == [0, 0, 3]
    assert (await state.log(lost.run_id), await state.log(skipping.run_id, after=2)) == (before, [])


async def test_a_run_that_is_to_stop_is_sent_to_a_commit_which_says_so(state):
    lease = await state.running()
    await state.stop(lease.run_id, "CANCEL")

    assert await append(state, commit := text(lease, 1, "a")) == [0]
    assert (await state.runs.Commit(commit)).stop == STOP_KIND_CANCEL


async def test_a_watcher_on_another_scheduler_is_told(state):
    lease = await state.running()
    for holder in ("one", "watcher"):
        await state.read(lease.run_id, follower=holder, after_sequence=0)
    async with state.subscribed("one") as writer, state.subscribed("watcher") as watcher:
        await append(state, text(lease, 1, "a"))

        assert [len(hints.changed) for hints in await state.hints(writer, watcher)] == [0, 1]


async def test_a_commit_with_more_than_events_is_refused(state):
    with pytest.raises(InvalidArgument, match="nothing else"):
        await append(state, text(await state.running(), 1, "a", checkpoints=[checkpoint("1")]))
