"""Migrates the state service's data from format 1. No other code knows the keys that it removes.

Sessions and runs stay in Redis, and enter the directory and the index; the idle ones then move out as any do. The
long-term store is copied to SQL, and the indexes that Redis had are deleted.
"""

import functools
from collections.abc import AsyncIterator
from urllib.parse import unquote

from stepwell._archive.archive import Archive
from stepwell._sql.columns import add_rows
from stepwell_state.indexer import Indexer
from stepwell_state.store_rows import place_of
from stepwell_state.tables import STORE_ITEMS

_OLD_INDEXES = ("user-sessions", "sessions-with", "runs-with", "store-order", "store-namespaces")
_AT_ONCE = 200


async def migrate_from_format_1(archive: Archive, indexer: Indexer) -> AsyncIterator[tuple[str, int]]:
    redis, scanned = archive.redis, 0
    async for tag, key in redis.scan("*"):
        kind, _, tenant = key.partition(":")
        if kind == "sessions":
            while count := await redis.script("migrate_sessions", tag, tenant=tenant, count=_AT_ONCE):
                await indexer.catch_up([int(tag)])
                yield "sessions", count
        elif kind == "store":
            async for count in _move_store(archive, redis.prefix(tag) + key, unquote(tenant)):
                yield "store_items", count
        elif kind in _OLD_INDEXES:
            await redis.command("UNLINK", redis.prefix(tag) + key)
        if (scanned := scanned + 1) % 5000 == 0:
            yield "keys_checked", 5000


async def _move_store(archive: Archive, key: str, tenant: str) -> AsyncIterator[int]:
    cursor = None
    while cursor != 0:
        cursor, items = await archive.redis.command("HSCAN", key, cursor or 0, "COUNT", _AT_ONCE)
        rows = []
        for path, record in items.items():
            created, updated, value = record.split(b" ", 2)
            rows.append(
                place_of(tenant, path)
                | {"created_us": int(created), "updated_us": int(updated), "value": value.decode()}
            )
        if rows:
            await archive.sql.write(functools.partial(add_rows, table=STORE_ITEMS, rows=rows), timeout=None)
            await archive.redis.command("HDEL", key, *items)
        yield len(rows)
