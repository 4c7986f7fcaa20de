"""What state does for the HTTP API alone."""

import pytest

from stepwell.v1.checkpoint_pb2 import FindSessionsRequest
from stepwell.v1.session_pb2 import Attribute
from tests.state.driver import TENANT


@pytest.mark.parametrize(
    ("end", "deleted"), [("SUCCEEDED", True), ("PAUSED INTERRUPT", True), ("PAUSED APPROVAL", False)]
)
async def test_a_run_with_no_thread_goes_with_its_events_unless_a_person_must_act(state, end, deleted):
    await state.release(await state.running(ephemeral=True), end)
    assert not (await state.sweep()).deleting

    state.pass_time(3601)

    assert [one.session_id for one in (await state.sweep()).deleting] == ["s"] * deleted


async def test_its_thread_stays_once_it_is_used_again(state):
    await state.release(await state.running(ephemeral=True))
    await state.release(await state.running())

    state.pass_time(3601)

    assert not (await state.sweep()).deleting


async def test_sessions_are_found_by_an_attribute_and_a_deletion_leaves_nothing(state):
    async def found(value):
        request = FindSessionsRequest(tenant=TENANT, having={"topic": value})
        return [one.id for one in (await state.checkpoints.FindSessions(request)).sessions]

    await state.set_attributes(topic=Attribute(value_json='"tea"', pinned=True), mood=Attribute(value_json="1"))
    await state.set_attributes("other")
    assert await found('"tea"') == ["s"]
    await state.set_attributes(topic=Attribute(value_json='"milk"'), mood=Attribute())
    assert (await found('"tea"'), await found('"milk"')) == ([], ["s"])
    await state.running(ephemeral=True, labels_json="{}")

    await state.condemn()
    await state.erase()

    assert [state.redis.keys(pattern) for pattern in ("*:sessions-with:*", "*:labels:*", "*:timers")] == [[], [], []]
