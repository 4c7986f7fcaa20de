"""All that differs between the two clients: whether a call, or a sleep, blocks the thread or yields to the loop."""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Protocol

import grpc

from stepwell._wire.channels import channel_options

# Despite its name, this option bounds an attempt to connect, which would wait 20 s for a silent address.
_OPTIONS = [*channel_options(), ("grpc.min_reconnect_backoff_ms", 2000)]


class Transport(Protocol):
    """Carries a client's serialised calls, and does its sleeping."""

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None: ...
    async def call(self, path: str, request: bytes, **options: Any) -> bytes: ...
    def stream(self, path: str, request: bytes, **options: Any) -> AsyncGenerator[bytes, None]: ...
    async def sleep(self, seconds: float) -> None: ...
    async def close(self) -> None: ...


class LoopTransport:
    """Makes calls through `grpc.aio`, on the running event loop."""

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._address = address
        self._credentials = credentials

    @functools.cached_property
    def _channel(self) -> grpc.aio.Channel:
        # A channel belongs to the loop in which it is made, and a client may be made before its loop runs.
        if self._credentials:
            return grpc.aio.secure_channel(self._address, self._credentials, _OPTIONS)
        return grpc.aio.insecure_channel(self._address, _OPTIONS)

    async def call(self, path: str, request: bytes, **options: Any) -> bytes:
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(path)
        return await method(request, **options)

    async def stream(self, path: str, request: bytes, **options: Any) -> AsyncGenerator[bytes, None]:
        method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(path)
        call = method(request, **options)
        try:
            while isinstance(reply := await call.read(), bytes):
                yield reply
        finally:
            call.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._channel.close()


class BlockingTransport:
    """Makes calls that block the calling thread. Its coroutines block and never suspend, so they need no event loop."""

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._channel = (
            grpc.secure_channel(address, credentials, _OPTIONS)
            if credentials
            else grpc.insecure_channel(address, _OPTIONS)
        )
        self._interrupted = False

    async def call(self, path: str, request: bytes, **options: Any) -> bytes:
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(path)
        with self._noting_interruption():
            return method(request, **options)

    async def stream(self, path: str, request: bytes, **options: Any) -> AsyncGenerator[bytes, None]:
        method: grpc.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(path)
        with self._noting_interruption():
            call = method(request, **options)
            try:
                for reply in call:
                    yield reply
            finally:
                call.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        if self._interrupted:
            # A signal can leave gRPC with a call that nothing will ever end, and closing waits for every call.
            threading.Thread(target=self._channel.close, daemon=True).start()
        else:
            self._channel.close()

    @contextlib.contextmanager
    def _noting_interruption(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self._interrupted = True
            raise
