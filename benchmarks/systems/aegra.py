"""Aegra as in production: PostgreSQL, with Redis as its broker. Its limits are raised, and its logs are off."""

import contextlib
import sys
import tempfile
from importlib.metadata import version

from redis.asyncio import Redis, RedisError

from benchmarks.systems.agent_server import AgentServer
from benchmarks.systems.database import start_database
from benchmarks.systems.servers import HOST, free_port, serving


class Aegra:
    def __init__(self, server, database, servers):
        self.servers = servers
        self.durability = f'durability="async" (its default), {database.durability}'
        self.versions = {"aegra-api": version("aegra-api"), "postgresql": database.version}
        self.prepare = server.connect
        # Its wait looks every 2 s, which would hide a lone run's time and lower its rate under load.
        self.run = server.stream
        self.watch = server.watch


@contextlib.asynccontextmanager
async def _broker():
    port = free_port()

    async def answers():
        with contextlib.suppress(RedisError):
            async with Redis(host=HOST, port=port) as redis:
                return await redis.ping()

    with tempfile.TemporaryDirectory(prefix="bench-redis-") as folder:
        async with serving(["redis-server", "--bind", HOST, "--port", port, "--save", ""], folder, answers) as pid:
            yield pid, f"redis://{HOST}:{port}"


@contextlib.asynccontextmanager
async def start():
    async with start_database() as database, _broker() as (redis_pid, redis_url):
        server = AgentServer()
        command = [sys.executable, "-m", "uvicorn", "aegra_api.main:app", f"--host={HOST}", f"--port={server.port}"]
        command += ["--loop=uvloop", "--no-access-log", "--timeout-keep-alive=600"]
        env = {
            "DATABASE_URL": database.url,
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": redis_url,
            "REDIS_MAX_CONNECTIONS": "2000",
            "N_JOBS_PER_WORKER": "200",
            "SQLALCHEMY_POOL_SIZE": "64",
            "ENV_MODE": "PRODUCTION",
            "LOG_LEVEL": "ERROR",
        }
        async with server.running(command, "/live", {}, env) as pid:
            yield Aegra(server, database, {"server": pid, "postgres": database.pid, "redis": redis_pid})
