"""State's part: a steer is a queued run until a commit takes it."""

from tests.state.driver import checkpoint
from tests.support.leftovers import keys_left


async def steer(state, request):
    return (await state.submit(request=request, if_busy="STEER", text=f'"{request}"')).run


def inputs(told):
    return [one.spec.input_json for one in told.steers]


async def test_a_claim_has_the_steers_of_a_queued_run_and_a_commit_only_newer_ones(state):
    run_id = await state.queued()
    assert (await steer(state, "a")).id == run_id
    claim = await state.claim(run_id)
    await steer(state, "b")

    reply = await state.commit(claim.lease, last_steer=claim.steers[0].number)

    assert (inputs(claim), inputs(reply)) == (['"a"'], ['"b"'])
    assert inputs(await state.commit(claim.lease, 1, last_steer=claim.steers[0].number)) == ['"b"']
    assert inputs(await state.commit(claim.lease, last_steer=reply.steers[0].number)) == []


async def test_a_run_that_is_being_cancelled_is_not_the_one_steered(state):
    lease = await state.running()
    queued = await state.queued()
    await state.stop(lease.run_id, "CANCEL")

    assert (await steer(state, "a")).id == queued


async def test_a_steer_that_was_taken_is_known_after_the_archive_and_a_new_one_starts_a_run(state, mover):
    lease = await state.running()
    ids = (await steer(state, "a")).steer_run_ids
    for number in (1, 1):
        await state.commit(lease, number, checkpoints=[checkpoint("0001")], taken_steers=ids)
    await state.release(lease, number=2)
    await mover.move_out()
    assert await state.place() == "ARCHIVED"

    assert (await steer(state, "a")).id == lease.run_id
    await mover.move_out()
    assert (await state.claim((await steer(state, "b")).id)).spec.input_json == '"b"'


async def test_a_deleted_session_leaves_nothing_of_its_steers(state):
    lease = await state.running()
    await state.commit(lease, taken_steers=(await steer(state, "taken")).steer_run_ids)
    await steer(state, "waiting")
    await state.release(lease, "PAUSED INTERRUPT")

    await state.condemn()
    await state.erase()

    assert [key for key in keys_left(state.redis) if not key.endswith((b":feed", b":changed"))] == []
