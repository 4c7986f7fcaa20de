"""A deployment of real processes, in which each reaches each other one through a link of its own."""

import asyncio
import contextlib
import dataclasses
import os
import secrets
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from redis.asyncio import Redis

from chaos import database
from chaos.history import History
from chaos.ledger import FOLDER_VARIABLE, Ledger
from chaos.links import Link
from chaos.moves import REDIS_OPTIONS, MoveWatcher
from chaos.plans import TENANTS
from chaos.stores import StoreInspector
from stepwell import AsyncClient
from stepwell._concurrency.tasks import wait_for
from stepwell._dev.child import Child, Program
from stepwell._dev.group import owned_process_group
from stepwell._dev.output import Output
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.redis_server import redis_program
from stepwell._dev.services import Stores, service_programs
from stepwell.errors import ConfigError
from tests.support.postgresql import PostgreSql

_CONFIG = Path(__file__).with_name("stepwell.toml")
_CALLS = {
    "scheduler": ["state", "toolgateway", "observer"],
    "state": ["redis", database.NAME],
    "toolgateway": ["redis", "state", database.NAME],
    "observer": ["redis", "state", database.NAME],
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

    def kill(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self.down(signal.SIGKILL)

    def terminate(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self.down(signal.SIGTERM)

    @contextlib.asynccontextmanager
    async def freeze(self) -> AsyncIterator[None]:
        pid = await self.ready()
        os.kill(pid, signal.SIGSTOP)
        yield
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
    sign_in: Callable[[], Awaitable[None]]
    """Gives each tenant a new key, and a client that has it."""
    databases: dict[str, database.DatabaseServer]
    """It is empty with SQLite."""
    stores: StoreInspector
    moves: MoveWatcher


@contextlib.asynccontextmanager
async def start_cluster(
    folder: Path, history: History, schedulers: int, settings: Mapping[str, str], *, sqlite: bool = False
) -> AsyncIterator[Cluster]:
    """Redis's data, the ledger and a log for each process go to `folder`."""
    ledger, processes, links = Ledger(folder / "ledger"), {}, {}
    secret = secrets.token_hex(32)
    for name in ("ledger", "redis", "logs"):
        (folder / name).mkdir()
    async with contextlib.AsyncExitStack() as stack:
        ports, group = stack.enter_context(Ports()), stack.enter_context(owned_process_group())
        redis = redis_program(folder / "redis", ports.pick())
        redis = dataclasses.replace(redis, command=[*redis.command, *REDIS_OPTIONS])
        pairs = [(ports.pick(), ports.pick()) for _ in range(schedulers)]
        services = service_programs(_CONFIG, Stores("", ""), pairs, "", 0, ports)
        addresses = {program.name: program.address for program in (redis, *services)}

        def open_log(name: str) -> BinaryIO:
            return stack.enter_context((folder / "logs" / f"{name}.log").open("ab", buffering=0))

        database_url, databases = f"sqlite:///{folder}/history.sqlite", {}
        if not sqlite:
            server = PostgreSql(database.SETTINGS, process_group=group, stdout=open_log(database.NAME))
            databases[database.NAME] = database.DatabaseServer(stack.enter_context(server))
            database_url, addresses[database.NAME] = server.url, f"{HOST}:{server.port}"

        async def connect(caller: str, callee: str) -> str:
            link = links[f"{caller}>{callee}"] = Link(ports.pick(), addresses[callee])
            await link.open()
            stack.push_async_callback(link.close)
            return link.address

        def start(program: Program) -> Process:
            log = open_log(program.name)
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
                "STEPWELL_DATABASE_URL": database_url,
                **settings,
                FOLDER_VARIABLE: str(ledger.folder),
                "STEPWELL_SCHEDULER__NAME": program.name,
            }
            for callee in filter(addresses.__contains__, _CALLS[program.service]):
                address = await connect(program.name, callee)
                if callee == "redis":
                    env["STEPWELL_REDIS_URL"] = f"redis://{address}"
                elif callee == database.NAME:
                    env["STEPWELL_DATABASE_URL"] = database_url.replace(addresses[callee], address)
                else:
                    env[f"STEPWELL_{callee.upper()}_ADDRESS"] = address
            start(dataclasses.replace(program, env=env))
        for process in processes.values():
            await process.ready()
        proxies = [await connect("client", program.name) for program in services[:schedulers]]
        address, clients = f"ipv4:{','.join(proxies)}", {}
        operator = await stack.enter_async_context(AsyncClient(address, secret))

        async def sign_in() -> None:
            for tenant in TENANTS:
                key, _ = await operator.create_key(tenant=tenant, role="admin")
                clients[tenant] = await stack.enter_async_context(AsyncClient(address, key))
                # A client rides out an outage only of a Stepwell that it has reached.
                await clients[tenant].ring()

        await sign_in()
        direct = await stack.enter_async_context(Redis.from_url(f"redis://{redis.address}"))
        moves = MoveWatcher(stores := StoreInspector(direct, database_url))
        stack.callback(asyncio.create_task(moves.listen()).cancel)
        yield Cluster(ledger, processes, links, clients, sign_in, databases, stores, moves)
