"""Keeps the public ports open while the processes behind them are replaced."""

import asyncio
import contextlib
import functools
import threading
import time

import uvloop

from stepwell._dev.ports import HOST
from stepwell.errors import ConfigError

_PATIENCE_SECONDS = 10.0
"""How long a new connection waits for a process that is restarting."""
_RETRY_SECONDS = 0.05
_CHUNK = 2**18


class Relay:
    """Passes each TCP connection to the port that its public port leads to at that moment. It has its own thread."""

    def __init__(self) -> None:
        self._targets: dict[int, int] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="relay", daemon=True).start()

    def route(self, public: int, target: int) -> None:
        """Send a port's new connections to the target. Those that are open stay where they are."""
        is_new, self._targets[public] = public not in self._targets, target
        if is_new:
            listening = asyncio.start_server(functools.partial(self._accept, public), HOST, public, backlog=2048)
            try:
                asyncio.run_coroutine_threadsafe(listening, self._loop).result()
            except OSError:
                raise ConfigError(f"cannot listen on {HOST}:{public}; stop what has begun to use it") from None

    def _accept(self, public: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(task := self._loop.create_task(self._join(public, reader, writer)))
        task.add_done_callback(self._connections.discard)

    async def _join(self, public: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_service, to_service = await self._connect(public)
            with contextlib.closing(to_service):
                requests = asyncio.create_task(_copy(from_client, to_service))
                await _copy(from_service, to_client)
                requests.cancel()

    async def _connect(self, public: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await asyncio.open_connection(HOST, self._targets[public])
            except ConnectionError:
                if time.monotonic() > give_up:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # uvloop raises RuntimeError for a transport that has closed.
    with contextlib.suppress(OSError, RuntimeError):
        try:
            while data := await reader.read(_CHUNK):
                writer.write(data)
                await writer.drain()
        finally:
            writer.write_eof()
