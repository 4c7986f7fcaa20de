"""Stepwell as `stepwell dev` runs it: default settings, and a Redis and a PostgreSQL that sync every write to disk."""

import asyncio
import contextlib
import os
import signal
from collections import Counter
from importlib.metadata import version
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis

from benchmarks.systems import ROOT
from benchmarks.systems.agent_server import AgentServer
from benchmarks.systems.database import start_database
from stepwell import AsyncClient
from stepwell._archive.keys import ArchiveKey
from stepwell._config.settings import AgentSettings
from stepwell._wire.ids import PARTITIONS
from stepwell.testing import Deployment

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.5


class Stepwell:
    def __init__(self, deployment, client, redis, database, commit, syncs, redis_version):
        """`database` is None with SQLite."""
        self.durability = f'commit = "{commit}", appendfsync {syncs}; {database.durability if database else "SQLite"}'
        self.versions = {"stepwell": version("stepwell"), "redis": redis_version}
        if database:
            self.versions["postgresql"] = database.version
        self.client, self.redis, self.database, self._deployment = client, redis, database, deployment
        self.database_url = deployment.database_url

    @property
    def servers(self):
        pids = {process["service"]: process["pid"] for process in self._deployment.processes()}
        return pids | ({"postgres": self.database.pid} if self.database else {})

    async def prepare(self, callers):
        pass

    async def run(self, agent, session, input, caller):
        # The scripted models stream although nobody watches, so that their workloads pay for storing tokens.
        run = await self.client.submit(agent, input, session=session, stream=agent != "real")
        return succeeded(await run.wait(timeout=300))["messages"]

    async def watch(self, agent, session, input, caller):
        run = await self.client.submit(agent, input, session=session, stream=True)
        async for event in run.events():
            if event.kind == "TOKEN":
                yield event.text
        if event.state != "SUCCEEDED":
            succeeded(await run.get())

    async def stored_bytes(self):
        return await self.redis_bytes() + await self.disk_bytes()

    async def redis_bytes(self):
        return (await self.redis.info("memory"))["used_memory"]

    async def disk_bytes(self):
        if self.database:
            return await self.database.stored_bytes()
        return await asyncio.to_thread(os.path.getsize, self.database_url.removeprefix("sqlite:///"))

    async def key_bytes(self):
        """The memory of Redis's keys, by service, with the runs' events apart. It leaves out Redis's own buffers."""
        keys, sizes = await self.redis.keys(), Counter()
        pipeline = self.redis.pipeline(transaction=False)
        for key in keys:
            pipeline.memory_usage(key, samples=0)
        for key, size in zip(keys, await pipeline.execute(), strict=True):
            _, service, _, kind, *_ = key.decode().split(":")
            sizes["events" if kind == "events" else service] += size or 0
        return sizes

    async def wait_until_archived(self):
        """Wait until every session, journal and trace is in SQL."""
        for service in ("state", "toolgateway"):
            await self._wait_until_empty("ZCARD", service, ArchiveKey.IDLE)
        await self.wait_for_observer()

    async def wait_for_observer(self):
        await self._wait_until_empty("XLEN", "state", "feed")

    async def _wait_until_empty(self, length, service, key):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            for partition in range(PARTITIONS):
                while await self.redis.execute_command(length, f"stepwell:{service}:{{{partition}}}:{key}"):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)

    async def restart(self, service):
        await asyncio.to_thread(self._deployment.restart, service, signal=signal.SIGTERM)

    async def metric(self, service, name, **labels):
        """The sum of the series that have these labels."""
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            page = await http.get(self._deployment.processes(service)[0]["metrics"])
        samples = [sample for family in text_string_to_metric_families(page.text) for sample in family.samples]
        values = [one.value for one in samples if one.name == name and labels.items() <= one.labels.items()]
        if not values:
            raise RuntimeError(f"{service} has no metric {name} with {labels}")
        return sum(values)


def succeeded(run):
    if run.state != "SUCCEEDED":
        raise RuntimeError(f"a run of {run.agent} ended as {run.state}: {run.error}")
    return run.output


@contextlib.asynccontextmanager
async def start(sqlite=False, http=False, commit=None, **settings):
    """A setting is named as in the environment, without STEPWELL_. With `http`, runs go through the HTTP API."""
    settings |= {f"agents__{agent}__commit": commit for agent in ("lean", "guarded") if commit}
    env = {f"STEPWELL_{name.upper()}": str(value) for name, value in settings.items()}
    async with contextlib.nullcontext() if sqlite else start_database() as database:
        with Deployment(
            ROOT / "benchmarks/stepwell.toml", database_url=database and database.url, env=env
        ) as deployment:
            async with AsyncClient(deployment.address) as client, Redis.from_url(deployment.redis_url) as redis:
                syncs = (await redis.config_get("appendfsync"))["appendfsync"]
                about = commit or AgentSettings.model_fields["commit"].default, syncs
                redis_version = (await redis.info("server"))["redis_version"]
                system = Stepwell(deployment, client, redis, database, *about, redis_version)
                if http:
                    api = AgentServer(urlsplit(deployment.http).port)
                    system.prepare, system.run, system.watch = api.connect, api.wait, api.watch
                yield system
                await system.prepare(0)
