"""Serves an ASGI app on a service's own event loop."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell._concurrency.tasks import wait_for
from stepwell._wire.tls import Tls
from stepwell.errors import Unavailable

_CLOSING_SECONDS = 2
_NOTICE_SECONDS = 0.5
_POLL_SECONDS = 0.02
_KEEP_ALIVE_SECONDS = 620
"""A load balancer must close an idle connection first, or it answers 502. Google Cloud's wait a fixed 600 seconds."""

# A stopping scheduler does this on purpose, so that its clients rejoin their streams elsewhere.
logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing response" not in record.getMessage())


class HttpServer(uvicorn.Server):
    """Runs uvicorn without its signal handlers, and without its ten looks a second at whether it should stop."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop_requested = asyncio.Event()

    async def main_loop(self) -> None:
        # Tick 0 renews the Date header.
        while not await self.on_tick(0) and not await wait_for(self.stop_requested, 1):
            pass

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the process's, which drains before it closes its ports."""
        yield

    async def stop_accepting(self) -> None:
        """Close the port and the idle connections. Each other connection closes after its response."""
        # A busy client would send its next request just as its connection closed, so a response warns it first.
        self.server_state.default_headers.append(closing := (b"connection", b"close"))
        self.config.encoded_headers.append(closing)
        await self.wait_until_idle(_NOTICE_SECONDS)
        for listener in self.servers if self.started else ():
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()

    async def wait_until_idle(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (self.server_state.connections or self.server_state.tasks) and time.monotonic() < end:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)


def _unavailable_when_cut_off(app: ASGIApp) -> ASGIApp:
    """uvicorn cancels the requests that outlast its stop, and would answer 500, which tells no client to call again."""

    async def answering(scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def note_and_send(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await app(scope, receive, note_and_send)
        except asyncio.CancelledError:
            if has_begun or scope["type"] != "http":
                raise
            body = {"detail": "this server is stopping; call again", "code": Unavailable.reason}
            await JSONResponse(body, 503)(scope, receive, send)

    return answering


@contextlib.asynccontextmanager
async def serving_http(
    app: ASGIApp, listener: socket.socket, tls: Tls | None, *, mutual: bool, websockets: bool = False
) -> AsyncIterator[HttpServer]:
    config = uvicorn.Config(
        _unavailable_when_cut_off(app),
        lifespan="off",
        ws="auto" if websockets else "none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
        ssl_certfile=tls.cert if tls else None,
        ssl_keyfile=tls.key if tls else None,
        ssl_ca_certs=str(tls.ca) if tls and mutual else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE,
    )
    server = HttpServer(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield server
    finally:
        server.stop_requested.set()
        await serving
