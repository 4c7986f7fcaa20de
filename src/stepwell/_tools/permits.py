"""A permit lapses unless its holder renews it, so a crash cannot leak one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from stepwell.errors import Unavailable

PERMIT_SECONDS = 10


async def keep_renewed(permit: str, renew: Callable[[str], Awaitable[object]]) -> None:
    """Renew a permit until this is cancelled."""
    while permit:
        await asyncio.sleep(PERMIT_SECONDS / 5)
        with contextlib.suppress(Unavailable):
            await renew(permit)
