"""Delivers what a script has recorded for another service.

A script posts a message in the same transition as its cause (`lua/lib/outbox.lua`). The replica that ran the script
tries at once, and every replica sweeps for what is left. Nothing is locked, so a handler must be safe to repeat.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import unquote

from stepwell._concurrency.backoff import backoffs
from stepwell._concurrency.tasks import Tasks
from stepwell._redis.database import Database
from stepwell._wire.ids import PARTITIONS
from stepwell.errors import Unavailable
from stepwell_toolgateway.keys import Key

Handler = Callable[..., Awaitable[bool]]
"""Takes a message's parts, and says whether the message is done with."""

SWEEP_SECONDS = 3.0
_QUICK_RETRIES = 6


class Outbox:
    """Passes the messages that scripts have posted to their handlers, at least once."""

    def __init__(self, database: Database, tasks: Tasks, handlers: Mapping[str, Handler]) -> None:
        self._database = database
        self._tasks = tasks
        self._handlers = handlers

    async def deliver_now(self, partition: int) -> None:
        """Try to deliver a partition's messages now, and keep trying in the background for a moment."""
        if not await self._try(partition):
            self._tasks.spawn(self._retry(partition))

    async def sweep(self) -> float | None:
        """Give 0 while a message is left, since it is due at the next sweep."""
        found = await self._database.script_across("find_messages", dict.fromkeys(range(PARTITIONS), 0), quiet=True)
        return None if all(await asyncio.gather(*(self._deliver_all(at) for at in found if found[at]))) else 0

    async def _retry(self, partition: int) -> None:
        for pause in itertools.islice(backoffs(first=0.05, longest=0.8), _QUICK_RETRIES):
            await asyncio.sleep(pause)
            if await self._try(partition):
                return

    async def _try(self, partition: int) -> bool:
        try:
            return await self._deliver_all(partition)
        except Unavailable:
            return False

    async def _deliver_all(self, partition: int) -> bool:
        messages = await self._database.command("HGETALL", self._database.key(partition, Key.OUTBOX))
        return all(await asyncio.gather(*(self._deliver(partition, *message) for message in messages.items())))

    async def _deliver(self, partition: int, message: bytes, posted: bytes) -> bool:
        kind, *parts = map(unquote, message.decode().split(":"))
        # A kind with no handler here is for a newer replica.
        if kind not in self._handlers or not await self._handlers[kind](*parts):
            return False
        word: bytes = await self._database.script("confirm_delivery", partition, message=message, posted=posted)
        return word == b"removed"
