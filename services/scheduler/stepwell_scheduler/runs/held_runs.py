"""The runs that this scheduler holds."""

import asyncio
from collections.abc import Iterable

from prometheus_client import Gauge

from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.cluster_pb2 import StopOrder
from stepwell.v1.run_state_pb2 import RunRef
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.runs.execution import Execution
from stepwell_scheduler.runs.followers import Followers

_HELD = Gauge("stepwell_runs_held", "Runs that this scheduler holds.")


class HeldRuns:
    """Knows each run whose lease this scheduler holds, and passes state's orders on. It lives on the service loop."""

    def __init__(self, holder: str) -> None:
        self.holder = holder
        """This process's name on its leases."""
        self.followers = Followers()
        self.room_freed = asyncio.Event()
        """Set whenever a run ends, or begins to wait for a child."""
        self._executions: dict[tuple[str, str], Execution] = {}
        self._children: set[RunContext] = set()
        self._waiting: set[RunContext] = set()
        _HELD.set_function(self._executions.__len__)

    def __len__(self) -> int:
        return len(self._executions)

    def __contains__(self, run: RunRef) -> bool:
        execution = self._executions.get((run.tenant, run.run_id))
        return execution is not None and not execution.committer.closed

    @property
    def roots(self) -> int:
        """How many of the runs have no parent."""
        return len(self._executions) - len(self._children)

    @property
    def working(self) -> int:
        """How many of the runs wait for no child."""
        return len(self._executions) - len(self._waiting)

    def add(self, execution: Execution) -> None:
        run = execution.run
        if replaced := self._executions.get((run.tenant, run.id)):
            replaced.abandon()
        self._executions[run.tenant, run.id] = execution
        if run.claim.run.run.parent_run_id:
            self._children.add(run)

    def remove(self, execution: Execution) -> None:
        run = execution.run
        self._children.discard(run)
        self._waiting.discard(run)
        if self.execution_of(run):
            del self._executions[run.tenant, run.id]
        self.followers.wake(RunRef(tenant=run.tenant, run_id=run.id))
        self.room_freed.set()

    def execution_of(self, run: RunContext) -> Execution | None:
        """Give None if this claim has ended, even if a later claim of the same run is held."""
        execution = self._executions.get((run.tenant, run.id))
        return execution if execution and execution.run is run else None

    def note_waiting(self, run: RunContext, waiting: bool) -> None:
        if waiting and (execution := self.execution_of(run)):
            self._waiting.add(run)
            # Or a suspect could wait for a child that is the next suspect.
            execution.progressed.set()
            self.room_freed.set()
        else:
            self._waiting.discard(run)

    def waits_for_a_child(self, run: RunContext) -> bool:
        return run in self._waiting

    def all(self) -> list[Execution]:
        """Any thread may call this, and `leases`."""
        return list(self._executions.values())

    def leases(self) -> list[Lease]:
        return [execution.lease for execution in self.all()]

    def obey(self, orders: Iterable[StopOrder]) -> None:
        for order in orders:
            if execution := self._executions.get((order.run.tenant, order.run.run_id)):
                execution.obey(order.stop)

    def abandon(self, lost: Iterable[Lease]) -> None:
        for lease in lost:
            execution = self._executions.get((lease.tenant, lease.run_id))
            if execution and execution.lease.epoch == lease.epoch:
                execution.abandon()
