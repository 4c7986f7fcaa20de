"""Follows the moves between Redis and SQL, so that users and faults can aim at them, and counts them."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Mapping

import httpx
from prometheus_client.parser import text_string_to_metric_families
from redis import RedisError

from chaos.history import History
from chaos.stores import MOVERS, StoreInspector, archive_key
from stepwell._archive.keys import ArchiveKey, SessionName
from stepwell._dev.child import Child

REDIS_OPTIONS = ["--notify-keyspace-events", "Kh"]
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.25
_SCRAPE_SECONDS = 1.0


class MoveWatcher:
    """No wait here is for long, since a fault may keep anything from moving."""

    def __init__(self, stores: StoreInspector) -> None:
        self._stores = stores
        self._waiting: dict[tuple[str, int | None], list[asyncio.Future[str]]] = defaultdict(list)

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(RedisError):
                async with self._stores.redis.pubsub(ignore_subscribe_messages=True) as notices:
                    await notices.psubscribe(f"__keyspace@0__:stepwell:*:{ArchiveKey.MOVING}")
                    async for notice in notices.listen():
                        if notice["data"] == b"hset":
                            self._wake(notice["channel"].decode().partition(":")[2])
            await asyncio.sleep(_POLL_SECONDS)

    async def next_move(self, service: str, partition: int | None = None, seconds: float = 3) -> str | None:
        """Wait until a service begins to move a session out, and return the key that lists it."""
        self._waiting[service, partition].append(begun := asyncio.get_running_loop().create_future())
        await asyncio.wait([begun], timeout=seconds)
        return begun.result() if begun.done() else None

    async def is_under_way(self, key: str | None) -> bool:
        return bool(key and await _or_false(self._stores.redis.exists(key)))

    async def reach(self, name: SessionName, place: str) -> bool:
        """Wait until an idle session is "moving" or "archived", and say whether it is."""
        if place == "moving":
            await self.next_move("state", name.partition)
            key = archive_key("state", name.partition, ArchiveKey.MOVING)
            return await _or_false(self._stores.redis.hexists(key, name.in_redis))
        for _ in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
            if await _or_false(self._stores.is_archived(name)):
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def _wake(self, key: str) -> None:
        _, service, tag, _ = key.split(":")
        for partition in (None, int(tag.strip("{}"))):
            for begun in self._waiting.pop((service, partition), ()):
                begun.set_result(key)


async def _or_false(question: Awaitable[object]) -> bool:
    with contextlib.suppress(RedisError):
        return bool(await question)
    return False


async def count_moves(children: Mapping[str, Child], history: History) -> None:
    """Record the services' own counts until cancelled. A kill takes those of its last second with it."""

    async def follow(service: str, http: httpx.AsyncClient) -> None:
        child, last = children[service], {}
        while True:
            await asyncio.sleep(_SCRAPE_SECONDS)
            # A process that is starting has no counters yet.
            with contextlib.suppress(httpx.HTTPError, KeyError):
                page = (await http.get(child.program.metrics)).raise_for_status().text
                values = {one.name: one.samples[0].value for one in text_string_to_metric_families(page) if one.samples}
                now = {way: int(values[f"stepwell_sessions_moved_{way}"]) for way in ("out", "in")}
                if now != last:
                    history.add("moved", service=service, process=values["process_start_time_seconds"], **now)
                last = now

    async with httpx.AsyncClient(trust_env=False) as http:
        await asyncio.gather(*(follow(service, http) for service in MOVERS))
