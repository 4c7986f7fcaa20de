"""Lets an ASGI app on one event loop answer a request that arrived on another."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

T = TypeVar("T")


async def call_across(
    loop: asyncio.AbstractEventLoop, app: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> None:
    """Run the app on `loop`, in an empty context. `receive` and `send` stay in the caller's loop and context.

    A message crosses when it is asked for, so a slow end holds back the other, and no body gathers in between.
    """
    home, context = asyncio.get_running_loop(), contextvars.copy_context()

    async def serve() -> None:
        inbox = _Inbox(lambda: _start(home, context, receive))
        try:
            await app(scope, inbox.receive, lambda message: _start(home, context, lambda: send(message)))
        except SystemExit as error:
            # Raised again on the caller's loop, it would end the process.
            raise RuntimeError(f"a route called sys.exit({error.code!r})") from error
        finally:
            inbox.close()

    await _start(loop, contextvars.Context(), serve)


class _Inbox:
    """Receives messages from the other loop, and loses none when a wait is cancelled.

    Starlette's `is_disconnected` cancels its wait at once, and so sees only a message that has crossed already.
    """

    def __init__(self, fetch: Callable[[], asyncio.Future[Message]]) -> None:
        self._fetch = fetch
        self._next: asyncio.Future[Message] | None = None

    async def receive(self) -> Message:
        while True:
            awaited = self._next = self._next or self._fetch()
            message = awaited.result() if awaited.done() else await asyncio.shield(awaited)
            if message["type"] == "http.disconnect":
                return message
            # Otherwise another task has taken it.
            if self._next is awaited:
                self._next = None
                return message

    def close(self) -> None:
        if self._next:
            self._next.cancel()


def _start(
    loop: asyncio.AbstractEventLoop, context: contextvars.Context, work: Callable[[], Awaitable[T]]
) -> asyncio.Future[T]:
    async def run() -> T:
        return await work()

    return asyncio.wrap_future(context.copy().run(asyncio.run_coroutine_threadsafe, run(), loop))
