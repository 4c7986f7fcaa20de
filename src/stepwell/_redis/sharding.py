"""Recognises a Redis that is sharded behind one endpoint, as Redis Enterprise and Azure Managed Redis can be.

Its proxy looks like a lone server, and sends a script to the shard of the key that the script declares. A script that
visited other partitions there would find them empty, with no error.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from importlib import resources
from typing import Any

import structlog
from redis.exceptions import ResponseError

from stepwell._redis.connection import RedisConnection
from stepwell.errors import ConfigError, Unavailable

log = structlog.get_logger()

WATCH_SECONDS = 5.0
_SAMPLES = range(32)
_SCRIPT = (resources.files(__package__) / "key_exists.lua").read_text()


class ShardDetector:
    """Finds out whether a connection's one endpoint hides several shards, and sets its `is_sharded`.

    It looks for `key`, which must exist, from scripts that declare other keys.
    """

    def __init__(self, connection: RedisConnection, command: Callable[..., Awaitable[Any]], key: str) -> None:
        self._connection = connection
        self._command = command
        self._key = key

    async def check(self, replicas: int) -> None:
        """Raises ConfigError if Stepwell cannot work on this Redis."""
        location = self._connection.url.location
        try:
            same_tag = await self._look_from(f"{self._key}:{number}" for number in _SAMPLES)
            self._connection.is_sharded = await self._has_shards()
        except Unavailable as error:
            raise ConfigError(f"{error}; start it, or correct STEPWELL_REDIS_URL") from None
        if faults := [reply for reply in same_tag if reply != 1]:
            cause = faults[0] or "they are on different shards"
            raise ConfigError(
                f"a script in Redis at {location} cannot reach all the keys that share its hash tag ({cause}); "
                "use the standard hashing policy, and let scripts use keys that they do not declare"
            )
        if self._connection.is_sharded and replicas:
            raise ConfigError(
                f"Redis at {location} is sharded behind one endpoint, so WAIT cannot be sent to the shard that took a "
                "write; unset redis_replicas, or give the database the OSS cluster policy"
            )

    async def look_again(self) -> None:
        """A managed database can gain shards while it serves."""
        with contextlib.suppress(Unavailable):
            if not self._connection.is_sharded and await self._has_shards():
                self._connection.is_sharded = True
                log.warning(
                    "Redis is sharded behind one endpoint, so each partition gets a call of its own",
                    redis=self._connection.url.location,
                )

    async def _has_shards(self) -> bool:
        stem = self._key.partition("{")[0]
        at_home, *elsewhere = await self._look_from([self._key, *(f"{stem}{{{tag}}}:" for tag in _SAMPLES)])
        return at_home == 1 and any(reply != 1 for reply in elsewhere)

    async def _look_from(self, declared: Iterable[str]) -> list[Any]:
        """Look for the key from scripts that declare each of these keys.

        Each reply is 1, 0, or the error of a server that refuses to look.
        """
        looks = (self._command("EVAL", _SCRIPT, 1, key, self._key) for key in declared)
        replies = await asyncio.gather(*looks, return_exceptions=True)
        for reply in replies:
            if isinstance(reply, BaseException) and not isinstance(reply, ResponseError):
                raise reply
        return replies
