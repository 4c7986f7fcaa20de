"""Stepwell as `stepwell dev` runs it: default settings, and a Redis that syncs every write to disk."""

import contextlib
from pathlib import Path

from redis.asyncio import Redis

from stepwell import AsyncClient
from stepwell.testing import Deployment


class Stepwell:
    def __init__(self, deployment, client):
        self.servers = {process["service"]: process["pid"] for process in deployment.processes()}
        self._redis_url = deployment.redis_url
        self._client = client

    async def run(self, agent, session, text):
        run = await self._client.submit(agent, {"messages": [{"role": "user", "content": text}]}, session=session)
        result = await run.wait(timeout=300)
        if result.state != "SUCCEEDED":
            raise RuntimeError(f"a run of {agent} ended as {result.state}: {result.error}")
        return result.output["messages"]

    async def stored_bytes(self):
        async with Redis.from_url(self._redis_url) as redis:
            return (await redis.info("memory"))["used_memory"]


@contextlib.asynccontextmanager
async def start():
    with Deployment(Path(__file__).parents[1] / "stepwell.toml") as deployment:
        async with AsyncClient(deployment.address) as client:
            yield Stepwell(deployment, client)
