"""A stream that outlasts a run does not outlast its user's sign-in."""

import asyncio
import sys

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from tests.a2a_api.conftest import both
from tests.a2a_api.peer import collect, connect
from tests.front_ends.threads import Thread, until_end


def ban(user):
    sys.modules["sign_in"].BANNED.add(user.name)


def test_a_threads_stream_ends_before_the_next_run(ann, bob):
    parts = bob.sdk.threads.join_stream(thread := ann.thread("open", members=[bob.name]), last_event_id="-")
    next(part for part in parts if part.data.get("status") == "run_done")
    ban(bob)

    ann.sdk.runs.wait(thread, "notes", input={"topic": "private"})

    assert next(parts).data == {"error": "Unauthenticated", "message": "who?"}
    assert list(parts) == []


def test_a_pages_stream_ends_with_no_error_so_that_the_hook_signs_in_again(ann, bob):
    page = Thread(bob.http, ann.thread("open", members=[bob.name]))
    with page.events() as events:
        until_end(events)
        ban(bob)

        ann.sdk.runs.wait(page.id, "notes", input={"topic": "private"})

        assert next(events, None) is None
    assert bob.http.post(f"/threads/{page.id}/stream/events", json={"channels": ["values"]}).status_code == 401


@both
async def test_a_subscription_to_a_paused_task_ends_before_the_task_goes_on(stepwell, ann, bob, transport):
    thread = await asyncio.to_thread(ann.thread, members=[bob.name])
    async with connect(stepwell.http, "notes", stepwell.api_key, transport) as operator:
        task = await operator.using(ann.credential).send({"data": {"topic": "ask"}}, contextId=thread)
        watching = operator.using(bob.credential).subscribe(a2a.SubscribeToTaskRequest(id=task.id))
        await anext(watching)
        ban(bob)

        await operator.using(ann.credential).send("private", taskId=task.id)

        with pytest.raises(errors.A2AError, match=r"who\?"):
            await collect(watching)
