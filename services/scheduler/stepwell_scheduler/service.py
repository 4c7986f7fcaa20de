"""Puts the scheduler together."""

import asyncio
import functools
import socket
import uuid

from stepwell._serving.host import Host
from stepwell._tools.for_graphs import use_gateway
from stepwell.v1.scheduler_pb2 import RingMember
from stepwell_scheduler.app.agents import Agents
from stepwell_scheduler.app.approvals import Approvals
from stepwell_scheduler.app.assistants.operations import Assistants
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.crons.ticks import CronTicker
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.importing.items import ItemImporter
from stepwell_scheduler.app.importing.threads import ThreadImporter
from stepwell_scheduler.app.outbox import Outbox
from stepwell_scheduler.app.reader import RunReader
from stepwell_scheduler.app.runs import Runs
from stepwell_scheduler.app.sessions import Sessions
from stepwell_scheduler.app.sign_in import SignIn
from stepwell_scheduler.app.store import Items
from stepwell_scheduler.app.store_indexing import ItemIndexer
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.app.users import Users
from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.drain import drain
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.cluster.watchdog import Watchdog
from stepwell_scheduler.cluster.work_watcher import WorkWatcher
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.agents import load_agents
from stepwell_scheduler.engine.instrument import instrument
from stepwell_scheduler.engine.instrument.tools import GUARDED_TOOLS
from stepwell_scheduler.engine.project_auth import ProjectAuthFunctions
from stepwell_scheduler.engine.store_index import load_index
from stepwell_scheduler.grpc_api.servicers import serve_grpc
from stepwell_scheduler.http_api.project_app import ProjectApp
from stepwell_scheduler.http_api.server import serve_http
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.runs import stalls
from stepwell_scheduler.runs.children.waiting import ChildRunServices
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.runs.launcher import Launcher, ServedAgent
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.session_cache import IdleSessions
from stepwell_scheduler.webhooks.sender import Sender


async def setup(host: Host) -> None:
    settings, limits, tasks = host.settings, host.settings.scheduler, host.tasks
    # A sync node and each sync tool under it hold a thread while they wait for a slot. Threads start only as needed.
    bridge = Bridge(4 * (limits.max_runs + limits.urgent_runs) + limits.slots, tasks, host.stop_requested.set)
    host.resources.callback(bridge.close)
    state, gateway, observer = (host.connect(name) for name in ("state", "toolgateway", "observer"))
    peers = Peers(state, gateway, observer, waits_out_outages=False)
    services = Services(settings, Peers(state, gateway, observer, waits_out_outages=True), bridge)
    # On a thread with no event loop, as under `python file.py`: a module may call asyncio.run() while it loads.
    served = await asyncio.to_thread(_load, host, services)
    auth_functions = await asyncio.to_thread(ProjectAuthFunctions.load, settings)
    project = await asyncio.to_thread(ProjectApp.load, settings)
    agents = {name: one.agent for name, one in served.items()}

    me = RingMember(
        name=limits.name or f"{socket.gethostname()}:{host.address.rpartition(':')[2]}",
        address=_reachable(host.address),
        agents={name: agent.version for name, agent in agents.items()},
        kept=limits.kept,
    )
    held, timer = HeldRuns(f"{me.name}/{uuid.uuid4().hex[:8]}"), CommitTimer(bridge)
    idle_sessions = IdleSessions(limits.cache_size)
    membership = Membership(me, settings, peers, held, tasks)
    router = Router(membership, host.dialer, settings.scheduler_address)
    graphs = Graphs(agents, services, peers, timer, router)
    reader = RunReader(held, peers, graphs, router, host.closing)
    children = ChildRunServices(held, router.require, router.version_for_child, reader.with_output)
    launcher = Launcher(served, services, children, idle_sessions, timer)
    admission = Admission(limits, membership, held, launcher, peers, tasks)

    authorizer = Authorizer(auth_functions, bridge)
    threads = ThreadAccess(authorizer, peers)
    sign_in = SignIn(auth_functions, settings.auth.cache, threads, bridge) if auth_functions else None
    if sign_in:
        host.access.use_project_auth(sign_in)
    assistants = Assistants(authorizer, membership, router, graphs, peers)
    sessions = Sessions(peers, graphs, router, idle_sessions, observer, threads, timer)
    api = ApiDependencies(
        host=host,
        authorizer=authorizer,
        thread_access=threads,
        sign_in=sign_in,
        runs=Runs(settings, peers, admission, router, graphs, reader, threads, assistants),
        sessions=sessions,
        users=Users(peers, sessions, observer, settings.store),
        approvals=Approvals(gateway, peers, graphs, router, threads),
        agents=Agents(membership, graphs, peers),
        assistants=assistants,
        thread_importer=ThreadImporter(peers, graphs, router, membership, timer),
        items=Items(authorizer, graphs),
        item_indexer=ItemIndexer(peers, graphs),
        item_importer=ItemImporter(peers),
        graphs=graphs,
        router=router,
        peers=peers,
        held=held,
    )
    serve_grpc(api, state, gateway, observer)
    serve_http(api, bridge, project)
    if project:
        # Before any run is claimed, since a graph may need what the lifespan makes.
        await host.resources.enter_async_context(project.lifespan(bridge))
    if settings.webhooks.secret or settings.webhooks.url:
        tasks.repeat(membership.activity.paced(Sender(api, Outbox(peers, reader, membership)).send_due), 0)

    async def end_long_calls(ending: asyncio.Event) -> None:
        await ending.wait()
        held.followers.wake_all()

    watchdog = Watchdog(limits.block_timeout, bridge, held, host.stop_requested.set)
    watchdog.start()
    host.resources.callback(watchdog.close)
    tasks.repeat(stalls.StallWatcher(held, services).check, stalls.CHECK_SECONDS)
    ttl = settings.checkpointer.ttl
    tasks.repeat(lambda: sessions.pruner.sweep(ttl.sweep_limit), 60 * ttl.sweep_interval_minutes)
    membership.start()
    host.resources.push_async_callback(membership.stop)
    watcher = WorkWatcher(membership, admission, held, idle_sessions, peers, tasks)
    tasks.repeat(membership.activity.paced(watcher.sweep), 0)
    for one_pass in (watcher.listen, watcher.follow_ring, admission.admit_when_room_frees):
        tasks.repeat(one_pass, 0)
    tasks.repeat(CronTicker(api, tasks).take_due, 0)
    for ending in (host.retiring, host.closing):
        tasks.spawn(end_long_calls(ending))
    host.drains.append(functools.partial(drain, limits.grace, membership, admission, held, watchdog))
    host.withdrawals.append(membership.withdraw)
    host.hand_overs.append(lambda seconds: drain(seconds, membership, admission, held, watchdog))


def _load(host: Host, services: Services) -> dict[str, ServedAgent]:
    """Import the project, and build each agent's chains."""
    # For `hosted_tools()`, which a graph's module calls before this scheduler serves.
    use_gateway(host.settings.toolgateway_address, host.dialer, has_tenants=host.access.required)
    instrument()
    GUARDED_TOOLS.update((name, policy) for name, policy in host.settings.tools.items() if policy.is_guarded)
    agents = load_agents(host.settings)
    services.shared(load_index)
    return {name: ServedAgent.build(agent, services) for name, agent in agents.items()}


def _reachable(address: str) -> str:
    """Give the address at which other schedulers find one that listens on every interface."""
    name, _, port = address.rpartition(":")
    return f"{socket.gethostbyname(socket.gethostname())}:{port}" if name in ("0.0.0.0", "[::]") else address
