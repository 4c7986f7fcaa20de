"""Starts a run that this scheduler has claimed, and clears up after it."""

import functools
from collections.abc import Mapping
from typing import NamedTuple, Self

import structlog
from prometheus_client import Counter

from stepwell.v1.run_state_pb2 import Claim
from stepwell_scheduler.calls.chain import Chains
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.policies.chains import build_chains
from stepwell_scheduler.policies.journal.quarantine import REPEATED_CRASHES, Quarantine
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.slots.pools import Slots
from stepwell_scheduler.policies.tracing.redaction import trace_options
from stepwell_scheduler.runs.children.starter import ChildStarter
from stepwell_scheduler.runs.children.waiting import ChildRunServices
from stepwell_scheduler.runs.driver import Driver
from stepwell_scheduler.runs.execution import Execution, declare_agents
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.committer import CommitListener, CommitTimer
from stepwell_scheduler.storage.session_cache import IdleSessions
from stepwell_scheduler.storage.trace_sink import TraceOptions

log = structlog.get_logger()

_RECOVERIES = Counter("stepwell_runs_recovered", "Runs that were claimed after a crash.")


class ServedAgent(NamedTuple):
    """An agent, with what is built once for all its runs."""

    agent: Agent
    chains: Chains
    tracing: TraceOptions

    @classmethod
    def build(cls, agent: Agent, services: Services) -> Self:
        return cls(agent, build_chains(agent.spec, services), trace_options(agent.spec, services))


class Launcher:
    """Puts the parts of each claim together, and sees its execution through."""

    def __init__(
        self,
        agents: Mapping[str, ServedAgent],
        services: Services,
        children: ChildRunServices,
        idle_sessions: IdleSessions,
        timer: CommitTimer,
    ) -> None:
        self._agents = agents
        self._services = services
        self._children = children
        self._held = children.held
        self._idle_sessions = idle_sessions
        self._timer = timer
        self._quarantine = services.shared(Quarantine)
        self._slots = services.shared(Slots)
        declare_agents(agents)

    def start(self, claim: Claim) -> Execution:
        execution = Execution(functools.partial(self._open, claim), self._held.followers, self._services)
        self._held.add(execution)
        _RECOVERIES.inc(claim.crashes > 0)
        self._services.bridge.tasks.spawn(self._execute(execution))
        return execution

    def _open(self, claim: Claim, listener: CommitListener) -> Driver:
        services, (agent, chains, tracing) = self._services, self._agents[claim.run.run.agent]
        cache = self._idle_sessions.take(claim.lease, claim.previous_epoch)
        checkpoints = CheckpointWriter(claim.lease, services.peers, self._timer, cache, listener)
        run = RunContext.open(claim, agent.spec, checkpoints, tracing, services.settings.secrets_key)
        active = ActiveRun(run, chains, services.settings.tools, services.bridge)
        return Driver(active, agent, ChildStarter(active, services, self._children), services)

    async def _execute(self, execution: Execution) -> None:
        run, crashes = execution.run, execution.run.claim.crashes
        try:
            if crashes >= REPEATED_CRASHES:
                log.warning(
                    "trying a run that may crash its scheduler", run=run.id, agent=run.agent.name, crashes=crashes
                )
            if crashes:
                await self._quarantine.admit_suspect(run, execution.progressed)
            if await execution.execute():
                self._idle_sessions.keep(execution.lease, run.checkpoints.cache)
                execution.active.break_cycles()
        finally:
            execution.progressed.set()
            self._quarantine.forget(run.stop)
            # A stream that its node has dropped would keep its slot until the collector, which runs seldom, closed it.
            for stream in list(execution.active.open_streams):
                self._slots.free(stream)
            self._services.forget(run)
            self._held.remove(execution)
