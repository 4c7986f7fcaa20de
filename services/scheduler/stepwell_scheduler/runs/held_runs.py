"""The runs that this scheduler holds."""

from collections.abc import Callable, Iterable, Mapping

import structlog
from prometheus_client import Counter, Gauge

from stepwell._config import Settings
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.cluster_pb2 import HeartbeatResponse, StopOrder
from stepwell.v1.run_state_pb2 import Claim, RunRef
from stepwell_scheduler.concurrency.slot_pool import SlotPool
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.chains import CHAINS
from stepwell_scheduler.policies.idle.clock import instrument_idle_timeouts
from stepwell_scheduler.policies.journal.quarantine import REPEATED_CRASHES, Quarantine
from stepwell_scheduler.policies.tracing.metrics import declare_tools
from stepwell_scheduler.runs.children.waiting import ChildRunServices
from stepwell_scheduler.runs.execution import Execution, declare_agents
from stepwell_scheduler.runs.followers import Followers
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import Committer, CommitTimer
from stepwell_scheduler.storage.event_sink import Recorder
from stepwell_scheduler.storage.session_cache import IdleSessions
from stepwell_scheduler.storage.trace_sink import Capture

log = structlog.get_logger()

_HELD = Gauge("stepwell_runs_held", "Runs that this scheduler holds.")
_ROOM = Gauge("stepwell_runs_limit", "This scheduler's max_runs.")
_SLOTS = Gauge("stepwell_slots", "This scheduler's slots.")
_SLOTS_IN_USE = Gauge("stepwell_slots_in_use", "Steps that hold one of them.")
_STEPS_WAITING = Gauge("stepwell_steps_waiting", "Steps that wait for one of them.")
_RECOVERIES = Counter("stepwell_runs_recovered", "Runs that were claimed after a crash.")


class Executions:
    nursery: ChildRunServices
    """Set before any run starts."""

    def __init__(
        self, settings: Settings, agents: Mapping[str, Agent], peers: Peers, patient_peers: Peers, pacer: CommitTimer
    ) -> None:
        self.agents = agents
        self.peers = peers
        self.patient_peers = patient_peers
        self.pacer = pacer
        self.followers = Followers()
        self.cache = IdleSessions(settings.scheduler.cache_size)
        self.on_end: Callable[[], None] = lambda: None
        self._settings = settings
        self._slots = SlotPool(settings.scheduler.slots, settings.scheduler.ageing)
        self._quarantine = Quarantine()
        self._held: dict[tuple[str, str], Execution] = {}
        self._children: set[Scope] = set()
        self._waiting: set[Scope] = set()
        _HELD.set_function(self._held.__len__)
        _ROOM.set(settings.scheduler.max_runs)
        _SLOTS.set(settings.scheduler.slots)
        _SLOTS_IN_USE.set_function(lambda: settings.scheduler.slots - self._slots.free)
        _STEPS_WAITING.set_function(lambda: self._slots.waiting)
        declare_agents(agents)
        declare_tools(settings.tools)
        instrument_idle_timeouts()

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, run: RunRef) -> bool:
        execution = self._held.get((run.tenant, run.run_id))
        return execution is not None and not execution.scope.committer.closed

    @property
    def roots(self) -> int:
        return len(self._held) - len(self._children)

    @property
    def working(self) -> int:
        """How many wait for no child."""
        return len(self._held) - len(self._waiting)

    def note_waiting(self, scope: Scope, waiting: bool) -> None:
        if waiting and (execution := self.holding(scope)):
            self._waiting.add(scope)
            # Or a suspect could wait for a child that is the next suspect.
            execution.progressed.set()
            self.on_end()
        else:
            self._waiting.discard(scope)

    def waits_for_a_child(self, scope: Scope) -> bool:
        return scope in self._waiting

    def holding(self, scope: Scope) -> Execution | None:
        execution = self._held.get((scope.claim.lease.tenant, scope.claim.lease.run_id))
        return execution if execution and execution.scope is scope else None

    def all(self) -> list[Execution]:
        """Safe on any thread."""
        return list(self._held.values())

    def leases(self) -> list[Lease]:
        return [execution.lease for execution in self.all()]

    def start(self, claim: Claim) -> Execution:
        key = claim.lease.tenant, claim.lease.run_id
        if replaced := self._held.get(key):
            replaced.abandon()
        execution = self._held[key] = Execution(self._scope(claim), self.followers)
        if claim.run.run.parent_run_id:
            self._children.add(execution.scope)
        _RECOVERIES.inc(claim.crashes > 0)
        self.pacer.bridge.tasks.spawn(self._run(execution))
        return execution

    def obey(self, orders: Iterable[StopOrder]) -> None:
        for order in orders:
            if execution := self._held.get((order.run.tenant, order.run.run_id)):
                execution.obey(order.stop)

    def hear(self, heartbeat: HeartbeatResponse) -> None:
        for lease in heartbeat.lost:
            execution = self._held.get((lease.tenant, lease.run_id))
            if execution and execution.lease.epoch == lease.epoch:
                execution.abandon()
        self.obey(heartbeat.stops)

    def _scope(self, claim: Claim) -> Scope:
        lease, agent, peers, bridge = (
            claim.lease,
            self.agents[claim.run.run.agent],
            self.patient_peers,
            self.pacer.bridge,
        )
        memory = self.cache.take(lease, claim.previous_epoch)
        checkpoints = CheckpointReader(
            SessionRef(tenant=lease.tenant, session_id=lease.session_id), peers, bridge, memory
        )
        checkpoints.committer = committer = Committer(lease, peers, self.pacer, memory.values.unsent)
        capture = Capture(self._settings.traces, agent, memory, committer)
        recorder = Recorder(claim.run, checkpoints, committer, capture, buffered=agent.settings.commit == "buffered")
        limits = self._settings.scheduler
        gates = SlotPool(limits.session_slots, limits.ageing) if limits.session_slots else None, self._slots
        in_family = bool(claim.run.run.parent_run_id or claim.run.run.child_run_ids)
        parts = peers, bridge, checkpoints, committer, recorder, gates, CHAINS
        return Scope(
            claim, agent, self._settings, *parts, nursery=self.nursery, in_family=in_family, quarantine=self._quarantine
        )

    async def _run(self, execution: Execution) -> None:
        lease, latch, crashes = execution.lease, execution.scope.latch, execution.scope.claim.crashes
        try:
            if crashes >= REPEATED_CRASHES:
                agent = execution.scope.agent.name
                log.warning("trying a run that may crash its scheduler", run=lease.run_id, agent=agent, crashes=crashes)
            if crashes:
                await self._quarantine.admit_suspect(latch, crashes, execution.progressed)
            if await execution.run():
                self.cache.keep(lease, execution.scope.checkpoints.cache)
                execution.scope.dismantle()
        finally:
            execution.progressed.set()
            self._quarantine.forget(latch)
            self._children.discard(execution.scope)
            self._waiting.discard(execution.scope)
            if self._held.get((lease.tenant, lease.run_id)) is execution:
                del self._held[lease.tenant, lease.run_id]
            self.followers.wake(RunRef(tenant=lease.tenant, run_id=lease.run_id))
            self.on_end()
