"""A deployment of real processes, in which each reaches each other one through a link of its own."""

import asyncio
import contextlib
import dataclasses
import os
import secrets
import signal
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import BinaryIO

from chaos.history import History
from chaos.ledger import FOLDER_VARIABLE, Ledger
from chaos.links import Link
from chaos.plans import TENANTS
from stepwell import AsyncClient
from stepwell._concurrency.tasks import wait_for
from stepwell._dev.child import Child, Program
from stepwell._dev.group import owned_process_group
from stepwell._dev.output import Output
from stepwell._dev.ports import Ports
from stepwell._dev.redis_server import redis_program
from stepwell._dev.services import Stores, service_programs
from stepwell.errors import ConfigError

_CONFIG = Path(__file__).with_name("stepwell.toml")
_CALLS = {
    "scheduler": ["state", "toolgateway", "observer"],
    "state": ["redis"],
    "toolgateway": ["redis", "state"],
    "observer": ["redis", "state"],
}
_TICK = 0.05
_START_SECONDS = 90


class _Log(Output):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, line: bytes) -> None:
        self._file.write(line)


class Process:
    """Is started again whenever it ends, as under any supervisor."""

    def __init__(self, child: Child, history: History) -> None:
        self.name = child.program.name
        self.child = child
        self._history = history
        self._healthy = asyncio.Event()
        self._held = False

    async def ready(self) -> int:
        """Its pid, once it is healthy."""
        if not await wait_for(self._healthy, _START_SECONDS):
            raise ConfigError(f"{self.name} is not healthy after {_START_SECONDS} s; see logs/{self.name}.log")
        return self.child.ready_pid

    async def kill(self, seconds: float) -> None:
        async with self.down(signal.SIGKILL):
            await asyncio.sleep(seconds)

    async def terminate(self, seconds: float) -> None:
        async with self.down(signal.SIGTERM):
            await asyncio.sleep(seconds)

    async def freeze(self, seconds: float) -> None:
        pid = await self.ready()
        os.kill(pid, signal.SIGSTOP)
        await asyncio.sleep(seconds)
        os.kill(pid, signal.SIGCONT)

    @contextlib.asynccontextmanager
    async def down(self, number: signal.Signals) -> AsyncIterator[None]:
        """End the process, keep it from restarting inside the block, then wait for its replacement."""
        os.kill(await self.ready(), number)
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


@dataclasses.dataclass
class Cluster:
    ledger: Ledger
    processes: dict[str, Process]
    links: dict[str, Link]
    clients: dict[str, AsyncClient]
    """By tenant. A client's calls go to each scheduler that it can reach in turn, as behind a load balancer."""


@contextlib.asynccontextmanager
async def start_cluster(
    folder: Path, history: History, schedulers: int, settings: Mapping[str, str]
) -> AsyncIterator[Cluster]:
    """Redis's data, the ledger and a log for each process go to `folder`."""
    ledger, processes, links = Ledger(folder / "ledger"), {}, {}
    secret = secrets.token_hex(32)
    for name in ("ledger", "redis", "logs"):
        (folder / name).mkdir()
    async with contextlib.AsyncExitStack() as stack:
        ports, group = stack.enter_context(Ports()), stack.enter_context(owned_process_group())
        redis = redis_program(folder / "redis", ports.pick())
        pairs = [(ports.pick(), ports.pick()) for _ in range(schedulers)]
        services = service_programs(_CONFIG, Stores("", ""), pairs, "", 0, ports)
        addresses = {program.name: program.address for program in (redis, *services)}

        async def connect(caller: str, callee: str) -> str:
            link = links[f"{caller}>{callee}"] = Link(ports.pick(), addresses[callee])
            await link.open()
            stack.push_async_callback(link.close)
            return link.address

        def start(program: Program) -> Process:
            log = stack.enter_context((folder / "logs" / f"{program.name}.log").open("ab", buffering=0))
            process = processes[program.name] = Process(Child(program, group, _Log(log)), history)
            stack.callback(process.child.kill)
            stack.callback(asyncio.create_task(process.supervise()).cancel)
            return process

        await start(redis).ready()
        for program in services:
            # The caller's own STEPWELL_ variables would change what is measured.
            env = {name: value for name, value in program.env.items() if not name.startswith("STEPWELL_")}
            env |= {
                "STEPWELL_AUTH__SECRET": secret,
                **settings,
                FOLDER_VARIABLE: str(ledger.folder),
                "STEPWELL_SCHEDULER__NAME": program.name,
            }
            for callee in _CALLS[program.service]:
                address = await connect(program.name, callee)
                if callee == "redis":
                    env["STEPWELL_REDIS_URL"] = f"redis://{address}"
                else:
                    env[f"STEPWELL_{callee.upper()}_ADDRESS"] = address
            start(dataclasses.replace(program, env=env))
        for process in processes.values():
            await process.ready()
        proxies = [await connect("client", program.name) for program in services[:schedulers]]
        address, clients = f"ipv4:{','.join(proxies)}", {}
        operator = await stack.enter_async_context(AsyncClient(address, secret))
        for tenant in TENANTS:
            key, _ = await operator.create_key(tenant=tenant, role="admin")
            clients[tenant] = await stack.enter_async_context(AsyncClient(address, key))
            # A client rides out an outage only of a Stepwell that it has reached.
            await clients[tenant].ring()
        yield Cluster(ledger, processes, links, clients)
