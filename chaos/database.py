"""The trial's PostgreSQL, with the faults that any other process has."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator

from tests.support.postgresql import PostgreSql

NAME = "postgresql"
SETTINGS = {"fsync": "on", "synchronous_commit": "on", "shared_buffers": "32MB", "jit": "off"}


class DatabaseServer:
    """Each fault lasts for a block, and reaches every backend too."""

    def __init__(self, server: PostgreSql) -> None:
        self._server = server

    def kill(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._down(signal.SIGQUIT)

    def terminate(self) -> contextlib.AbstractAsyncContextManager[None]:
        # After SIGTERM it would wait for the services to hang up.
        return self._down(signal.SIGINT)

    @contextlib.asynccontextmanager
    async def freeze(self) -> AsyncIterator[None]:
        self._server.freeze()
        yield
        self._server.thaw()

    @contextlib.asynccontextmanager
    async def _down(self, number: signal.Signals) -> AsyncIterator[None]:
        await asyncio.to_thread(self._server.kill, number)
        yield
        await asyncio.to_thread(self._server.start)
