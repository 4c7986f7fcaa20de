"""Puts the scheduler together."""

import asyncio
import functools
import socket

from stepwell._serving.host import Host
from stepwell._tools.for_graphs import use_gateway
from stepwell.v1 import budget_pb2, key_pb2, scheduler_pb2, session_pb2, tool_pb2, trace_pb2, usage_pb2, webhook_pb2
from stepwell_scheduler.app.approvals import ToolServicer
from stepwell_scheduler.app.forwarding import Forwarder
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.reader import Reader
from stepwell_scheduler.app.runs import SchedulerServicer
from stepwell_scheduler.app.sessions import SessionServicer
from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.drain import drain
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.cluster.watchdog import Watchdog
from stepwell_scheduler.cluster.work_watcher import WorkWatcher
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.agents import load_agents
from stepwell_scheduler.engine.instrument.all import instrument
from stepwell_scheduler.engine.instrument.tools import GUARDED_TOOLS
from stepwell_scheduler.engine.loopback import serve_loopback
from stepwell_scheduler.http_api.request import Door
from stepwell_scheduler.http_api.routes import make_app
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.budgets import policy as budgets
from stepwell_scheduler.policies.compaction import policy as memory
from stepwell_scheduler.policies.guardrails import policy as guardrails
from stepwell_scheduler.policies.validation.policy import load_repair_models
from stepwell_scheduler.runs import stalls
from stepwell_scheduler.runs.children.waiting import ChildRunServices
from stepwell_scheduler.runs.held_runs import Executions
from stepwell_scheduler.storage import trace_sink as capture
from stepwell_scheduler.storage.committer import CommitTimer


async def setup(host: Host) -> None:
    settings, limits = host.settings, host.settings.scheduler
    # For `hosted_tools()`, which a graph's module calls before this scheduler serves.
    use_gateway(settings.toolgateway_address, host.dialer, has_tenants=host.access.required)
    instrument()
    GUARDED_TOOLS.update(name for name, policy in settings.tools.items() if policy.is_guarded)
    # On a thread with no event loop, as under `python file.py`: a module may call asyncio.run() while it loads.
    agents = await asyncio.to_thread(load_agents, settings)
    await asyncio.to_thread(load_repair_models, settings)
    for links in (budgets, guardrails, memory, capture):
        await asyncio.to_thread(links.prepare, settings, agents)

    # A sync node and each sync tool under it hold a thread while they wait for a slot. Threads start only as needed.
    bridge = Bridge(4 * (limits.max_runs + limits.urgent_runs) + limits.slots, host.tasks)
    bridge.on_overrun = host.stop_requested.set
    host.resources.callback(bridge.close)
    state, gateway, observer = (host.connect(name) for name in ("state", "toolgateway", "observer"))
    peers, patient_peers = (Peers(state, gateway, observer, patient=patient) for patient in (False, True))
    executions = Executions(settings, agents, peers, patient_peers, CommitTimer(bridge))

    me = scheduler_pb2.RingMember(
        name=limits.name or f"{socket.gethostname()}:{host.address.rpartition(':')[2]}",
        address=_reachable(host.address),
        agents={name: agent.version for name, agent in agents.items()},
    )
    membership = Membership(me, settings, peers, executions.leases)
    membership.on_response = executions.hear
    admission = Admission(limits, membership, executions, host.tasks)
    lookout = WorkWatcher(membership, admission, executions, host.tasks)

    graphs, traces = Graphs(executions, membership, host), Forwarder(observer)
    reader = Reader(executions, graphs, admission.holder, host.closing)
    executions.nursery = ChildRunServices(executions, graphs, reader, admission.holder)
    host.serve(
        scheduler_pb2.DESCRIPTOR,
        "SchedulerService",
        SchedulerServicer(settings, peers, admission, membership, graphs, reader),
    )
    host.serve(session_pb2.DESCRIPTOR, "SessionService", SessionServicer(executions, graphs, traces))
    host.serve(tool_pb2.DESCRIPTOR, "ToolService", ToolServicer(gateway, peers, graphs))
    host.serve(trace_pb2.DESCRIPTOR, "TraceService", traces)
    host.serve(budget_pb2.DESCRIPTOR, "BudgetService", Forwarder(state))
    host.serve(key_pb2.DESCRIPTOR, "KeyService", Forwarder(state))
    host.serve(usage_pb2.DESCRIPTOR, "UsageService", Forwarder(observer))
    host.serve(webhook_pb2.DESCRIPTOR, "WebhookService", Forwarder(state))
    host.serve_http(app := make_app(Door(host, peers, graphs)), cors=True)
    serve_loopback(app, bridge)
    if settings.webhooks.secret or settings.webhooks.url:
        from stepwell_scheduler.webhooks.sender import Sender

        host.tasks.repeat(Sender(host, peers, reader, membership).send_due, 0)

    async def end_long_calls() -> None:
        await host.closing.wait()
        executions.followers.wake_all()

    watchdog = Watchdog(limits.block_timeout, bridge, host.stop_requested.set)
    watchdog.start()
    host.resources.callback(watchdog.close)
    host.tasks.repeat(stalls.StallWatcher(executions).look, stalls.LOOK_SECONDS)
    membership.start()
    host.resources.push_async_callback(membership.stop)
    host.tasks.repeat(lookout.listen, 0)
    host.tasks.repeat(lookout.sweep, 0)
    host.tasks.spawn(end_long_calls())
    host.drains.append(functools.partial(drain, limits.grace, membership, admission, executions, watchdog))


def _reachable(address: str) -> str:
    """The address at which other schedulers find one that listens on every interface."""
    name, _, port = address.rpartition(":")
    return f"{socket.gethostbyname(socket.gethostname())}:{port}" if name in ("0.0.0.0", "[::]") else address
