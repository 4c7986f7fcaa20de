"""LangGraph in the client's own process, with `AsyncPostgresSaver`: what teams run today."""

import contextlib
from importlib.metadata import version

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool

from benchmarks.systems.database import start_database
from benchmarks.systems.memory import Library


class Postgres(Library):
    def __init__(self, database, resources, connections, mode, durability):
        self.servers = {"postgres": database.pid}
        self.saving = durability
        self.durability = f'durability="{durability}", {database.durability}'
        self.versions = {"postgresql": database.version, "saver": version("langgraph-checkpoint-postgres")}
        self._database, self._resources, self._connections, self._mode = database, resources, connections, mode

    async def prepare(self, callers):
        """A saver holds a lock through each query, even over a pool, so one is never enough."""
        await self._resources.aclose()
        url, size, keep = self._database.url, min(callers, self._connections), self._resources.enter_async_context
        async with AsyncPostgresSaver.from_conn_string(url) as saver:
            await saver.setup()
        if self._mode == "pool":
            options = {"autocommit": True, "prepare_threshold": 0}
            pool = await keep(AsyncConnectionPool(url, min_size=size, kwargs=options, open=False, timeout=300))
            await pool.wait()
            self.use([AsyncPostgresSaver(pool) for _ in range(callers)])
        else:
            pipeline = self._mode == "pipeline"
            self.use([await keep(AsyncPostgresSaver.from_conn_string(url, pipeline=pipeline)) for _ in range(size)])

    async def stored_bytes(self):
        return await self._database.stored_bytes()


@contextlib.asynccontextmanager
async def start(connections=64, mode="plain", durability="async"):
    """With "plain" or "pipeline" each connection has a saver; with "pool" each caller has one."""
    async with start_database() as database, contextlib.AsyncExitStack() as resources:
        yield Postgres(database, resources, connections, mode, durability)
