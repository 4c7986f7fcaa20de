"""Holds one run's lease: starts its graph, stops it when told to, and releases the run."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterable

import structlog
from prometheus_client import Counter

from stepwell._wire.names import name_of
from stepwell.errors import LeaseLost
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.journal_pb2 import RaiseFenceRequest
from stepwell.v1.tool_pb2 import TOOL_CALL_STATE_HELD, TOOL_CALL_STATE_UNKNOWN
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.context.stop_signal import LEASE_LOST, Stop
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.runs.driver import Driver
from stepwell_scheduler.runs.followers import Followers
from stepwell_scheduler.storage import details
from stepwell_scheduler.storage.committer import MAX_AHEAD_SECONDS, CommitListener
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.pruning import prune
from stepwell_scheduler.storage.records import ROOT
from stepwell_scheduler.storage.releases import handed_back
from stepwell_scheduler.storage.trace_sink import NOTHING

log = structlog.get_logger()

_RELEASES = Counter("stepwell_runs_released", "Runs that this scheduler has let go of.", ["agent", "state", "reason"])
_CANCEL_GRACE_SECONDS = 2.0
_KEPT_CHECKPOINTS = 3
_SMALL_BYTES = 2**18
"""The output of such a session costs little to make, even if nobody comes for it."""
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
    """Supervises one claim from the service loop, so it can end a run whose graph never gives its own loop back.

    `open_run` makes the driver. It is given this execution, as the listener of the run's commits.
    """

    def __init__(self, open_run: Callable[[CommitListener], Driver], followers: Followers, services: Services) -> None:
        self._driver = open_run(self)
        self.active = self._driver.active
        self.run = self.active.context
        self.lease = self.run.claim.lease
        self.committer = self.run.checkpoints.committer
        self.progressed = asyncio.Event()
        """Set at the first root checkpoint that no crash can have lost before, at a wait for a child, or at the end."""
        self._repeating_until = 0.0
        self._followers = followers
        self._peers = services.peers
        self._size_cap = services.settings.retention.session_size
        self._ordered: Stop | None = None
        self._grace: asyncio.Timeout | None = None

    def obey(self, kind: pb.StopKind.ValueType) -> None:
        if kind == pb.STOP_KIND_PAUSE:
            self.hand_back()
        elif kind == pb.STOP_KIND_STEER:
            self.committer.ask_for_news()
        elif kind in _STOPS:
            if self._ordered is None:
                # A gateway that is down must not hold the release up. The reports go on without the run.
                asyncio.get_running_loop().call_later(_CANCEL_GRACE_SECONDS, self.committer.holds.lift)
            self._order(Stop(_STOPS[kind], _CANCEL_GRACE_SECONDS))

    def hand_back(self, *, now: bool = False) -> None:
        """Stop at the next checkpoint, or at once. State queues the run again, or pauses it if that was asked for."""
        self.run.stop.drain()
        if now:
            self._order(Stop(handed_back(), 0))

    def abandon(self) -> None:
        """Another holder has the session. A lease that is being released looks the same, so that takes its course."""
        if not self.committer.closed:
            self._order(LEASE_LOST)

    async def execute(self) -> bool:
        """Run the graph and release the run. Returns whether the session's cache is fit for its next run."""
        signal = self.run.stop
        # Before a first crash the graph ran ahead, so its first checkpoints may only lead back to the same node.
        if self.run.claim.crashes == 1:
            self._repeating_until = time.monotonic() + MAX_AHEAD_SECONDS
        graph = self.active.bridge.in_graphs(self._driver.run())
        try:
            await asyncio.wait([graph, asyncio.wrap_future(signal.when_set)], return_when=asyncio.FIRST_COMPLETED)
            clean = not signal.is_set
            if clean:
                # A call can outlive its graph, as when its neighbour in a ToolNode interrupts.
                signal.set(Stop(graph.result()))
            stop = signal.reason or LEASE_LOST
            clean &= (writes_ended := await self._wait_for_writes(stop.grace))
        finally:
            signal.seal()
            graph.cancel()
            signal.mark_cancelled()
        if stop.release is None or self.committer.closed or (self._ordered and self._ordered.release is None):
            return False
        if not writes_ended:
            await self._fence_own_calls()
        return await self._release(stop.release) and clean

    def committing(self) -> None:
        self._driver.journal.reports.send_reads()

    def committed(self, request: pb.CommitRequest, response: pb.CommitResponse) -> None:
        is_new = not self.progressed.is_set() and time.monotonic() >= self._repeating_until
        if is_new and any(one.header and one.namespace == ROOT for one in request.checkpoints):
            self.progressed.set()
        followers = self._followers.of(self.lease.tenant, self.lease.run_id)
        ended = None
        if request.HasField("release") and (followers or self.run.checkpoints.cache.values.size < _SMALL_BYTES):
            ended = self._with_output(response.run.run)
            if not followers and ended.HasField("output_json"):
                self._followers.outputs[self.lease.tenant, self.lease.run_id] = ended.output_json
        for follower in followers:
            if follower.wants_events and request.events:
                follower.inbox.append((response.first_sequence, request.events, self.run.checkpoints))
                follower.wake(stale=False)
            if ended is not None:
                follower.ended, follower.last = ended, response.run.last_sequence
                follower.wake()
        if response.stop and not request.HasField("release"):
            self.obey(response.stop)

    def commit_failed(self, error: Exception) -> None:
        """The lease lapses, if it has not, and the run is recovered like any other."""
        if self._ordered is None or self._ordered.release is not None:
            cause = "another holder has the session" if isinstance(error, LeaseLost) else repr(error)
            log.warning("a run could not commit", run=self.run.id, agent=self.run.agent.name, error=cause)
        self._order(LEASE_LOST)

    async def _wait_for_writes(self, seconds: float) -> bool:
        if (ended := self.run.stop.when_writes_end()) is None:
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds) as self._grace:
                await wait(ended)
        self._grace = None
        return ended.done()

    def _order(self, stop: Stop) -> None:
        self._ordered = stop
        self.run.stop.set(stop)
        if self._grace is not None and not self._grace.expired():
            sooner = asyncio.get_running_loop().time() + stop.grace
            self._grace.reschedule(min(sooner, self._grace.when() or sooner))

    async def _fence_own_calls(self) -> None:
        """Make the journal show a call that is still going as unknown. The next holder raises the fence too."""
        fence = Lease(tenant=self.lease.tenant, session_id=self.lease.session_id, epoch=self.lease.epoch + 1)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._peers.journal.RaiseFence(RaiseFenceRequest(lease=fence))

    async def _release(self, release: pb.Release) -> bool:
        run = self.run
        if release.reason == run_pb2.RUN_REASON_OUTCOME_UNKNOWN and not release.outcome.paused_child_ids:
            release.outcome.unknown_call_ids[:] = await self._unsettled_calls()
        try:
            if release.state == run_pb2.RUN_STATE_SUCCEEDED and await self._is_oversized():
                await prune(run.checkpoints, _KEPT_CHECKPOINTS)
            if run.records_details:
                details.note_outcome(run.events, release.outcome)
            await wait(self.committer.release(release))
        except Exception as error:
            self.commit_failed(error)
            return False
        _releases(run.agent.name, release.state, release.reason).inc()
        if release.reason == run_pb2.RUN_REASON_ERROR:
            error_text = f"{release.outcome.error.type}: {release.outcome.error.message[:500]}"
            log.warning("a run failed", run=run.id, agent=run.agent.name, error=error_text)
        return True

    async def _unsettled_calls(self) -> list[str]:
        """Ask the journal: the stop may have come before the graph asked again for every call that was cut off."""
        calls = (entry.call for entry in await read_journal(self._peers, self.run.checkpoints.session, self.run.id))
        return [call.id for call in calls if call.state in (TOOL_CALL_STATE_UNKNOWN, TOOL_CALL_STATE_HELD)]

    async def _is_oversized(self) -> bool:
        """A session that pruning cannot bring under the cap is pruned again only after it has grown by a quarter."""
        if self._size_cap is None:
            return False
        await wait(self.committer.flush())
        return self.committer.last_response.checkpoint_bytes > max(self._size_cap, 1.25 * self.run.claim.pruned_bytes)

    def _with_output(self, run: run_pb2.Run) -> run_pb2.Run:
        if run.state == run_pb2.RUN_STATE_SUCCEEDED and self._driver.output is not NOTHING:
            run.output_json = self.run.checkpoints.cache.values.shadows.to_json(self._driver.output).decode()
        return run
