"""Connects `langgraph_sdk.get_client()`, when it is given no URL, to this scheduler's HTTP API, in process."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import httpx
from starlette.types import ASGIApp, Message

from stepwell._auth.principal import Principal
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine import compat

ACTING_FOR: contextvars.ContextVar[Principal | None] = contextvars.ContextVar("stepwell_acting_for", default=None)
"""Whose requests the running code makes. Without one, a request needs a credential like any other."""
CALLER_KEY = "stepwell.caller"
"""Where an ASGI scope holds that principal. No request from the network can set it."""

FindCaller = Callable[[], Coroutine[Any, Any, Principal]]
"""Gives the caller of the request that a project's route is answering. It runs on the service loop."""
ON_BEHALF: contextvars.ContextVar[FindCaller | None] = contextvars.ContextVar("stepwell_on_behalf", default=None)
ON_BEHALF_KEY = "stepwell.on_behalf"

DEPTH: contextvars.ContextVar[int] = contextvars.ContextVar("stepwell_loopback_depth", default=0)
"""How many of these requests the running code is inside. A project's middleware also sees those that it makes."""
DEPTH_KEY = "stepwell.depth"
_MAX_DEPTH = 8

_served: list[tuple[ASGIApp, Bridge]] = []


def instrument_sdk() -> None:
    """A module may make its client as it loads, so this comes first, and the app later."""
    compat.use_sdk_transport(_Transport)


def serve_loopback(app: ASGIApp, bridge: Bridge) -> None:
    _served[:] = [(app, bridge)]


class _Transport(httpx.AsyncBaseTransport):
    """Sends the SDK's requests to the app on the service loop.

    httpx's own ASGI transport would run the app on the graph's loop, and hold a stream back until it ended.
    """

    def __init__(self, **_: Any) -> None:
        pass

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not _served:
            raise httpx.ConnectError(
                "get_client() with no URL works only in a graph or a route that a scheduler serves"
            )
        if DEPTH.get() >= _MAX_DEPTH:
            raise RecursionError(
                f"get_client() is nested {_MAX_DEPTH} deep; middleware that calls it must pass over its own calls, "
                "whose request.client is None"
            )
        response = _Response(*_served[0], request, await request.aread())
        start = await response.next_message()
        return httpx.Response(start["status"], headers=start["headers"], stream=response)


class _Response(httpx.AsyncByteStream):
    """One request's passage through the app, on the service loop."""

    def __init__(self, app: ASGIApp, bridge: Bridge, request: httpx.Request, body: bytes) -> None:
        self._bridge = bridge
        self._timeout: float | None = request.extensions.get("timeout", {}).get("read")
        self._received: asyncio.Queue[Message] = asyncio.Queue()
        self._sent: asyncio.Queue[Message | None] = asyncio.Queue()
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "scheme": "http",
            "client": None,
            "method": request.method,
            "root_path": "",
            "path": request.url.path,
            "raw_path": request.url.raw_path.partition(b"?")[0],
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            CALLER_KEY: ACTING_FOR.get(),
            DEPTH_KEY: DEPTH.get() + 1,
            # A route may bring a credential of its own, but not in x-api-key, which the SDK fills unasked.
            ON_BEHALF_KEY: None if "authorization" in request.headers else ON_BEHALF.get(),
        }
        self._received.put_nowait({"type": "http.request", "body": body})
        # In an empty context, or the tasks of the runs that it starts would pass for the calling run's.
        contextvars.Context().run(bridge.start, self._serve(app, scope))

    async def next_message(self) -> Message:
        try:
            message = await self._bridge.call(asyncio.wait_for(self._sent.get(), self._timeout))
        except BaseException as error:
            await self.aclose()
            if isinstance(error, TimeoutError):
                raise httpx.ReadTimeout("the scheduler did not answer in time") from None
            raise
        if message is None:
            raise httpx.ReadError("the scheduler ended its response early")
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            yield (message := await self.next_message()).get("body", b"")
            if not message.get("more_body"):
                return

    async def aclose(self) -> None:
        self._bridge.service_loop.call_soon_threadsafe(self._received.put_nowait, {"type": "http.disconnect"})

    async def _serve(self, app: ASGIApp, scope: dict[str, Any]) -> None:
        try:
            await app(scope, self._received.get, self._sent.put)
        finally:
            self._sent.put_nowait(None)
