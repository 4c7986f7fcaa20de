"""A deployment of real processes, in which each reaches each other one through a link of its own."""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from chaos import database, redis_group
from chaos.history import History
from chaos.ledger import FOLDER_VARIABLE, REDIS_VARIABLE, Ledger
from chaos.links import Link
from chaos.moves import MoveWatcher
from chaos.plans import TENANTS, version_variables
from chaos.processes import ForkServers, Process
from chaos.stores import StoreInspector
from stepwell import AsyncClient
from stepwell._dev.child import Program
from stepwell._dev.group import owned_process_group
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.services import Stores
from tests.support.postgresql import PostgreSql
from tests.support.programs import service_programs

_CONFIG = Path(__file__).with_name("stepwell.toml")
_CALLS = {
    "scheduler": ["state", "toolgateway", "observer"],
    "state": [redis_group.NAME, database.NAME],
    "toolgateway": [redis_group.NAME, "state", database.NAME],
    "observer": [redis_group.NAME, "state", database.NAME],
}


@dataclasses.dataclass
class Cluster:
    ledger: Ledger
    processes: dict[str, Process]
    """Those of the four services."""
    links: dict[str, Link]
    clients: dict[str, AsyncClient]
    """By tenant. A client's calls go to each scheduler that it can reach in turn, as behind a load balancer."""
    http_clients: dict[str, list[LangGraphClient]]
    """By tenant, one for each scheduler."""
    sign_in: Callable[[], Awaitable[None]]
    """Gives each tenant a new key, and clients that have it."""
    databases: dict[str, database.DatabaseServer | redis_group.RedisGroup]
    """Redis, and PostgreSQL unless SQLite is in its place."""
    stores: StoreInspector
    moves: MoveWatcher

    @property
    def schedulers(self) -> list[Process]:
        return [process for process in self.processes.values() if process.child.program.service == "scheduler"]


@contextlib.asynccontextmanager
async def start_cluster(
    folder: Path, history: History, schedulers: int, settings: Mapping[str, str], *, sqlite: bool = False
) -> AsyncIterator[Cluster]:
    """Redis's data, the ledger and a log for each process go to `folder`."""
    ledger, processes, links = Ledger(folder / "ledger"), {}, {}
    secret = secrets.token_hex(32)
    for name in ("ledger", "logs"):
        (folder / name).mkdir()
    async with contextlib.AsyncExitStack() as stack:
        ports, group = stack.enter_context(Ports()), stack.enter_context(owned_process_group())
        forks, redis = ForkServers(group, stack), redis_group.RedisGroup(folder / "redis", ports, history)
        pairs = [(ports.pick(), ports.pick()) for _ in range(schedulers)]
        services = service_programs(_CONFIG, Stores("", ""), pairs, "", 0, ports)
        addresses = {program.name: program.address for program in services}

        def open_log(name: str) -> BinaryIO:
            return stack.enter_context((folder / "logs" / f"{name}.log").open("ab", buffering=0))

        database_url, databases = f"sqlite:///{folder}/history.sqlite", {redis_group.NAME: redis}
        if not sqlite:
            server = PostgreSql(database.SETTINGS, process_group=group, stdout=open_log(database.NAME))
            databases[database.NAME] = database.DatabaseServer(stack.enter_context(server))
            database_url, addresses[database.NAME] = server.url, f"{HOST}:{server.port}"

        async def connect(caller: str, callee: str, link: Link | None = None) -> str:
            link = links[f"{caller}>{callee}"] = link or Link(ports.pick(), addresses[callee])
            await link.open()
            stack.push_async_callback(link.close)
            return link.address

        def start(program: Program, forks: ForkServers | None = None) -> Process:
            process = Process(program, group, open_log(program.name), history, forks)
            stack.callback(process.child.kill)
            stack.callback(asyncio.create_task(process.supervise()).cancel)
            return process

        await redis.start(start, stack)
        for program in services:
            # The caller's own STEPWELL_ variables would change what is measured.
            env = {name: value for name, value in program.env.items() if not name.startswith("STEPWELL_")}
            env |= {
                "STEPWELL_AUTH__SECRET": secret,
                "STEPWELL_DATABASE_URL": database_url,
                "STEPWELL_REDIS_REPLICAS": "1",
                **settings,
                **version_variables(0),
                FOLDER_VARIABLE: str(ledger.folder),
                REDIS_VARIABLE: ",".join(map(str, redis.ports)),
                "STEPWELL_SCHEDULER__NAME": program.name,
            }
            for callee in _CALLS[program.service]:
                if callee == redis_group.NAME:
                    link, env["STEPWELL_REDIS_URL"] = redis.link(ports)
                    await connect(program.name, callee, link)
                elif callee != database.NAME:
                    env[f"STEPWELL_{callee.upper()}_ADDRESS"] = await connect(program.name, callee)
                elif not sqlite:
                    address = await connect(program.name, callee)
                    env["STEPWELL_DATABASE_URL"] = database_url.replace(addresses[callee], address)
            processes[program.name] = start(dataclasses.replace(program, env=env), forks)
        for process in processes.values():
            await process.ready()

        proxies, urls, clients, http_clients = [], [], {}, {}
        for program, (_, http_port) in zip(services, pairs, strict=False):
            link = Link(ports.pick(), program.address)
            urls.append(f"http://{link.add_route(ports.pick(), f'{HOST}:{http_port}')}")
            proxies.append(await connect("client", program.name, link))
        address = f"ipv4:{','.join(proxies)}"
        operator = await stack.enter_async_context(AsyncClient(address, secret))

        async def sign_in() -> None:
            for tenant in TENANTS:
                key, _ = await operator.create_key(tenant=tenant, role="admin")
                clients[tenant] = await stack.enter_async_context(AsyncClient(address, key))
                http_clients[tenant] = [
                    await stack.enter_async_context(get_client(url=url, api_key=key)) for url in urls
                ]
                # A client rides out an outage only of a Stepwell that it has reached.
                await clients[tenant].ring()

        await sign_in()
        moves = MoveWatcher(stores := StoreInspector(redis.client, database_url))
        stack.callback(asyncio.create_task(moves.listen()).cancel)
        yield Cluster(ledger, processes, links, clients, http_clients, sign_in, databases, stores, moves)
