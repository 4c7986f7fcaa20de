"""Calls to a scheduler: their credential, their errors, and when to make them again."""

import contextlib
import functools
import json
import logging
import math
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from stepwell._client.address import TLS_PREFIX
from stepwell._client.transports import Transport
from stepwell._concurrency.backoff import backoffs
from stepwell._wire.paging import pages
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.spans import trace_headers
from stepwell._wire.status import from_rpc_error
from stepwell._wire.tls import Tls, channel_credentials
from stepwell.errors import Unavailable

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)

RECONNECT_SECONDS = 60.0
"""How long a client goes on without an answer from a Stepwell that it has reached before."""
_FIRST_CONTACT_SECONDS = 0.5
_HUNG_UP = re.compile("socket closed|reset by peer|broken pipe", re.IGNORECASE)

log = logging.getLogger("stepwell.client")


class Connection:
    """Sends a client's calls to a scheduler, translates their errors, and repeats them through an outage."""

    def __init__(self, transport: type[Transport], address: str, api_key: str, tls: Tls | None) -> None:
        self.address = address
        self.reached = False
        self.advice = "start it with `stepwell dev`, or set STEPWELL_ADDRESS to where it runs"
        """What to do if nothing answers at the address."""
        self._closed = False
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else ()
        self._transport = transport(address.removeprefix(TLS_PREFIX), channel_credentials(tls) if tls else None)
        self.sleep = self._transport.sleep

    async def close(self) -> None:
        self._closed = True
        await self._transport.close()

    async def call(self, request: Message, reply: type[Reply], deadline: float = math.inf) -> Reply:
        """Make a call that is safe to repeat. A deadline is a time of `time.monotonic()`."""
        deadline = min(deadline, time.monotonic() + 2 * RECONNECT_SECONDS)
        return await self.repeat(lambda: self.attempt(request, reply, deadline), deadline)

    async def call_once(self, request: Message, reply: type[Reply]) -> Reply:
        """Make a call that is not safe to repeat. Waiting for a connection before sending it is safe."""
        try:
            return await self.attempt(request, reply, time.monotonic() + RECONNECT_SECONDS, wait_for_ready=self.reached)
        except Unavailable as error:
            if not self.reached:
                raise
            raise Unavailable(f"{error}; the call may have taken effect, so look before you repeat it") from None

    async def attempt(self, request: Message, reply: type[Reply], deadline: float, **options: Any) -> Reply:
        """Send a call once, and return its reply."""
        timeout = None if deadline == math.inf else deadline - time.monotonic()
        with self._translating():
            data = await self._transport.call(
                path_of(method_of(request.DESCRIPTOR)),
                request.SerializeToString(),
                timeout=timeout,
                metadata=(*self._metadata, *trace_headers().items()),
                **options,
            )
        self.reached = True
        return reply.FromString(data)

    async def stream(self, request: Message, reply: type[Reply]) -> AsyncGenerator[Reply, None]:
        path = path_of(method_of(request.DESCRIPTOR))
        stream = self._transport.stream(path, request.SerializeToString(), metadata=self._metadata)
        with self._translating():
            async with contextlib.aclosing(stream):
                async for data in stream:
                    self.reached = True
                    yield reply.FromString(data)

    def pages(self, request: Any, reply: type[Reply]) -> AsyncGenerator[Reply, None]:
        call: Callable[[Any], Awaitable[Any]] = functools.partial(self.call, reply=reply)
        return pages(call, request)

    async def download(self, request: Message, reply: type[Any]) -> dict[str, Any]:
        """Read a JSON document from the `json` of a stream's replies. A stream that is cut off starts again."""

        async def attempt() -> list[str]:
            return [piece.json async for piece in self.stream(request, reply)]

        document: dict[str, Any] = json.loads("".join(await self.repeat(attempt)))
        return document

    async def repeat(self, attempt: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        """Repeat an attempt until Stepwell is available, or RECONNECT_SECONDS or the caller's deadline has passed."""
        lost_at, pauses = None, backoffs(first=0.05, longest=0.5)
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                if lost_at is None:
                    lost_at = time.monotonic()
                    if self.reached:
                        log.info("%s; reconnecting", error)
                if not self.reached and time.monotonic() - lost_at > _FIRST_CONTACT_SECONDS:
                    raise
                if time.monotonic() - lost_at > RECONNECT_SECONDS:
                    raise Unavailable(
                        f"{error}; gave up after {RECONNECT_SECONDS:g} s, so check that it runs"
                    ) from None
                pause = next(pauses)
                if time.monotonic() + pause >= deadline:
                    await self.sleep(max(deadline - time.monotonic(), 0))
                    raise TimeoutError(str(error)) from None
            await self.sleep(pause)

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        if self._closed:
            raise RuntimeError("this client is closed")
        try:
            yield
        except grpc.RpcError as failure:
            error = from_rpc_error(failure, f"Stepwell at {self.address}")
            # Only a server sends trailers, so they tell its own UNAVAILABLE from that of a missing server.
            self.reached |= bool(failure.trailing_metadata())
            if isinstance(error, Unavailable) and not self.reached:
                error = Unavailable(f"{error}; {_tls_advice(str(error), failure.details() or '') or self.advice}")
            raise error from None


def _tls_advice(error: str, details: str) -> str:
    settings = "a client's TLS is set by STEPWELL_TLS__CA, STEPWELL_TLS__CERT and STEPWELL_TLS__KEY"
    if "TLS" in error:
        return settings
    # A server hangs up, with no word, on a client that lacks TLS or a certificate.
    if _HUNG_UP.search(details):
        return f"it hung up, and may need TLS or a certificate; {settings}"
    return ""
