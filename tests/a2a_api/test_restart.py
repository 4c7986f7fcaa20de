"""A task outlives the scheduler that took it."""

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError

from tests.a2a_api.peer import TRANSPORTS, collect, connect, shown, state, text
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.processes("kills the scheduler")]


async def test_tasks_streams_and_pushes_go_on_after_a_restart(stepwell, key, receiver, gate):
    push = {"taskPushNotificationConfig": {"url": receiver.url, "token": "hush"}}
    before = []
    async with (
        connect(stepwell.http, "support", key, TRANSPORTS[0]) as by_json,
        connect(stepwell.http, "support", key, TRANSPORTS[1]) as by_grpc,
    ):
        for peer in (by_json, by_grpc):
            asking, stream = await peer.send("ask size"), peer.stream(f"wait {gate}", configuration=push)
            before.append((asking, (await anext(stream)).task, stream))
        stepwell.restart("scheduler")
        for *_, stream in before:
            with pytest.raises(A2AError):
                await collect(stream)

    async with (
        connect(stepwell.http, "support", key, TRANSPORTS[0]) as by_json,
        connect(stepwell.http, "support", key, TRANSPORTS[1]) as by_grpc,
    ):
        streams = []
        for peer, (asking, working, _) in zip((by_json, by_grpc), before, strict=True):
            assert await peer.get(asking) == asking
            assert text((await peer.send("big", taskId=asking.id)).status.message) == "Anything else?"
            streams.append(peer.subscribe(a2a.SubscribeToTaskRequest(id=working.id)))
            assert (await anext(streams[-1])).task.id == working.id
        gate.touch()
        for events in [await collect(stream) for stream in streams]:
            assert (shown(events), state(events[-1].status_update)) == ("The result is opened", "COMPLETED")

    told = {(working.id, "hush") for _, working, _ in before}
    await eventually(
        lambda: (
            {(one.json["task"]["id"], one.headers["x-a2a-notification-token"]) for one in receiver.deliveries} == told
        )
    )
