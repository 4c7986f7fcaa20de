"""Loopback TCP proxies that can be broken."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from stepwell._dev.ports import HOST


class Link:
    """The way from one process to another. Each fault lasts for a block."""

    def __init__(self, port: int, target: str) -> None:
        self.address = f"{HOST}:{port}"
        self._port = port
        self._target_port = int(target.rpartition(":")[2])
        self._refusing = False
        self._requests, self._replies = asyncio.Event(), asyncio.Event()
        self._writers: set[asyncio.StreamWriter] = set()
        self._relays: set[asyncio.Task[None]] = set()
        self._mend()

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, HOST, self._port)

    async def close(self) -> None:
        self._server.close()
        self._drop_connections()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    @contextlib.asynccontextmanager
    async def cut(self) -> AsyncIterator[None]:
        """Drop every connection, and each new one."""
        self._refusing = True
        self._drop_connections()
        yield
        self._mend()

    @contextlib.asynccontextmanager
    async def stall(self) -> AsyncIterator[None]:
        """Hold all bytes back, then deliver them late."""
        self._requests.clear()
        self._replies.clear()
        yield
        self._mend()

    @contextlib.asynccontextmanager
    async def mute(self) -> AsyncIterator[None]:
        """Deliver requests and lose their replies, so that callers repeat what has already taken effect."""
        self._replies.clear()
        yield
        self._drop_connections()
        self._mend()

    def _mend(self) -> None:
        self._refusing = False
        self._requests.set()
        self._replies.set()

    def _drop_connections(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, from_caller: asyncio.StreamReader, to_caller: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(to_caller):
            from_target, to_target = await asyncio.open_connection(HOST, self._target_port)
            with contextlib.closing(to_target):
                if not self._refusing:
                    await asyncio.gather(
                        self._pump(from_caller, to_target, self._requests),
                        self._pump(from_target, to_caller, self._replies),
                    )

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, flowing: asyncio.Event) -> None:
        self._writers.add(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                await flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
