"""The responses that last as long as a run, or longer: a stream of events, and a wait."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from urllib.parse import quote

from sse_starlette import ServerSentEvent
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell.errors import StepwellError, Unavailable
from stepwell_scheduler import plain
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.http_api.frames import START, Frames, Place
from stepwell_scheduler.http_api.steer_frames import SteerFrames

HEARTBEAT_SECONDS = 5.0


def url_of(segment: Segment) -> str:
    return f"/threads/{quote(segment.session_id, safe='')}/runs/{segment.id}"


async def wait_for_hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Following(Response):
    """A response that sends its pieces as they come, and heartbeats meanwhile.

    A scheduler that stops leaves the body unfinished, so that the SDKs go to `Location` for the rest.
    """

    heartbeat: bytes

    def __init__(
        self,
        pieces: AsyncGenerator[bytes, None],
        location: str,
        segment: Segment | None = None,
        on_hang_up: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.status_code, self._pieces, self._on_hang_up = 200, pieces, on_hang_up
        headers = {"Location": location} | ({"Content-Location": url_of(segment)} if segment else {})
        self.init_headers(headers | {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    def failure(self, error: dict[str, str]) -> bytes:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def write_all() -> None:
            try:
                async with contextlib.aclosing(self._pieces) as pieces:
                    async for piece in pieces:
                        await write(piece)
            except Unavailable:
                return
            except StepwellError as error:
                await write(self.failure({"error": type(error).__name__, "message": str(error)}))
            await write(b"", more=False)

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        tasks = writing, _ = asyncio.create_task(write_all()), asyncio.create_task(wait_for_hang_up(receive))
        try:
            while not (await asyncio.wait(tasks, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                await write(self.heartbeat)
            if writing.done():
                return writing.result()
        finally:
            for task in tasks:
                task.cancel()
        if self._on_hang_up:
            with contextlib.suppress(StepwellError):
                await self._on_hang_up()
        return None


class Events(_Following):
    """Sends server-sent events, as `as_event` makes them."""

    media_type = "text/event-stream"
    heartbeat = ServerSentEvent(comment="heartbeat", sep="\n").encode()

    def failure(self, error: dict[str, str]) -> bytes:
        return as_event("error", error)


class Wait(_Following):
    """Sends one JSON value, as `result_of` gives it."""

    media_type = "application/json"
    heartbeat = b"\n"

    def failure(self, error: dict[str, str]) -> bytes:
        return plain.to_json({"__error__": error})


async def events_of(frames: Frames | SteerFrames, last: Place | None) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(frames.after(last)) as following:
        async for place, event, data in following:
            yield as_event(event, data, None if place == START else "{}-{}-{}".format(*place))


async def result_of(frames: Frames | SteerFrames) -> AsyncGenerator[bytes, None]:
    async for _ in frames.after(START):
        pass
    yield plain.to_json(frames.result)


def as_event(name: str, data: object, id: str | None = None) -> bytes:
    # The name holds a subgraph's node, which is the user's text. Some clients end a line at more than SSE's own breaks.
    event = ServerSentEvent(plain.to_json(data).decode(), event=" ".join(name.splitlines()), sep="\n").encode()
    # The id goes last, since hand-written clients of LangGraph's server look for `event:` at the start of a frame.
    return event.removesuffix(b"\n") + ServerSentEvent(id=id, sep="\n").encode()
