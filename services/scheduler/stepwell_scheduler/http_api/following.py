"""The two responses that last as long as a run: a stream of events, and a wait."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell.errors import StepwellError, Unavailable
from stepwell.v1.scheduler_pb2 import CancelRunRequest
from stepwell_scheduler import plain
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.http_api.frames import START, Frames, Place
from stepwell_scheduler.http_api.request import HttpRequest

HEARTBEAT_SECONDS = 5.0


class _Following(Response):
    """A scheduler that stops leaves the body unfinished, so that the SDKs go to `Location` for the rest."""

    heartbeat: bytes

    def __init__(self, visit: HttpRequest, segment: Segment, frames: Frames, location: str, *, cancels: bool) -> None:
        self.status_code, self._visit, self._segment, self._frames, self._cancels = 200, visit, segment, frames, cancels
        headers = {"Location": location, "Content-Location": segment.path}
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
                await self._visit.call(CancelRunRequest(run_id=self._segment.run_id), segment=self._segment.number)
        return None


class EventStream(_Following):
    media_type = "text/event-stream"
    heartbeat = b": heartbeat\n\n"
    last: Place | None = START

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._frames.after(self.last)) as frames:
            async for place, event, data in frames:
                # The name holds a subgraph's node, which is the user's text.
                name, id = " ".join(event.splitlines()).encode(), b"id: %d-%d-%d\n" % place * (place != START)
                yield b"event: %b\ndata: %b\n%b\n" % (name, plain.to_json(data), id)

    def failure(self, error: dict[str, str]) -> bytes:
        return b"event: error\ndata: %b\n\n" % plain.to_json(error)


class Wait(_Following):
    media_type = "application/json"
    heartbeat = b"\n"

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        async for _ in self._frames.after(START):
            pass
        yield plain.to_json(self._frames.result)

    def failure(self, error: dict[str, str]) -> bytes:
        return plain.to_json({"__error__": error})
