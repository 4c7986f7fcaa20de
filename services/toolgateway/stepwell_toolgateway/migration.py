"""Migrates the gateway's data from format 1. Its journals stay as they are, and only have to be listed."""

from collections import defaultdict
from collections.abc import AsyncIterator

from stepwell._redis.database import Database

_AT_ONCE = 2000


async def migrate_from_format_1(redis: Database) -> AsyncIterator[tuple[str, int]]:
    names, count = defaultdict[str, list[str]](list), 0
    async for tag, key in redis.scan("fence:*"):
        names[tag].append(key.removeprefix("fence:").replace(":", " "))
        if (count := count + 1) % _AT_ONCE == 0:
            yield "journals", await _list(redis, names)
    yield "journals", await _list(redis, names)


async def _list(redis: Database, names: dict[str, list[str]]) -> int:
    count = 0
    while names:
        tag, some = names.popitem()
        await redis.script("migrate_journals", tag, names=some)
        count += len(some)
    return count
