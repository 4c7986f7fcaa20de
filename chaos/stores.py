"""Looks into Redis and SQL directly, past the services and their links."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from redis.asyncio import Redis
from sqlalchemy import MetaData, select

from stepwell._archive.keys import ArchiveKey, SessionName
from stepwell._sql.engines import make_engine

MOVERS = ("state", "toolgateway")
"""The services that move sessions between Redis and SQL."""


def archive_key(service: str, partition: int, key: ArchiveKey) -> str:
    return f"stepwell:{service}:{{{partition}}}:{key}"


class StoreInspector:
    """Its methods raise RedisError while Redis is down."""

    def __init__(self, redis: Redis, database_url: str) -> None:
        self.redis = redis
        self._database_url = database_url

    async def is_archived(self, name: SessionName) -> bool:
        """Say whether a session has left Redis, and so has its journal if it has one."""
        if await self.redis.zscore(archive_key("toolgateway", name.partition, ArchiveKey.IDLE), name.in_redis):
            return False
        return await self.redis.hexists(archive_key("state", name.partition, ArchiveKey.DIRECTORY), name.marker)

    async def live_sessions(self) -> list[str]:
        """List those whose record or whose journal is in Redis, by the keys themselves."""
        keys = [
            *await self.redis.keys("stepwell:state:*}:session:*"),
            *await self.redis.keys("stepwell:toolgateway:*}:runs:*"),
        ]
        return [key.decode() for key in keys]

    async def is_index_behind(self) -> bool:
        """Say whether state has changes left to write to SQL. Until then its list of them names a deleted session."""
        return bool(await self.redis.keys("stepwell:state:*}:changed"))

    async def mentions(self) -> "Mentions":
        """Read every key and every table, whichever there are, so that one which is added later is covered too."""
        mentions = Mentions()
        readers = {b"hash": ("HKEYS",), b"zset": ("ZRANGE", 0, -1), b"set": ("SMEMBERS",), b"list": ("LRANGE", 0, -1)}
        async for key in self.redis.scan_iter(count=1000):
            # A deleted journal's fence stays for a while, to stop a writer that is still in flight.
            if b":fence:" in key and await self.redis.pttl(key) > 0:
                continue
            texts = [key]
            if reader := readers.get(await self.redis.type(key)):
                texts += await self.redis.execute_command(reader[0], key, *reader[1:])
            for text in texts:
                words = text.replace(b":", b" ").split(b" ")
                mentions.add(f"the key {key.decode()}", [*words, b" ".join(words[-2:])])
        await asyncio.to_thread(self._read_tables, mentions)
        return mentions

    def _read_tables(self, mentions: "Mentions") -> None:
        engine, metadata = make_engine(self._database_url, Path()).engine, MetaData()
        with engine.connect() as connection:
            metadata.reflect(connection)
            for name, table in metadata.tables.items():
                # A user's totals outlast a session, and the trial's users have their sessions' names and so their keys.
                for row in connection.execute(select(*(one for one in table.c if one.name != "user_key"))):
                    mentions.add(f"the table {name}", [cell for cell in row if isinstance(cell, bytes)])
        engine.dispose()


class Mentions:
    """Says in which keys and tables each id appears."""

    _LONGEST_ID = 100

    def __init__(self) -> None:
        self._places: dict[bytes, set[str]] = {}

    def add(self, place: str, ids: Collection[bytes]) -> None:
        for id in ids:
            if len(id) <= self._LONGEST_ID:
                self._places.setdefault(id, set()).add(place)

    def of(self, sessions: Collection[SessionName], runs: Collection[str]) -> list[str]:
        ids = [form for name in sessions for form in (name.key, name.marker, name.in_redis.encode())]
        return sorted({place for id in (*ids, *map(str.encode, runs)) for place in self._places.get(id, ())})
