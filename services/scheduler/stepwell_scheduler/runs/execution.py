"""Holds one run's lease: starts its graph, stops it when told to, and releases the run."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable

import structlog
from prometheus_client import Counter

from stepwell._wire.spelling import name_of
from stepwell.errors import LeaseLost
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.journal_pb2 import RaiseFenceRequest, ReadJournalRequest
from stepwell.v1.tool_pb2 import TOOL_CALL_STATE_HELD, TOOL_CALL_STATE_UNKNOWN
from stepwell_scheduler.concurrency.bridge import wait
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop
from stepwell_scheduler.runs.driver import Driver
from stepwell_scheduler.runs.followers import Followers
from stepwell_scheduler.storage import details
from stepwell_scheduler.storage import history as upkeep
from stepwell_scheduler.storage.event_sink import NOTHING
from stepwell_scheduler.storage.records import ROOT

log = structlog.get_logger()

_RELEASES = Counter("stepwell_runs_released", "Runs that this scheduler has let go of.", ["agent", "state", "reason"])
_CANCEL_PATIENCE = 2.0
_KEPT_CHECKPOINTS = 3
_STOPS = {
    pb.STOP_KIND_CANCEL: pb.Release(state=run_pb2.RUN_STATE_CANCELLED),
    # State gives these their errors, as it does when a run has no holder.
    pb.STOP_KIND_TIMEOUT: pb.Release(state=run_pb2.RUN_STATE_FAILED, reason=run_pb2.RUN_REASON_TIMEOUT),
    pb.STOP_KIND_PARENT_FAILED: pb.Release(state=run_pb2.RUN_STATE_FAILED, reason=run_pb2.RUN_REASON_PARENT_FAILED),
}


def declare_agents(names: Iterable[str]) -> None:
    """A rate misses the count that creates a series, so those that alerts watch start at 0."""
    for name in names:
        _releases(name, run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_REASON_UNSPECIFIED)
        _releases(name, run_pb2.RUN_STATE_FAILED, run_pb2.RUN_REASON_ERROR)
        _releases(name, run_pb2.RUN_STATE_FAILED, run_pb2.RUN_REASON_TIMEOUT)
        _releases(name, run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_REASON_OUTCOME_UNKNOWN)


@functools.cache
def _releases(agent: str, state: run_pb2.RunState.ValueType, reason: run_pb2.RunReason.ValueType) -> Counter:
    cause = name_of(run_pb2.RunReason.DESCRIPTOR, reason)
    return _RELEASES.labels(agent, name_of(run_pb2.RunState.DESCRIPTOR, state), cause)


class Execution:
    """Lives on the service loop, so it can end a run whose graph never gives its own loop back."""

    def __init__(self, scope: Scope, followers: Followers) -> None:
        self.scope = scope
        self.lease = scope.claim.lease
        self.progressed = asyncio.Event()
        """Set at the first root checkpoint, at a wait for a child, or at the end."""
        self._followers = followers
        self._driver = Driver(scope)
        self._ordered: Stop | None = None
        self._patience: asyncio.Timeout | None = None
        scope.committer.on_landed = self._landed
        scope.committer.on_failed = self._failed

    def obey(self, kind: pb.StopKind.ValueType) -> None:
        if kind == pb.STOP_KIND_PAUSE:
            self.hand_back()
        elif kind in _STOPS:
            self._order(Stop(_STOPS[kind], _CANCEL_PATIENCE))

    def hand_back(self, *, now: bool = False) -> None:
        """Stop at the next checkpoint, or at once. State queues the run again, or pauses it if that was asked for."""
        first = self.scope.latch.control.drain_reason is None
        self.scope.latch.control.request_drain()
        if first and self.scope.on_drain:
            self.scope.on_drain()
        if now:
            self._order(Stop(pb.Release(state=run_pb2.RUN_STATE_QUEUED), 0))

    def abandon(self) -> None:
        """Another holder has the session. A lease that is being released looks the same, so that takes its course."""
        if not self.scope.committer.closed:
            self._order(Stop(None, 0))

    async def run(self) -> bool:
        """Returns whether the session's memory is fit for its next run."""
        scope, latch = self.scope, self.scope.latch
        graph = scope.bridge.in_graphs(self._driver.run())
        try:
            await asyncio.wait([graph, asyncio.wrap_future(latch.tripped)], return_when=asyncio.FIRST_COMPLETED)
            clean = latch.stop is None
            if clean:
                # A call can outlive its graph, as when its neighbour in a ToolNode interrupts.
                latch.trip(Stop(graph.result(), PATIENCE))
            stop = latch.stop or Stop(None, 0)
            clean &= (quiet := await self._outwait_writes(stop.patience))
        finally:
            latch.sealed = True
            graph.cancel()
            latch.open()
        if stop.release is None or scope.committer.closed or (self._ordered and self._ordered.release is None):
            return False
        if not quiet:
            await self._fence_own_calls()
        return await self._release(stop.release) and clean

    async def _outwait_writes(self, patience: float) -> bool:
        if (quiet := self.scope.latch.quiet()) is None:
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience) as self._patience:
                await wait(quiet)
        self._patience = None
        return quiet.done()

    def _order(self, stop: Stop) -> None:
        self._ordered = stop
        self.scope.latch.trip(stop)
        if self._patience is not None and not self._patience.expired():
            sooner = asyncio.get_running_loop().time() + stop.patience
            self._patience.reschedule(min(sooner, self._patience.when() or sooner))

    async def _fence_own_calls(self) -> None:
        """So that the journal shows a call that is still going as unknown. The next holder raises the fence too."""
        fence = Lease(tenant=self.lease.tenant, session_id=self.lease.session_id, epoch=self.lease.epoch + 1)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self.scope.peers.journal.RaiseFence(RaiseFenceRequest(lease=fence))

    async def _release(self, release: pb.Release) -> bool:
        scope = self.scope
        if release.reason == run_pb2.RUN_REASON_OUTCOME_UNKNOWN and not release.outcome.paused_child_ids:
            release.outcome.unknown_call_ids[:] = await self._open_calls()
        try:
            if release.state == run_pb2.RUN_STATE_SUCCEEDED and await self._is_oversized():
                await upkeep.prune(scope.checkpoints, _KEPT_CHECKPOINTS, finished_tasks=True)
            if scope.detailed:
                details.note_outcome(scope, release.outcome)
            await wait(scope.committer.release(release))
        except Exception as error:
            self._failed(error)
            return False
        _releases(scope.agent.name, release.state, release.reason).inc()
        if release.reason == run_pb2.RUN_REASON_ERROR:
            error_text = f"{release.outcome.error.type}: {release.outcome.error.message[:500]}"
            log.warning("a run failed", run=self.lease.run_id, agent=scope.agent.name, error=error_text)
        return True

    async def _open_calls(self) -> list[str]:
        """From the journal: the stop may have come before the graph asked again for every call that was cut off."""
        request = ReadJournalRequest(session=self.scope.checkpoints.session, run_id=self.lease.run_id)
        calls = (entry.call for entry in (await self.scope.peers.journal.ReadJournal(request)).entries)
        return [call.id for call in calls if call.state in (TOOL_CALL_STATE_UNKNOWN, TOOL_CALL_STATE_HELD)]

    async def _is_oversized(self) -> bool:
        """A session that pruning cannot bring under the cap is pruned again only after it has grown by a quarter."""
        if (cap := self.scope.settings.retention.session_size) is None:
            return False
        await wait(self.scope.committer.flush())
        return self.scope.committer.last_response.checkpoint_bytes > max(cap, 1.25 * self.scope.claim.pruned_bytes)

    def _landed(self, request: pb.CommitRequest, response: pb.CommitResponse) -> None:
        if not self.progressed.is_set() and any(one.header and one.namespace == ROOT for one in request.checkpoints):
            self.progressed.set()
        followers = self._followers.of(self.lease.tenant, self.lease.run_id)
        ended = self._with_output(response.run.run) if followers and request.HasField("release") else None
        for follower in followers:
            if follower.wants_events and request.events:
                follower.inbox.append((response.first_sequence, request.events, self.scope.checkpoints))
                follower.wake(stale=False)
            if ended is not None:
                follower.ended = ended
                follower.wake()
        if response.stop and not request.HasField("release"):
            self.obey(response.stop)

    def _with_output(self, run: run_pb2.Run) -> run_pb2.Run:
        if run.state == run_pb2.RUN_STATE_SUCCEEDED and self._driver.output is not NOTHING:
            run.output_json = self.scope.checkpoints.cache.values.shadows.to_json(self._driver.output).decode()
        return run

    def _failed(self, error: Exception) -> None:
        """The lease lapses, if it has not, and the run is recovered like any other."""
        if self._ordered is None or self._ordered.release is not None:
            cause = "another holder has the session" if isinstance(error, LeaseLost) else repr(error)
            log.warning("a run could not commit", run=self.lease.run_id, agent=self.scope.agent.name, error=cause)
        self._order(Stop(None, 0))
