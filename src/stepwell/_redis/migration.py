"""Runs a service's migration from format 1, once, as the service starts."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog

from stepwell._redis.database import FORMAT_VERSION, Database
from stepwell._redis.keys import FORMAT_TAG
from stepwell._wire.lifecycle import MIGRATION_EVENT
from stepwell.errors import ConfigError, Unavailable

log = structlog.get_logger()

Migration = Callable[[], AsyncIterator[tuple[str, int]]]
"""Does the work in steps, each safe to repeat, and yields after each what it has moved, and how many."""

_LEASE_MS = 5000
_POLL_SECONDS = 0.25
_PROGRESS_SECONDS = 2.0


async def migrate(database: Database, migration: Migration) -> None:
    """Return once the service's data has the present format. One replica migrates it, and the others wait.

    A replica that is killed leaves the rest to the next. Raises ConfigError if Redis or SQL goes away meanwhile.
    """
    holder = uuid.uuid4().hex

    async def lease(*, done: bool = False) -> bytes:
        args = {"holder": holder, "version": FORMAT_VERSION, "lease_ms": _LEASE_MS, "done": done}
        verdict: bytes = await database.replicated_script("lease_migration", FORMAT_TAG, **args)
        return verdict

    try:
        if database.stage is None and await _wait_for_turn(lease):
            await _run(migration, lease)
        if not database.is_ready:
            await lease(done=True)
    except Unavailable as error:
        raise ConfigError(f"the migration was cut off, and goes on at the next start: {error}") from None


async def _wait_for_turn(lease: Callable[[], Awaitable[bytes]]) -> bool:
    """Say whether there is still work to do."""
    if (verdict := await lease()) == b"taken":
        log.info(MIGRATION_EVENT, waiting_for="another replica")
    while verdict == b"taken":
        await asyncio.sleep(_POLL_SECONDS)
        verdict = await lease()
    return verdict == b"yours"


async def _run(migration: Migration, lease: Callable[[], Awaitable[bytes]]) -> None:
    moved, logged_at = Counter[str](), time.monotonic()
    log.info(MIGRATION_EVENT, to_format=FORMAT_VERSION)
    async for what, count in migration():
        # A replica that has been held up must not copy old data over what the others have served since.
        if await lease() != b"yours":
            raise Unavailable("another replica has taken it over")
        moved[what] += count
        if time.monotonic() > logged_at + _PROGRESS_SECONDS:
            log.info(MIGRATION_EVENT, **moved)
            logged_at = time.monotonic()
    log.info("stored data is migrated", **moved)
