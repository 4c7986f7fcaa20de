"""The route that streams a thread's events: those of its latest run from the start, and then those of each next."""

import contextlib
from collections.abc import AsyncGenerator
from datetime import UTC
from typing import Any
from urllib.parse import quote

import orjson
from starlette.responses import Response

from stepwell.errors import StepwellError, Unauthenticated, Unavailable
from stepwell.v1.run_pb2 import RUN_STATE_QUEUED
from stepwell_scheduler.app import segments
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import read_options
from stepwell_scheduler.app.reader import UNDER_WAY
from stepwell_scheduler.app.thread_segments import Position, Started, ThreadSegments
from stepwell_scheduler.app.threads import Thread, get_thread
from stepwell_scheduler.http_api.event_streaming.errors import Body, describe
from stepwell_scheduler.http_api.event_streaming.events import SegmentEvents, as_envelope, seq_at
from stepwell_scheduler.http_api.event_streaming.subscription import Subscription
from stepwell_scheduler.http_api.event_streaming.transcript import Item
from stepwell_scheduler.http_api.following import Events, as_event
from stepwell_scheduler.http_api.request import HttpRequest
from stepwell_scheduler.storage.records import ROOT


async def subscribe(request: HttpRequest, body: Body) -> Response:
    """Stream a thread's events."""
    client, thread = request.client, await get_thread(request.client, request.path["thread"])
    wanted = read_options(Subscription, await body.fields())
    following = await ThreadSegments.open(
        client, thread.session.id, await _first_position(client, thread, wanted.since)
    )
    location = f"/threads/{quote(thread.session.id, safe='')}/stream/events"
    return Events(_pieces(client, thread, following, wanted), location)


async def _first_position(client: ClientCall, thread: Thread, since: int) -> Position:
    """Earlier runs are left out, since the hook would take the end of one for that of the run that it has submitted."""
    if not thread.front.run.id:
        return Position()
    found = await client.read_run(thread.front.run.id, with_phases=True)
    run, phases = found.run.run, segments.phases_of(found, thread.front.run.segment) or [found.run.phases[-1]]
    if 0 < since < seq_at(phases[0].start_time.ToDatetime(UTC)):
        return Position()
    start = next((one for one in phases if one.state != RUN_STATE_QUEUED), phases[0])
    return Position(start.start_time.ToMilliseconds(), run.id, thread.front.run.segment)


async def _pieces(
    client: ClientCall, thread: Thread, following: ThreadSegments, wanted: Subscription
) -> AsyncGenerator[bytes, None]:
    try:
        async with contextlib.aclosing(_events(client, thread, following, wanted.since)) as events:
            async for event in events:
                if event["seq"] > wanted.since and wanted.takes(event["method"], event["params"]["namespace"]):
                    yield as_event(event["method"], event, str(event["seq"]))
    except Unavailable:
        raise
    except Unauthenticated:
        # An error would fail the page. The hook connects again, and is refused unless it has a newer token by then.
        return
    except StepwellError as error:
        yield as_event("error", describe(error))


async def _events(
    client: ClientCall, thread: Thread, following: ThreadSegments, since: int
) -> AsyncGenerator[dict[str, Any], None]:
    started, seq = _from(await following.take(), since), 0
    edit = await _edit_since_last_run(client, thread)
    while True:
        for one in started:
            async with contextlib.aclosing(SegmentEvents(client, one.segment).all()) as events:
                async for event in events:
                    seq = event["seq"]
                    yield event
            if edit and (one.segment.run_id, one.segment.number) == (thread.front.run.id, thread.front.run.segment):
                yield as_envelope(edit[0], seq + 1, seq // 1000, Item("values", (), edit[1]))
        await following.changed()
        started = await following.take()


def _from(started: list[Started], since: int) -> list[Started]:
    """Leave out the segments before the one that has this `seq`."""
    had = sum(one.position.ms < since // 1000 for one in started)
    return started[max(had - 1, 0) :]


async def _edit_since_last_run(client: ClientCall, thread: Thread) -> tuple[str, orjson.Fragment] | None:
    """Give the thread's checkpoint and its state, if a replay of its last run would leave a page with an older one."""
    if thread.front.run.state in UNDER_WAY:
        return None
    head = await (await client.checkpoints(thread.session.id)).get(ROOT)
    if head and not head.run_id and (values := await thread.values_json(client)):
        return head.id, orjson.Fragment(values)
    return None
