"""A service's way to its sessions, wherever they are."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

from prometheus_client import Counter
from sqlalchemy import Connection

from stepwell._archive.copies import Copy, CopyMissing
from stepwell._archive.copy_store import CopyStore
from stepwell._archive.directory import Directory, Repair
from stepwell._archive.generations import Generations
from stepwell._archive.keys import SessionName
from stepwell._archive.tables import ArchiveTables
from stepwell._concurrency.tasks import Tasks
from stepwell._redis.database import Database
from stepwell._redis.keys import FORMAT_TAG
from stepwell._sql.columns import batches
from stepwell._sql.database import SqlDatabase
from stepwell._wire.ids import PARTITIONS
from stepwell.errors import ConfigError, DataLost, Unavailable

_MOVED_IN = Counter("stepwell_sessions_moved_in", "Sessions that have come back from SQL to Redis.")

_TRIES = 8
_WATCH_SECONDS = 1.0
_PAGES_AT_ONCE = 4

CopyReader = Callable[[Copy], Awaitable[Any]]


class Archive:
    """Runs scripts on sessions that may be archived, by reading their copies or by moving them back in."""

    def __init__(self, redis: Database, sql: SqlDatabase, tables: ArchiveTables) -> None:
        self.redis = redis
        self.sql = sql
        self.generations = Generations(sql, tables.partitions)
        self.copies = CopyStore(sql, tables, self.generations)
        self._directory = Directory(redis, sql, tables, self.generations)
        self._repair: Repair | None = None

    async def start(self, tasks: Tasks, repair: Repair | None = None) -> None:
        """Check the two stores against each other before the service serves, and again whenever Redis has restarted.

        It starts while the database is away only on a Redis that has been checked, which cannot be a restored one.
        `repair` does the service's own part of a rebuild.
        """
        self._repair = repair
        try:
            await self._check_if_restarted()
        except Unavailable as error:
            raise ConfigError(
                f"Redis has not been checked against the database since it began, and this service {error}"
            ) from None
        with contextlib.suppress(Unavailable):
            await self.check(())
        tasks.repeat(self.redis.activity.paced(self._check_if_restarted), _WATCH_SECONDS)

    async def check(self, partitions: Iterable[int]) -> None:
        """Rebuild these partitions' directories if they disagree with SQL."""
        await self._directory.check(partitions, self._repair)

    async def stored_generations(self, partitions: Collection[int]) -> dict[int, int]:
        """Return what `next_generation` takes, for each of these partitions."""
        if not self._directory.is_checked:
            await self.check(())
        return await self.generations.stored(partitions)

    async def follow(
        self,
        partition: int,
        script: Callable[[], Awaitable[Any]],
        read: CopyReader | None = None,
        *,
        deletes: bool = False,
    ) -> Any:
        """Return the reply of a script that begins with `elsewhere`.

        If its session is archived, `read` makes that reply from the copy. Without it, or if it returns NotImplemented,
        the session moves in. Raises DataLost if SQL has lost the copy, unless the script `deletes` the session.
        """
        missing = None
        for _ in range(_TRIES):
            match reply := await script():
                case [b"out_of_step"]:
                    await self.check([partition])
                case [b"archived", bytes(version), bytes(name)] if reply == missing:
                    if not deletes:
                        raise self._lost(SessionName.parse(name))
                    await self.redis.script("give_up_copy", partition, name=name, version=int(version))
                case [b"archived", bytes(version), bytes(name)]:
                    try:
                        copy = await self.copies.open(SessionName.parse(name), int(version))
                        if read and (answer := await read(copy)) is not NotImplemented:
                            return answer
                        await self._load(SessionName.parse(name), copy, deletes)
                    except CopyMissing:
                        missing = reply
                case _:
                    return reply
        raise Unavailable("a session keeps moving between Redis and the database")

    async def forget(
        self,
        name: SessionName,
        script: Callable[[int], Awaitable[Any]],
        also: Callable[[Connection, int], None] = lambda *_: None,
    ) -> bool:
        """Delete a session's copy, and whatever `also` deletes up to the generation that it is given.

        `script` takes the partition's stored generation. It replies with the next one, or nil to spare the session.
        """

        async def issue() -> Any:
            return await script((await self.stored_generations([name.partition]))[name.partition])

        if generation := await self.follow(name.partition, issue, deletes=True):
            await self.copies.delete(name, generation, lambda connection: also(connection, generation))
        return bool(generation)

    async def move_in(self, name: SessionName, version: int) -> None:
        """Make a session live, if it is archived at this version and SQL has that copy."""
        with contextlib.suppress(CopyMissing):
            await self._load(name, await self.copies.open(name, version))

    async def _check_if_restarted(self) -> None:
        if (server := await self.redis.script("note_server", FORMAT_TAG, quiet=True)) is not None:
            await self.check(range(PARTITIONS))
            await self.redis.script("note_server", FORMAT_TAG, checked=server)

    async def _load(self, name: SessionName, copy: Copy, deletes: bool = False) -> None:
        numbers, others = copy.lasting()
        *earlier, last = list(batches(numbers, _PAGES_AT_ONCE)) or [[]]

        async def load(some: list[int], **ending: object) -> Any:
            pages = [page.data for page in await copy.pages(some)]
            return await self.redis.script(
                "load_copy",
                name.partition,
                name=name.in_redis,
                version=copy.version,
                pages=pages,
                deletes=deletes,
                **ending,
            )

        for some in earlier:
            if await load(some) != b"loaded":
                return
        if await load(last, members=copy.members, records=copy.records, others=others) == b"live":
            _MOVED_IN.inc(len(copy.members))

    def _lost(self, name: SessionName) -> DataLost:
        return DataLost(
            f"session {name.id!r} has moved to SQL, and the database at {self.sql.location} does not have it whole; "
            "correct database_url, restore a backup, or delete the session"
        )
