"""The body of a streamed response, read a beat at a time and with its text joined.

A client's stream cannot say whether its next read would wait, and no text may be held during one that does. So a task
or a thread reads it, only while it is asked to, and the SDK gets what that has read once it gets no further, or
after a few milliseconds.
"""

import asyncio
import contextlib
import functools
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from stepwell_scheduler.engine.sdks.formats.format import Format
from stepwell_scheduler.engine.sdks.joining import DeltaJoiner

_MAX_BYTES = 2**18
_IDLE_TURNS = 4
"""A read of bytes that have arrived takes fewer turns of the event loop than this."""
_IDLE_SECONDS = 0.001
_GATHER_SECONDS = 0.005
"""A fast provider never leaves a reader idle, nor does any provider on a busy loop."""
_READERS: set[asyncio.Task[None]] = set()
"""The loop holds tasks weakly. One that the collector took with a dropped stream would be logged as an error."""


def join_text(http: Any, response: Any, format: Format, *, awaited: bool) -> Any:
    """Give the response, with another body if it is a stream of events."""
    is_stream = response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")
    if is_stream and not response.is_stream_consumed:
        source = response.stream
        if encoding := response.headers.pop("content-encoding", None):
            # Given as content, the stream is not closed at its end, which is left to the body.
            encoded = http.Response(200, headers={"content-encoding": encoding}, content=_only_one(source, awaited))
            source = encoded.aiter_bytes() if awaited else encoded.iter_bytes()
        response.stream = _body_class(http, awaited)(response, source, DeltaJoiner(format))
    return response


def _only_one(stream: Any, awaited: bool) -> Any:
    """A client's stream may be of both kinds."""
    return aiter(stream) if awaited else iter(stream)


class _Inbox:
    """What a body's reader has read and the SDK has yet to get. The reader must not keep a dropped body alive."""

    def __init__(self, wanted: Any, filled: Any) -> None:
        self.wanted = wanted
        self.filled = filled
        self.pieces: list[bytes] = []
        self.size = 0
        self.is_over = False
        self.error: Exception | None = None

    def add(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.size += len(piece)
        if self.size > _MAX_BYTES:
            self.wanted.clear()
        self.filled.set()

    def end(self) -> None:
        self.is_over = True
        self.filled.set()

    def take(self) -> tuple[bytes, bool]:
        """Give the bytes so far, and whether they are the last. The reader stops after the read that it has begun."""
        self.wanted.clear()
        self.filled.clear()
        is_over, count, self.size = self.is_over, len(self.pieces), 0
        if is_over:
            self.filled.set()
        taken = b"".join(self.pieces[:count])
        del self.pieces[:count]
        return taken, is_over


class _Body:
    """Takes the place of a response's own stream."""

    def __init__(self, response: Any, joiner: DeltaJoiner) -> None:
        self._stream, self._joiner = response.stream, joiner

    @property
    def elapsed(self) -> Any:
        """A response of httpx2 reads this from its stream."""
        return getattr(self._stream, "elapsed", None)


class _AsyncBody(_Body):
    """It is read by an async client.

    A second iteration goes on from the first. OpenAI's SDK makes one, to reach the end and keep its connection.
    """

    def __init__(self, response: Any, source: Any, joiner: DeltaJoiner) -> None:
        super().__init__(response, joiner)
        self._source = source
        self._inbox = _Inbox(asyncio.Event(), asyncio.Event())
        self._reader: asyncio.Task[None] | None = None
        self._is_stopped = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        inbox, joiner, is_over = self._inbox, self._joiner, self._is_stopped
        if self._reader is None:
            self._reader = asyncio.create_task(_aread(self._source, inbox))
            _READERS.add(self._reader)
            self._reader.add_done_callback(_READERS.discard)
        try:
            while not is_over:
                if (pause := joiner.pause) and not inbox.is_over:
                    await asyncio.sleep(pause)
                inbox.wanted.set()
                await inbox.filled.wait()
                await _gather(inbox, least_turns=_IDLE_TURNS if pause else 0)
                arrived, is_over = inbox.take()
                if joined := joiner.join(arrived) + (joiner.rest() if is_over else b""):
                    yield joined
        finally:
            self._stop_reader()
        if inbox.error:
            raise inbox.error

    async def aclose(self) -> None:
        try:
            if self._reader and not self._reader.done():
                self._stop_reader()
                await asyncio.wait([self._reader])
        finally:
            await self._stream.aclose()

    def _stop_reader(self) -> None:
        # A second cancellation would cut the client off as it gives its connection back.
        if self._reader and not self._is_stopped:
            self._is_stopped = True
            self._reader.cancel()


async def _gather(inbox: _Inbox, least_turns: int) -> None:
    """Let the reader read on. After a pause it needs some turns, however slow, to read what the socket has gathered."""
    turns, idle, deadline = 0, 0, time.monotonic() + _GATHER_SECONDS
    while idle < _IDLE_TURNS and not inbox.is_over and (turns < least_turns or time.monotonic() < deadline):
        size = inbox.size
        await asyncio.sleep(0)
        turns, idle = turns + 1, idle + 1 if inbox.size == size else 1


async def _aread(source: Any, inbox: _Inbox) -> None:
    try:
        async for piece in source:
            inbox.add(piece)
            await inbox.wanted.wait()
    except Exception as error:
        inbox.error = error
    finally:
        inbox.end()


class _SyncBody(_Body):
    """It is read by a sync client."""

    def __init__(self, response: Any, source: Any, joiner: DeltaJoiner) -> None:
        super().__init__(response, joiner)
        self._network = response.extensions.get("network_stream")
        self._inbox = _Inbox(threading.Event(), threading.Event())
        self._reader = _ReaderThread(response, source, self._inbox)

    def __iter__(self) -> Iterator[bytes]:
        inbox, joiner, is_over, is_behind = self._inbox, self._joiner, False, False
        if self._reader.ident is None:
            self._reader.start()
        try:
            while not is_over:
                if (pause := joiner.pause) and not (inbox.is_over or is_behind):
                    time.sleep(pause)
                inbox.wanted.set()
                inbox.filled.wait()
                size, deadline = -1, time.monotonic() + _GATHER_SECONDS
                while inbox.size != size and not inbox.is_over and time.monotonic() < deadline:
                    size = inbox.size
                    time.sleep(_IDLE_SECONDS)
                # TLS gives one event for each read, so the time may not have been enough for a beat's worth.
                is_behind = self._network is not None and self._network.get_extra_info("is_readable")
                arrived, is_over = inbox.take()
                if joined := joiner.join(arrived) + (joiner.rest() if is_over else b""):
                    yield joined
        finally:
            self.close()
        if inbox.error:
            raise inbox.error

    def close(self) -> None:
        self._reader.close()


class _ReaderThread(threading.Thread):
    """Reads a sync stream, and alone closes it meanwhile: a socket that is closed under a read could be reused."""

    def __init__(self, response: Any, source: Any, inbox: _Inbox) -> None:
        super().__init__(name="stream-reader", daemon=True)
        self._stream, self._source, self._inbox = response.stream, source, inbox
        # With HTTP/2, other requests share the socket.
        self._network = response.extensions.get("network_stream") if response.http_version != "HTTP/2" else None
        self._closing = threading.Lock()
        self._is_unwanted = self._is_done = False

    def run(self) -> None:
        inbox = self._inbox
        try:
            with contextlib.closing(self):
                try:
                    for piece in self._source:
                        inbox.add(piece)
                        # The second look is for a close that `add` has overtaken.
                        if self._is_unwanted or (inbox.wanted.wait() and self._is_unwanted):
                            break
                finally:
                    self._is_done = True
        except Exception as error:
            inbox.error = error
        finally:
            inbox.end()

    def close(self) -> None:
        with self._closing:
            self._is_unwanted = True
            self._inbox.wanted.set()
            if self._is_done or self.ident is None:
                self._network = None
                self._stream.close()
            elif self._network and (connection := self._network.get_extra_info("socket")):
                # This ends the read at once, and tells the provider to stop. TLS's own method would race with the read.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)


@functools.cache
def _body_class(http: Any, awaited: bool) -> Any:
    """Each package accepts only streams of its own classes."""
    return type("JoinedBody", (_AsyncBody, http.AsyncByteStream) if awaited else (_SyncBody, http.SyncByteStream), {})
