"""A request's body, which both the check of its credential and its route may read."""

import asyncio
from collections import deque
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import InputTooLarge
from stepwell_scheduler.concurrency.bridge import Bridge


class SharedBody:
    """Reads a body only as far as it is asked for, and keeps a copy of one that is within the limit."""

    def __init__(self, scope: Scope, receive: Receive, bridge: Bridge) -> None:
        self._receive = receive
        self._bridge = bridge
        self._declared = int(Headers(scope=scope).get("content-length", 0))
        self._size = 0
        self._copy: list[bytes] = []
        self._unread: deque[Message] = deque()
        self._end: Message | None = None
        self._reading = asyncio.Lock()

    async def receive(self) -> Message:
        """Give each message once, as ASGI's `receive` does, with no limit on the size."""
        if not (self._unread or self._end):
            await self._read_until(lambda: bool(self._unread))
        return self._unread.popleft() if self._unread else await self._receive()

    async def whole(self) -> Message:
        """Give all of it as one message, as often as it is asked for, on any loop. Raises InputTooLarge."""
        if self._end is None:
            await self._bridge.call(self._read_until(self._is_too_large))
        if self._is_too_large():
            raise InputTooLarge(
                f"the body is over the limit of {MAX_BYTES:,} bytes; pass a reference to the data instead"
            )
        return {**(self._end or {}), "body": b"".join(self._copy)}

    def _is_too_large(self) -> bool:
        return max(self._declared, self._size) > MAX_BYTES

    async def _read_until(self, is_enough: Callable[[], bool]) -> None:
        async with self._reading:
            while not (self._end or is_enough()):
                self._unread.append(message := await self._receive())
                self._copy.append(piece := message.get("body", b""))
                self._size += len(piece)
                if self._is_too_large():
                    self._copy.clear()
                if not message.get("more_body"):
                    self._end = message
