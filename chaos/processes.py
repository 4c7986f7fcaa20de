"""The trial's processes, with the signals that each can get."""

import asyncio
import contextlib
import dataclasses
import itertools
import os
import signal
import threading
from collections.abc import AsyncIterator, Mapping
from typing import BinaryIO

from chaos.history import History
from stepwell._concurrency.tasks import wait_for
from stepwell._dev.child import Child, Program
from stepwell._dev.forking import ForkServer
from stepwell._dev.output import Output
from stepwell.errors import ConfigError

START_SECONDS = 90
_TICK = 0.05
_PRELOADED = [
    *("stepwell._cli", "stepwell._serving.process", "stepwell._serving.http", "langchain.agents", "psycopg"),
    *(f"stepwell_{name}.service" for name in ("scheduler", "state", "toolgateway", "observer")),
]


class _Log(Output):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, line: bytes) -> None:
        self._file.write(line)


class ForkServers:
    """Starts services with their imports done, which would otherwise be most of each outage.

    Two servers take turns, since the forks of one have the same hash seed. Thread-safe.
    """

    def __init__(self, group: int, stack: contextlib.AsyncExitStack) -> None:
        self.lock = threading.Lock()
        servers = [ForkServer.spawn(_PRELOADED, {}, group) for _ in range(2)]
        for server in servers:
            stack.callback(server.kill)
        self.turns = itertools.cycle(servers)


class _ForkedChild(Child):
    def __init__(self, program: Program, group: int, output: Output, servers: ForkServers) -> None:
        self._servers = servers
        super().__init__(program, group, output)

    def _spawn(self, forks: ForkServer | None = None) -> None:
        with self._servers.lock:
            super()._spawn(next(self._servers.turns))


class Process:
    """Is started again whenever it ends, as under any supervisor."""

    def __init__(self, program: Program, group: int, log: BinaryIO, history: History, forks: ForkServers | None):
        self.name = program.name
        self.child = _ForkedChild(program, group, _Log(log), forks) if forks else Child(program, group, _Log(log))
        self._history = history
        self._healthy = asyncio.Event()
        self._held = False

    async def ready(self) -> int:
        """Its pid, once it is healthy."""
        if not await wait_for(self._healthy, START_SECONDS):
            raise ConfigError(f"{self.name} is not healthy after {START_SECONDS} s; see logs/{self.name}.log")
        return self.child.ready_pid

    def kill(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self.down(signal.SIGKILL)

    def terminate(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self.down(signal.SIGTERM)

    async def replace(self, variables: Mapping[str, str]) -> None:
        """Drain it, and start it again with these variables."""
        async with self.terminate():
            self.child.program = dataclasses.replace(self.child.program, env={**self.child.program.env, **variables})

    @contextlib.asynccontextmanager
    async def freeze(self) -> AsyncIterator[None]:
        pid = await self.ready()
        os.kill(pid, signal.SIGSTOP)
        yield
        os.kill(pid, signal.SIGCONT)

    @contextlib.asynccontextmanager
    async def down(self, number: signal.Signals) -> AsyncIterator[None]:
        """End the process, keep it from restarting inside the block, then wait for its replacement."""
        pid = await self.ready()
        self._history.add("signalled", process=self.name, pid=pid, signal=number.name)
        os.kill(pid, number)
        self._healthy.clear()
        self._held = True
        yield
        self._held = False
        await self.ready()

    async def supervise(self) -> None:
        while True:
            if self._healthy.is_set():
                if not self.child.alive:
                    self._healthy.clear()
                    self._history.add("died", process=self.name)
            elif not self._held and await asyncio.to_thread(self.child.supervise):
                self._healthy.set()
            await asyncio.sleep(_TICK)
