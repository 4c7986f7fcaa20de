"""Streams a session's latest run to the playground, as server-sent events.

| Event | Data |
|---|---|
| `frame` | For each region that has changed, its items in order: a key, and the markup unless that was sent before |
| `trouble` | Why the page may be out of date |
| `rest` | The run has stopped, and this ends the stream. It says when to ask again |

An event's id is a cursor, which the page gives as `after` when it asks again. In `has` it lists the keys of
its transcript, which need not be rendered again.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response

from stepwell._concurrency.tasks import wait_for
from stepwell._wire.ids import digest
from stepwell.errors import SessionNotFound, StepwellError, Unavailable
from stepwell.v1.run_pb2 import Event
from stepwell.v1.scheduler_pb2 import WatchRunRequest
from stepwell.v1.session_pb2 import SESSION_STATUS_BUSY, GetSessionRequest, Session
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.formatting import sentence, word
from stepwell_observer.console.playground.layout import Layout, lay_out
from stepwell_observer.console.playground.progress import Progress
from stepwell_observer.console.playground.scene import UNDER_WAY, Item, Scene, latest_run_id, read_graph, read_scene
from stepwell_observer.console.rendering import macros_of

_FRAME_SECONDS = 0.05
_RETRY_SECONDS = 0.5
# What a run waits for, and what its children spend, change with no event.
_REREAD_SECONDS = 2.0
_IDLE_SECONDS = 2.0
_ALL = 2**63

_Event = dict[str, str]


async def follow(request: Request) -> Response:
    return EventSourceResponse(_events(request))


async def _events(request: Request) -> AsyncIterator[_Event]:
    api, after = ApiClient(request), request.query_params.get("after", "")
    try:
        wanted = GetSessionRequest(session_id=request.query_params.get("session", ""))
        session = (await api.sessions.GetSession(wanted)).session
        # It is taken before all else is read, so that no change can hide behind it.
        stamp = digest(session.SerializeToString(deterministic=True).hex()).hex()
        is_busy = session.status == SESSION_STATUS_BUSY
        if is_busy or after != stamp:
            async with contextlib.aclosing(_frames(request, session, after)) as frames:
                async for frame in frames:
                    yield frame
        yield _event("rest", {"seconds": _FRAME_SECONDS if is_busy else _IDLE_SECONDS}, "" if is_busy else stamp)
    except SessionNotFound:
        yield _event("frame", {"regions": {name: [] for name in ("said", "inbox", "asks", "status", "steps")}})
        yield _event("rest", {"seconds": _IDLE_SECONDS})
    except StepwellError as error:
        yield _event("trouble", sentence(str(error)))


async def _frames(request: Request, session: Session, after: str) -> AsyncGenerator[_Event, None]:
    api = ApiClient(request)
    run_id = await latest_run_id(api, session)
    scene = await read_scene(api, session.id, run_id)
    shape = (await read_graph(api, scene.run.assistant_id, scene.run.agent or session.agent)).shape
    painter, progress = _Painter(request, lay_out(shape)), Progress(shape)
    seen_run, _, seen = after.partition("/")
    cursor = int(seen) if seen_run == run_id and seen.isdecimal() and len(seen) < 19 else 0
    watch = _Watch(api, run_id, cursor if scene.run.state in UNDER_WAY else _ALL)
    watching = asyncio.create_task(watch.run())
    try:
        is_last = is_stale = False
        while not is_last:
            is_stale |= not await wait_for(watch.moved, _REREAD_SECONDS)
            if is_last := watching.done():
                watching.result()
            # Events are folded before the state is read, so that a frame drops no text that its state lacks.
            is_stale |= sum(map(progress.add, watch.take())) > 0 or is_last
            if is_stale:
                try:
                    scene = await read_scene(api, session.id, run_id)
                except Unavailable as error:
                    is_last = False
                    yield _event("trouble", sentence(str(error)))
                    continue
            is_stale, start = False, time.perf_counter()
            frame = painter.paint(scene, progress)
            took = time.perf_counter() - start
            yield _event("frame", frame, f"{run_id}/{progress.cursor}")
            if not is_last:
                # A long answer is rendered less often.
                await asyncio.sleep(max(_FRAME_SECONDS, 5 * took))
    finally:
        watching.cancel()


class _Watch:
    """Gathers a run's events until it stops, and goes on from its cursor when a scheduler goes away."""

    def __init__(self, api: ApiClient, run_id: str, quiet_until: int) -> None:
        """It reports no move before the sequence `quiet_until`, so that a page is shown nothing older than it has."""
        self.moved = asyncio.Event()
        self._api = api
        self._request = WatchRunRequest(run_id=run_id)
        self._quiet_until = quiet_until
        self._events: list[Event] = []

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        self.moved.clear()
        return events

    async def run(self) -> None:
        try:
            while self._request.run_id:
                with contextlib.suppress(Unavailable):
                    return await self._read()
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self.moved.set()

    async def _read(self) -> None:
        async for batch in self._api.runs.WatchRun(self._request):
            self._events += batch.events
            if batch.events:
                self._request.after_sequence = batch.events[-1].sequence
            if self._request.after_sequence >= self._quiet_until:
                self.moved.set()


class _Painter:
    """Renders the items that one stream has not sent yet."""

    def __init__(self, request: Request, layout: Layout) -> None:
        self._macros = macros_of(request, "playground/items.html")
        self._layout = layout
        self._sent: dict[str, list[str]] = {}
        self._had = {"said": request.query_params.get("has", "").split()}

    def paint(self, scene: Scene, progress: Progress) -> dict[str, Any]:
        regions = {}
        for name, items in scene.regions(progress, self._layout).items():
            if (keys := [item.key for item in items]) != self._sent.get(name):
                sent, self._sent[name] = set(self._sent.get(name, self._had.get(name, ()))), keys
                regions[name] = [[item.key] if item.key in sent else [item.key, self._render(item)] for item in items]
        return {"regions": regions, "state": word(scene.run, "state"), "steers": len(scene.run.steer_run_ids)}

    def _render(self, item: Item) -> str:
        return str(getattr(self._macros, item.macro)(*item.arguments))


def _event(name: str, data: object, cursor: str = "") -> _Event:
    return {"event": name, "data": json.dumps(data), "id": cursor}
