"""LangGraph in the client's own process, with `AsyncPostgresSaver`: what teams run today."""

import contextlib
from importlib.metadata import version

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from benchmarks.systems.database import PostgreSql
from benchmarks.systems.memory import Library


class Postgres(Library):
    def __init__(self, database, connections, most_savers):
        self.servers = {"postgres": database.pid}
        self.durability = f'durability="sync", {database.durability}'
        self.versions = {"postgresql": database.version, "saver": version("langgraph-checkpoint-postgres")}
        self._database, self._connections, self._most_savers = database, connections, most_savers

    async def prepare(self, callers):
        """A saver holds a lock through each query, even over a pool, so each has a connection of its own."""
        await self._connections.aclose()
        savers = [
            await self._connections.enter_async_context(AsyncPostgresSaver.from_conn_string(self._database.url))
            for _ in range(min(callers, self._most_savers))
        ]
        await savers[0].setup()
        self.use(savers)

    async def stored_bytes(self):
        """Tables and indexes, without the write-ahead log."""
        return await self._database.ask("SELECT pg_database_size(current_database())")


@contextlib.asynccontextmanager
async def start(savers=64):
    async with PostgreSql().running() as database, contextlib.AsyncExitStack() as connections:
        yield Postgres(database, connections, savers)
