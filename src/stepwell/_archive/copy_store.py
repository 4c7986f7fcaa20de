"""Keeps copies in SQL."""

import functools
import time
from collections.abc import Callable, Sequence

import structlog
import zstandard
from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, delete, select, tuple_

from stepwell._archive.copies import HEAD, Copy, CopyMissing, CopyWriter, PageContent
from stepwell._archive.generations import Generations
from stepwell._archive.keys import SessionName
from stepwell._archive.tables import ArchiveTables
from stepwell._sql.columns import add_rows, put_rows
from stepwell._sql.database import SqlDatabase

log = structlog.get_logger()

CACHE_BYTES = 64 * 2**20
_PAGES_WITH_THE_HEAD = 4
"""A session of fifty turns has no more than these, and so is read with one query."""
_EXPIRED_AT_ONCE = 1000
_CLOCK_MARGIN_MS = 60_000


class CopyStore:
    """Saves, opens and deletes copies. A copy never changes, so those that were read lately are kept in memory."""

    def __init__(self, sql: SqlDatabase, tables: ArchiveTables, generations: Generations) -> None:
        self._sql = sql
        self._copies, self._pages = copies, pages = tables.copies, tables.pages
        self._generations = generations
        self._heads: LRUCache[tuple[bytes, int], Copy] = LRUCache(CACHE_BYTES // 4, lambda copy: copy.head_size)
        self._contents: LRUCache[tuple[bytes, int, int], PageContent] = LRUCache(CACHE_BYTES, lambda one: len(one.data))
        self._read = select(pages.c.number, pages.c.data).where(
            pages.c.root == select(copies.c.root).where(copies.c.key == bindparam("key")).scalar_subquery(),
            pages.c.version == bindparam("version"),
            pages.c.number.in_(bindparam("numbers", expanding=True)),
        )
        last = select(copies.c.version).where(copies.c.key == pages.c.root).scalar_subquery()
        self._drop_earlier = delete(pages).where(
            pages.c.root.in_(bindparam("roots", expanding=True)), pages.c.version < last
        )

    async def open(self, name: SessionName, version: int) -> Copy:
        """Raises CopyMissing."""
        if copy := self._heads.get((name.key, version)):
            return copy
        read_pages = functools.partial(self._read_pages, name.key, version)
        if not (head := (await read_pages(list(range(_PAGES_WITH_THE_HEAD + 1)))).get(HEAD)):
            raise CopyMissing
        copy = Copy(version, head.data, read_pages)
        if copy.head_size <= self._heads.maxsize:
            self._heads[name.key, version] = copy
        return copy

    async def save(self, writers: Sequence[CopyWriter], *, whole: bool) -> list[CopyWriter]:
        """Store the pages that are unsaved and, if the copies are `whole`, make them their sessions' last.

        Returns the writers that no deletion and no later copy has overtaken.
        """

        def write(connection: Connection) -> list[CopyWriter]:
            rows = self._generations.lock(connection, {one.root.partition for one in writers})
            last = select(self._copies).where(self._copies.c.key.in_([one.root.key for one in writers]))
            versions = {row.key: row.version for row in connection.execute(last)}
            saved = [
                one
                for one in writers
                if (row := rows.get(one.root.partition))
                and one.version > max(row.deleted, versions.get(one.root.key, 0))
            ]
            pages = [
                {"root": one.root.key, "version": one.version, **page._asdict()}
                for one in saved
                for page in one.unsaved
            ]
            add_rows(connection, self._pages, pages)
            if whole and saved:
                self._replace_earlier(connection, saved)
                self._generations.advance(connection, rows, {one.root.partition: one.version for one in saved})
            return saved

        saved = await self._sql.write(write)
        for one in saved:
            one.unsaved.clear()
        return saved

    async def delete(self, name: SessionName, generation: int, also: Callable[[Connection], None]) -> None:
        """Delete what was copied of a session before a generation, and fence off the writes that are on their way."""

        def write(connection: Connection) -> None:
            rows = self._generations.lock(connection, [name.partition])
            self._generations.advance(connection, rows, {name.partition: generation}, deletes=True)
            connection.execute(
                delete(self._pages).where(self._pages.c.root == name.key, self._pages.c.version < generation)
            )
            columns = self._copies.c
            is_its = (columns.key == name.key) | (columns.root == name.key)
            connection.execute(delete(self._copies).where(is_its, columns.version < generation))
            also(connection)

        await self._sql.write(write)

    async def delete_expired(self) -> int:
        """Delete some of the pages whose keys have all expired, and return how many."""
        columns = self._pages.c
        cutoff = round(1000 * time.time()) - _CLOCK_MARGIN_MS
        expired = select(columns.root, columns.version, columns.number).where(columns.expires_ms < cutoff)
        if not await self._sql.fetch(expired.limit(1)):
            return 0
        some = tuple_(columns.root, columns.version, columns.number).in_(expired.limit(_EXPIRED_AT_ONCE))
        return await self._sql.write(lambda connection: connection.execute(delete(self._pages).where(some)).rowcount)

    def _replace_earlier(self, connection: Connection, writers: list[CopyWriter]) -> None:
        members = [
            {"key": SessionName.parse(name).key, "name": name.decode(), "root": one.root.key, "version": one.version}
            for one in writers
            for name in one.members
        ]
        put_rows(connection, self._copies, members)
        connection.execute(self._drop_earlier, {"roots": [one.root.key for one in writers]})

    async def _read_pages(self, key: bytes, version: int, numbers: list[int]) -> dict[int, PageContent]:
        found = {number: page for number in numbers if (page := self._contents.get((key, version, number)))}
        if wanted := [number for number in numbers if number not in found]:
            parameters = {"key": key, "version": version, "numbers": wanted}
            try:
                rows = await self._sql.read(lambda connection: connection.execute(self._read, parameters).all())
            except zstandard.ZstdError as error:
                log.error("a session's copy is damaged", version=version, error=str(error))
                raise CopyMissing from None
            for number, data in rows:
                found[number] = page = PageContent(data)
                if number != HEAD and len(data) <= CACHE_BYTES:
                    self._contents[key, version, number] = page
        return found
