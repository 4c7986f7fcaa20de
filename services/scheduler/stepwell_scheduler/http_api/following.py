"""The two responses that last as long as a run: a stream of events, and a wait."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from urllib.parse import quote

from sse_starlette import ServerSentEvent
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell.errors import StepwellError, Unavailable
from stepwell_scheduler import plain
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.segments import Segment, cancel_segment
from stepwell_scheduler.http_api.frames import START, Frames, Place

HEARTBEAT_SECONDS = 5.0


def url_of(segment: Segment) -> str:
    return f"/threads/{quote(segment.session_id, safe='')}/runs/{segment.id}"


class _Following(Response):
    """A response that lasts as long as a segment, and sends heartbeats meanwhile.

    A scheduler that stops leaves the body unfinished, so that the SDKs go to `Location` for the rest.
    """

    heartbeat: bytes

    def __init__(self, client: ClientCall, segment: Segment, frames: Frames, location: str, *, cancels: bool) -> None:
        self.status_code, self._client, self._segment, self._frames, self._cancels = (
            200,
            client,
            segment,
            frames,
            cancels,
        )
        headers = {"Location": location, "Content-Location": url_of(segment)}
        self.init_headers(headers | {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    def pieces(self) -> AsyncGenerator[bytes, None]:
        raise NotImplementedError

    def failure(self, error: dict[str, str]) -> bytes:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def write_all() -> None:
            try:
                async with contextlib.aclosing(self.pieces()) as pieces:
                    async for piece in pieces:
                        await write(piece)
            except Unavailable:
                return
            except StepwellError as error:
                await write(self.failure({"error": type(error).__name__, "message": str(error)}))
            await write(b"", more=False)

        async def hear_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        tasks = writing, _ = asyncio.create_task(write_all()), asyncio.create_task(hear_hang_up())
        try:
            while not (await asyncio.wait(tasks, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                await write(self.heartbeat)
            if writing.done():
                return writing.result()
        finally:
            for task in tasks:
                task.cancel()
        if self._cancels and not self._frames.ended:
            with contextlib.suppress(StepwellError):
                await cancel_segment(self._client, self._segment)
        return None


class EventStream(_Following):
    """Sends a segment's frames as server-sent events."""

    media_type = "text/event-stream"
    heartbeat = ServerSentEvent(comment="heartbeat", sep="\n").encode()
    last: Place | None = START

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._frames.after(self.last)) as frames:
            async for place, event, data in frames:
                yield _as_event(event, data, None if place == START else "{}-{}-{}".format(*place))

    def failure(self, error: dict[str, str]) -> bytes:
        return _as_event("error", error)


class Wait(_Following):
    """Sends one JSON value when the segment has ended."""

    media_type = "application/json"
    heartbeat = b"\n"

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        async for _ in self._frames.after(START):
            pass
        yield plain.to_json(self._frames.result)

    def failure(self, error: dict[str, str]) -> bytes:
        return plain.to_json({"__error__": error})


def _as_event(name: str, data: object, id: str | None = None) -> bytes:
    # The name holds a subgraph's node, which is the user's text. Some clients end a line at more than SSE's own breaks.
    event = ServerSentEvent(plain.to_json(data).decode(), event=" ".join(name.splitlines()), sep="\n").encode()
    # The id goes last, since hand-written clients of LangGraph's server look for `event:` at the start of a frame.
    return event.removesuffix(b"\n") + ServerSentEvent(id=id, sep="\n").encode()
