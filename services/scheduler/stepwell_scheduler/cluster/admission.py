"""Decides which of the ready runs this scheduler takes, and claims them."""

import asyncio
import contextlib
import uuid
from collections.abc import Iterable

from prometheus_client import Gauge

from stepwell._concurrency.tasks import Tasks
from stepwell._config.settings import SchedulerSettings
from stepwell._wire.ids import partition_of_run
from stepwell.errors import RunNotFound, Unavailable, UnknownAgent, WrongRunState
from stepwell.v1.cluster_pb2 import Ticket
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import AcceptRunRequest, Claim, Claimant, ClaimRunRequest
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.concurrency.fair_queue import FairQueue
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.journal.quarantine import REPEATED_CRASHES
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.runs.launcher import Launcher

_ROOM = Gauge("stepwell_runs_limit", "This scheduler's max_runs.")
_WAITING = Gauge("stepwell_runs_waiting", "Ready runs that wait for room on this scheduler.")
# Claims in flight. A run that arrives behind a burst is then ordered against the rest of that burst.
_MAX_CLAIMS = 64


class Admission:
    """Queues the ready runs that this scheduler owns, and claims each when there is room for it."""

    def __init__(
        self,
        settings: SchedulerSettings,
        membership: Membership,
        held: HeldRuns,
        launcher: Launcher,
        peers: Peers,
        tasks: Tasks,
    ) -> None:
        self._settings = settings
        self._membership = membership
        self._held = held
        self._launcher = launcher
        self._peers = peers
        self._tasks = tasks
        self._queue: FairQueue[Ticket] = FairQueue(settings.ageing)
        self._children: FairQueue[Ticket] = FairQueue(settings.ageing)
        self._suspects: FairQueue[Ticket] = FairQueue(settings.ageing)
        self._waiting: set[tuple[str, str, str]] = set()
        self._trying_a_suspect = False
        self._claims = 0
        self._latest = 0.0
        """The time of the newest ticket, which stands for the present on Redis's clock."""
        _ROOM.set(settings.max_runs)
        _WAITING.set_function(lambda: len(self._waiting))

    @property
    def is_claiming(self) -> bool:
        return self._claims > 0

    async def accept(self, request: AcceptRunRequest) -> Run:
        """Store a run, and in the same round trip claim it, if this scheduler would take it next anyway."""
        run, current = request.run, self._membership.ring.current
        if self._membership.me.kept and current and run.agent not in current:
            raise UnknownAgent(f"only kept schedulers serve the agent {run.agent!r}, and they take no new run")
        if (
            self._queue
            or self._children
            or not self._owns(run.id, run.agent)
            or not self._has_room(urgent=run.priority > 0)
        ):
            return (await self._peers.runs.AcceptRun(request)).run
        request.claimant.CopyFrom(self._claimant(run.agent))
        self._claims += 1
        # A client that hangs up must not leave the run claimed and unattended.
        accepted = await asyncio.shield(self._tasks.spawn(self._accept_and_start(request)))
        if isinstance(accepted, Exception):
            raise accepted
        return accepted

    def offer(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            self._latest = max(self._latest, ticket.ready_us / 1e6)
            key = _key(ticket)
            if key not in self._waiting and self._owns(ticket.run.run_id, ticket.agent, ticket.agent_version):
                self._waiting.add(key)
                queue = self._children if ticket.child else self._queue
                queue = self._suspects if ticket.crashes >= REPEATED_CRASHES else queue
                queue.push(ticket, ticket.run.tenant, ticket.user_id, ticket.priority, ticket.ready_us / 1e6)
        self.admit()

    async def admit_when_room_frees(self) -> None:
        await self._held.room_freed.wait()
        self._held.room_freed.clear()
        self.admit()

    def admit(self) -> None:
        while self._claims < _MAX_CLAIMS and self._has_room(urgent=True, root=False):
            # Of the runs whose schedulers keep crashing, one is the cause. Alone, each clears or convicts itself.
            suspect = bool(self._suspects) and not self._trying_a_suspect and self._has_room(urgent=False, root=False)
            if (ticket := self._suspects.pop(self._latest, urgent_only=False) if suspect else self._next()) is None:
                return
            self._waiting.discard(_key(ticket))
            if self._owns(ticket.run.run_id, ticket.agent, ticket.agent_version):
                self._claims += 1
                self._trying_a_suspect |= suspect
                self._tasks.spawn(self._claim(ticket, suspect))

    def _next(self) -> Ticket | None:
        """Children go first, since each brings the end of a run that is held already."""
        for queue, root in ((self._children, False), (self._queue, True)):
            if queue and self._has_room(urgent=True, root=root):
                urgent_only = not self._has_room(urgent=False, root=root)
                if ticket := queue.pop(self._latest, urgent_only=urgent_only):
                    return ticket
        return None

    async def _accept_and_start(self, request: AcceptRunRequest) -> Run | Exception:
        try:
            response = await self._peers.runs.AcceptRun(request)
            if response.HasField("claim"):
                response.claim.spec.CopyFrom(request.spec)
                self._launcher.start(response.claim)
            return response.run
        except Exception as error:
            return error
        finally:
            self._claims -= 1
            self.admit()

    async def _claim(self, ticket: Ticket, suspect: bool) -> None:
        cleared = None
        try:
            if claim := await self._ask(ticket):
                cleared = self._launcher.start(claim).progressed
        finally:
            self._claims -= 1
            self.admit()
            if suspect:
                await cleared.wait() if cleared else None
                self._trying_a_suspect = False
                self.admit()

    async def _ask(self, ticket: Ticket) -> Claim | None:
        request = ClaimRunRequest(run=ticket.run, claimant=self._claimant(ticket.agent))
        while not self._membership.me.draining:
            with contextlib.suppress(Unavailable):
                try:
                    response = await self._peers.runs.ClaimRun(request)
                except RunNotFound:
                    break
                except WrongRunState:
                    # The ticket or the ring is out of date, and the run may be this scheduler's after all.
                    await self._membership.refresh()
                    self._membership.ring_changed.set()
                    break
                return response.claim if response.HasField("claim") else None
        return None

    def _claimant(self, agent: str) -> Claimant:
        return Claimant(
            holder=self._held.holder,
            token=uuid.uuid4().hex,
            lease_ms=int(self._settings.lease * 1000),
            agent_version=self._membership.me.agents[agent],
        )

    def _owns(self, run_id: str, agent: str, pinned: str = "") -> bool:
        me = self._membership.me
        return agent in me.agents and self._membership.ring.owner(partition_of_run(run_id), agent, pinned) == me.name

    def _has_room(self, *, urgent: bool, root: bool = True) -> bool:
        """A parent that waits leaves its room to children, but not to more roots, which would come without end."""
        limit = self._settings.max_runs + (self._settings.urgent_runs if urgent else 0)
        held = max(self._held.working, self._held.roots if root else 0)
        return not self._membership.me.draining and held + self._claims < limit


def _key(ticket: Ticket) -> tuple[str, str, str]:
    """A ticket from before a run had its version must not hide a later one."""
    return ticket.run.tenant, ticket.run.run_id, ticket.agent_version
