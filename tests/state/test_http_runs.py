"""What state does for the HTTP API alone."""

from tests.support.leftovers import keys_left, rows_left
from tests.support.waiting import eventually


async def test_a_run_with_no_thread_goes_with_its_events_unless_a_person_must_act_or_it_is_used_again(state):
    for end in ("PAUSED APPROVAL", "PAUSED INTERRUPT", "SUCCEEDED"):
        await state.release(await state.running(end, ephemeral=True), end)
    await state.release(await state.running("used again", ephemeral=True))
    await state.release(await state.running("used again"))
    assert not (await state.sweep()).deleting
    deleting = set()

    async def both_are_reported():
        deleting.update(ref.session_id for ref in (await state.sweep()).deleting)
        return len(deleting) >= 2

    state.pass_time(3601)

    await eventually(both_are_reported)
    assert deleting == {"PAUSED INTERRUPT", "SUCCEEDED"}


async def test_a_deletion_leaves_none_of_a_runs_labels(state, database_url):
    await state.running(ephemeral=True, labels_json="{}")
    assert state.redis.keys("*:labels:*")

    await state.condemn()
    await state.erase()

    assert (keys_left(state.redis), rows_left(database_url)) == ([], {})
