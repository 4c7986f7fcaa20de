"""PostgreSQL, tuned for speed in every way but durability."""

import asyncio
import contextlib

from tests.support.postgresql import PostgreSql

_SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": 600,
    "shared_buffers": "1GB",
    # No checkpoint of its own falls within a measurement.
    "max_wal_size": "8GB",
    "checkpoint_timeout": "30min",
    "jit": "off",
}


class Database:
    def __init__(self, server):
        self.pid, self.url = server.process.pid, f"{server.url}?sslmode=disable"
        self._server = server
        settings = dict(server.execute("SELECT name, setting FROM pg_settings"))
        self.version = settings["server_version"].split()[0]
        self.durability = ", ".join(f"{name} {settings[name]}" for name in ("fsync", "synchronous_commit"))

    async def execute(self, statement):
        return await asyncio.to_thread(self._server.execute, statement)

    async def stored_bytes(self):
        """Tables and indexes, without the write-ahead log."""
        return (await self.execute("SELECT pg_database_size(current_database())"))[0][0]


@contextlib.asynccontextmanager
async def start_database():
    with PostgreSql(_SETTINGS) as server:
        yield Database(server)
