"""Loopback TCP proxies that can be broken."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import cast

from stepwell._dev.ports import HOST


class Link:
    """The way from one process to another, by one port or several. Each fault lasts for a block."""

    def __init__(self, port: int, target: str) -> None:
        self.address = f"{HOST}:{port}"
        self.ends: set[_End] = set()
        self.refuses = self.holds_requests = self.holds_replies = False
        self._routes: list[tuple[int, str, Mapping[bytes, bytes]]] = [(port, target, {})]
        self._servers: list[asyncio.Server] = []

    def add_route(self, port: int, target: str, rewrites: Mapping[bytes, bytes] | None = None) -> str:
        """Give the address of one more way, in whose replies `rewrites` are made."""
        self._routes.append((port, target, rewrites or {}))
        return f"{HOST}:{port}"

    async def open(self) -> None:
        for port, target, rewrites in self._routes:
            accept = self._acceptor(int(target.rpartition(":")[2]), rewrites)
            self._servers.append(await asyncio.get_running_loop().create_server(accept, HOST, port))

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        self.refuses = True
        self._drop_connections()
        await asyncio.gather(*(end.dialing for end in self.ends if end.dialing))

    @contextlib.asynccontextmanager
    async def cut(self) -> AsyncIterator[None]:
        """Drop every connection, and each new one."""
        self.refuses = True
        self._drop_connections()
        yield
        self._mend()

    @contextlib.asynccontextmanager
    async def stall(self) -> AsyncIterator[None]:
        """Hold all bytes back, then deliver them late."""
        self.holds_requests = self.holds_replies = True
        yield
        self._mend()

    @contextlib.asynccontextmanager
    async def mute(self) -> AsyncIterator[None]:
        """Deliver requests and lose their replies, so that callers repeat what has already taken effect."""
        self.holds_replies = True
        yield
        self._drop_connections()
        self._mend()

    def _mend(self) -> None:
        self.refuses = self.holds_requests = self.holds_replies = False
        for end in list(self.ends):
            end.pass_on()

    def _drop_connections(self) -> None:
        for end in list(self.ends):
            end.drop()

    def _acceptor(self, port: int, rewrites: Mapping[bytes, bytes]) -> Callable[[], "_End"]:
        def accept() -> _End:
            caller, target = _End(self, {}, port), _End(self, rewrites)
            caller.other, target.other = target, caller
            return caller

        return accept


class _End(asyncio.Protocol):
    """One of a relayed connection's two sockets. A trial's every byte passes here, so it has no task for reading."""

    other: "_End"

    def __init__(self, link: Link, rewrites: Mapping[bytes, bytes], target_port: int = 0) -> None:
        """The caller's end has the port to which the other is to connect."""
        self.dialing: asyncio.Task[None] | None = None
        self._link = link
        self._rewrites = rewrites
        self._target_port = target_port
        self._transport: asyncio.Transport | None = None
        self._held: list[bytes] = []
        self._has_ended = self._is_dropped = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._link.ends.add(self)
        if self._link.refuses or self.other._is_dropped:
            self.drop()
            self.other.drop()
        elif self._target_port:
            self.dialing = asyncio.create_task(self._dial())
        else:
            self.other.pass_on()

    def data_received(self, data: bytes) -> None:
        for old, new in self._rewrites.items():
            data = data.replace(old, new)
        self._held.append(data)
        self.pass_on()

    def connection_lost(self, _: Exception | None) -> None:
        self._has_ended = True
        self.pass_on()

    def pass_on(self) -> None:
        """Give the other side what has come, and then its end, unless a fault holds them back."""
        onward = self.other._transport
        is_held = self._link.holds_requests if self._target_port else self._link.holds_replies
        if not self._is_dropped and (not onward or (is_held and self._held)):
            return
        if onward and not onward.is_closing():
            onward.writelines(self._held)
        self._held = []
        if self._has_ended:
            self._link.ends.discard(self)
            if onward:
                onward.close()

    def drop(self) -> None:
        self._is_dropped, self._held = True, []
        if self._has_ended:
            self.pass_on()
        elif self._transport:
            self._transport.abort()

    async def _dial(self) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.other, HOST, self._target_port)
        except OSError:
            self.drop()
