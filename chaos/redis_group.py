"""The trial's Redis: a primary, a replica and a sentinel."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.sentinel import Sentinel

from chaos.history import History
from chaos.links import Link
from chaos.moves import REDIS_OPTIONS
from chaos.processes import START_SECONDS, Process
from stepwell._dev.child import Program
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.redis_server import redis_program
from stepwell.errors import ConfigError

NAME = "redis"
_PRIMARY = "main"
_REPLICATION = ["--repl-diskless-sync-delay", "0", "--replica-serve-stale-data", "no"]
# The sentinel is patient except in a failover, so that a restart and a freeze stay faults of their own.
_PATIENT_MS, _HASTY_MS = 600_000, 500
_POLL_SECONDS = 0.05


class RedisGroup:
    """Each fault lasts for a block, and strikes whichever server is the primary."""

    def __init__(self, folder: Path, ports: Ports, history: History) -> None:
        self.ports = [ports.pick(), ports.pick()]
        """The primary's comes first."""
        self._sentinel_port = ports.pick()
        self._folder = folder
        self._history = history
        self._processes: dict[int, Process] = {}

    async def start(self, start: Callable[[Program], Process], stack: contextlib.AsyncExitStack) -> None:
        for port in self.ports:
            (self._folder / str(port)).mkdir(parents=True)
            self._processes[port] = start(self._program(port))
        self._admins = {port: await stack.enter_async_context(Redis(host=HOST, port=port)) for port in self.ports}
        await _until(self._is_replicating, "Redis's replica did not connect")
        (config := self._folder / "sentinel.conf").write_text(
            f"bind {HOST}\nport {self._sentinel_port}\ndir {self._folder}\n"
            f"sentinel monitor {_PRIMARY} {HOST} {self.ports[0]} 1\n"
            f"sentinel down-after-milliseconds {_PRIMARY} {_PATIENT_MS}\nsentinel failover-timeout {_PRIMARY} 5000\n"
        )
        program = redis_program(self._folder, self._sentinel_port)
        command = [program.command[0], str(config), "--sentinel"]
        await start(dataclasses.replace(program, name="sentinel", command=command)).ready()
        sentinels = Sentinel([(HOST, self._sentinel_port)])
        stack.push_async_callback(sentinels.aclose)
        self._sentinel = sentinels.sentinels[0]
        self.client: Redis = await stack.enter_async_context(sentinels.master_for(_PRIMARY))

    def link(self, ports: Ports) -> tuple[Link, str]:
        """Give a link to all three, and a URL for it. Through the link, the sentinel names the link's own ports."""
        first, second = ports.pick(), ports.pick()
        link = Link(first, f"{HOST}:{self.ports[0]}")
        link.add_route(second, f"{HOST}:{self.ports[1]}")
        names = {
            b"\r\n%d\r\n" % real: b"\r\n%d\r\n" % own for real, own in zip(self.ports, (first, second), strict=True)
        }
        sentinel = link.add_route(ports.pick(), f"{HOST}:{self._sentinel_port}", names)
        return link, f"redis+sentinel://{sentinel}/{_PRIMARY}"

    def kill(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._then_replicate(self._processes[self.ports[0]].kill())

    def terminate(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._then_replicate(self._processes[self.ports[0]].terminate())

    def freeze(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._processes[self.ports[0]].freeze()

    @contextlib.asynccontextmanager
    async def failover(self) -> AsyncIterator[None]:
        """Kill the primary, wait until the sentinel has promoted the replica, and bring it back as the new replica."""
        old, new = self.ports

        async def is_promoted() -> bool:
            return (await self._sentinel.sentinel_master(_PRIMARY))["port"] == new

        async with self._then_replicate(self._processes[old].kill()):
            await self._sentinel.sentinel_set(_PRIMARY, "down-after-milliseconds", _HASTY_MS)
            yield
            await _until(is_promoted, "the sentinel promoted no replica")
            await self._sentinel.sentinel_set(_PRIMARY, "down-after-milliseconds", _PATIENT_MS)
            self.ports.reverse()
            for port, process in self._processes.items():
                process.child.program = self._program(port)
            self._history.add("promoted", port=new)

    @contextlib.asynccontextmanager
    async def _then_replicate(self, fault: contextlib.AbstractAsyncContextManager[None]) -> AsyncIterator[None]:
        async with fault:
            yield
        await _until(self._is_replicating, "Redis's replica did not catch up")

    def _program(self, port: int) -> Program:
        program = redis_program(self._folder / str(port), port)
        role = [] if port == self.ports[0] else ["--replicaof", HOST, str(self.ports[0])]
        command = [*program.command, *REDIS_OPTIONS, *_REPLICATION, *role]
        return dataclasses.replace(program, name=f"redis-{port}", command=command)

    async def _is_replicating(self) -> bool:
        primary, replica = [await self._admins[port].info("replication") for port in self.ports]
        return primary.get("slave0", {}).get("state") == "online" and replica.get("master_link_status") == "up"


async def _until(holds: Callable[[], Awaitable[bool]], otherwise: str) -> None:
    for _ in range(round(START_SECONDS / _POLL_SECONDS)):
        with contextlib.suppress(RedisError):
            if await holds():
                return
        await asyncio.sleep(_POLL_SECONDS)
    raise ConfigError(f"{otherwise} in {START_SECONDS} s; see logs/sentinel.log and the logs under redis/")
