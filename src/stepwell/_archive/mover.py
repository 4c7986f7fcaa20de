"""Moves idle sessions out of Redis: it copies each, and Redis frees it only if it has not changed meanwhile."""

import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgpack
from prometheus_client import Counter

from stepwell._archive.archive import Archive
from stepwell._archive.copies import CopyWriter
from stepwell._archive.keys import SessionName
from stepwell._concurrency.activity import soonest_ms
from stepwell._sql.columns import batches
from stepwell._wire.ids import PARTITIONS

_MOVED_OUT = Counter("stepwell_sessions_moved_out", "Sessions that have left Redis for SQL.")

PAUSE_SECONDS = 1.0
NOW, NEVER = 0, -1

Screen = Callable[[Sequence[SessionName]], Awaitable[Sequence[int]]]
"""Says, for each session that is due, in how many milliseconds it may move, or NOW, or NEVER."""

_FOUND_IN_A_PARTITION = 8
# One script copies a batch, and Redis serves nobody else meanwhile.
_BATCH_SIZE = 48
_FIRST_BYTES, _PAGE_BYTES = 2**18, 2**20
_UNSAVED_PAGES = 4


class Mover:
    """Moves out the sessions that have been idle for `hot` seconds, or for any time under memory pressure."""

    def __init__(self, archive: Archive, hot: float, screen: Screen | None = None) -> None:
        self._archive = archive
        self._redis = archive.redis
        self._hot_ms = round(1000 * hot)
        self._screen = screen
        self._quiet_until = 0.0

    async def sweep_if_due(self, **args: Any) -> float:
        """Sweep only if that could find something: without memory pressure, no session is due for `hot` seconds."""
        if (left := self._quiet_until - time.monotonic()) > 0 and not self._redis.has_memory_limit:
            return left
        began, seconds = time.monotonic(), await self.sweep(**args)
        self._quiet_until = began + min(seconds, self._hot_ms / 1000)
        return seconds

    async def sweep(self, **args: Any) -> float:
        """Move the sessions that are due, and give the seconds until more are. `args` are for `prepare_copy`."""
        more = True
        while more:
            everywhere = dict.fromkeys(range(PARTITIONS), 0)
            found = await self._redis.script_across(
                "find_idle", everywhere, hot_ms=self._hot_ms, count=_FOUND_IN_A_PARTITION, quiet=True
            )
            due = [names for names in found.values() if isinstance(names, list)]
            # So that replicas seldom want the same ones.
            random.shuffle(due)
            names = (SessionName.parse(name) for some in due for name in some)
            moved = sum([await self._move(batch, args) for batch in batches(names, _BATCH_SIZE)])
            more = moved > 0 and any(len(some) == _FOUND_IN_A_PARTITION for some in due)
        return 0 if due else soonest_ms(found.values()) / 1000

    async def _move(self, names: list[SessionName], args: dict[str, Any]) -> int:
        writers = []
        for version, copy in await self._begin(names, args):
            writer = CopyWriter(copy[b"members"], version, dict(copy[b"records"]), copy[b"others"])
            writer.add(copy[b"fragments"])
            if await self._copy_the_rest(writer, copy[b"position"]):
                writers.append(writer)
        each: dict[int, tuple[int, list[object]]] = {}
        for writer in await self._archive.copies.save(writers, whole=True) if writers else ():
            each.setdefault(writer.root.partition, (writer.version, []))[1].append((writer.members, writer.keys))
        moved: int = sum((await self._redis.script_across("finish_move", each)).values())
        _MOVED_OUT.inc(moved)
        return moved

    async def _begin(self, names: list[SessionName], args: dict[str, Any]) -> list[tuple[int, dict[bytes, Any]]]:
        sessions = defaultdict(list)
        for name, delay_ms in zip(
            names, await self._screen(names) if self._screen else [NOW] * len(names), strict=True
        ):
            sessions[name.partition].append((name.in_redis, delay_ms))
        stored = await self._archive.stored_generations(sessions)
        each = {at: {"stored": stored[at], "sessions": some} for at, some in sessions.items()}
        # A failover must not take back what SQL is about to hold.
        replies = await self._redis.script_across(
            "begin_move", each, replicated=True, hot_ms=self._hot_ms, size=_FIRST_BYTES, **args
        )
        if astray := [at for at, reply in replies.items() if not reply]:
            await self._archive.check(astray)
        begun = (msgpack.unpackb(reply, raw=True) for reply in replies.values() if reply)
        return [(version, copy) for version, copies in begun for copy in copies]

    async def _copy_the_rest(self, writer: CopyWriter, position: object) -> bool:
        """Say whether the whole family was read as it stood at the start. A large one is saved as it comes."""
        args = {"members": writer.members, "version": writer.version, "others": writer.others, "size": _PAGE_BYTES}
        while position:
            if len(writer.unsaved) >= _UNSAVED_PAGES and not await self._archive.copies.save([writer], whole=False):
                return False
            if not (
                reply := await self._redis.script("continue_move", writer.root.partition, position=position, **args)
            ):
                return False
            fragments, position = msgpack.unpackb(reply, raw=True)
            writer.add(fragments)
        writer.finish()
        return True
