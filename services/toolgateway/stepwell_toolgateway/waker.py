"""Resumes a run whose unknown outcomes are all settled, or whose approvals are all decided."""

import contextlib
from typing import TYPE_CHECKING

from stepwell.errors import RunNotFound, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import ReadRunRequest, RequeueRunRequest, RunRef
from stepwell_toolgateway.journal import Journal

if TYPE_CHECKING:
    from stepwell.v1.run_state_pb2_grpc import RunStateServiceAsyncStub

# This is short, since a person's call waits for the first try, and the outbox tries again.
_TIMEOUT_SECONDS = 1.0


class RunWaker:
    """Handles the outbox's "wake" messages, by queueing a paused run again once it has no open call."""

    def __init__(self, journal: Journal, runs: "RunStateServiceAsyncStub") -> None:
        self._journal = journal
        self._runs = runs

    async def wake(self, tenant: str, run_id: str) -> bool:
        """Queue a run again if it only waited for its calls.

        Returns False while it is too early to tell whether the run needs waking.
        """
        ref = RunRef(tenant=tenant, run_id=run_id)
        with contextlib.suppress(RunNotFound):
            run = (await self._runs.ReadRun(ReadRunRequest(run=ref), timeout=_TIMEOUT_SECONDS)).run.run
            # Its scheduler may have seen the call as unknown already, and be about to pause the run.
            if run.state in (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING):
                return False
            # State wakes a parent together with its child.
            if run.paused_child_ids:
                return True
            approvals = run.reason == run_pb2.RUN_REASON_APPROVAL
            waiting = approvals or run.reason == run_pb2.RUN_REASON_OUTCOME_UNKNOWN
            # Checked after the read, so that the answer holds for this segment. Settling an open call posts again.
            if waiting and not await self._journal.has_open_calls(ref, approvals=approvals):
                return await self._requeue(ref, run)
        return True

    async def _requeue(self, ref: RunRef, run: run_pb2.Run) -> bool:
        request = RequeueRunRequest(
            run=ref, state=run.state, reason=run.reason, segment=run.segment, request_id=f"settled-{run.segment}"
        )
        try:
            await self._runs.RequeueRun(request, timeout=_TIMEOUT_SECONDS)
        except WrongRunState:
            return False
        return True
