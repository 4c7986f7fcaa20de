"""Learns of work from state: by a push at once, and by a slow sweep that misses nothing."""

import asyncio

import grpc

from stepwell._concurrency.tasks import Tasks, wait_for
from stepwell.errors import Unavailable
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.cluster_pb2 import SubscribeRequest, SubscribeResponse, SweepRequest
from stepwell.v1.journal_pb2 import RaiseFenceRequest
from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.storage.deletion import delete_session
from stepwell_scheduler.storage.session_cache import IdleSessions


class WorkWatcher:
    """Finds ready runs, stop orders, lapsed leases and unfinished deletions, and hands each to its owner."""

    def __init__(
        self,
        membership: Membership,
        admission: Admission,
        held: HeldRuns,
        idle_sessions: IdleSessions,
        peers: Peers,
        tasks: Tasks,
    ) -> None:
        self._membership = membership
        self._admission = admission
        self._held = held
        self._idle_sessions = idle_sessions
        self._peers = peers
        self._tasks = tasks
        self._cursors: dict[int, int] = {}
        self._sweep_now = asyncio.Event()
        self._deleting: set[tuple[str, str]] = set()

    async def follow_ring(self) -> None:
        await self._membership.ring_changed.wait()
        self._membership.ring_changed.clear()
        self.start_over()

    def start_over(self) -> None:
        """Read every queue from its head, since tickets that were not this scheduler's may be now."""
        ring, me = self._membership.ring, self._membership.me
        shares = [ring.partitions(me.name), *(ring.partitions(me.name, *served) for served in me.agents.items())]
        self._cursors = {partition: 0 for share in shares for partition in share}
        self._hurry()

    async def sweep(self) -> float | None:
        """Sweep, pause, and give the seconds until the next timer is due."""
        self._sweep_now.clear()
        due = await self._sweep()
        await wait_for(self._sweep_now, self._membership.interval)
        return due and due - self._membership.interval

    def _hurry(self) -> None:
        self._sweep_now.set()
        self._membership.activity.stir()

    async def _sweep(self) -> float | None:
        if not (cursors := self._cursors):
            return None
        request = SweepRequest(cursors=cursors, spare_leases=not self._membership.is_steady)
        response = await self._peers.cluster.Sweep(request)
        cursors.update(response.cursors)
        for lease in response.revoked:
            self._tasks.spawn(self._fence(RaiseFenceRequest(lease=lease)))
        self._admission.offer(response.tickets)
        for session in response.deleting:
            if (key := (session.tenant, session.session_id)) not in self._deleting:
                self._deleting.add(key)
                self._tasks.spawn(self._delete(session))
        if response.more:
            self._hurry()
        return response.wait_ms / 1000

    async def listen(self) -> None:
        try:
            async for hints in self._peers.cluster.Subscribe(
                SubscribeRequest(holder=self._held.holder, is_member=True)
            ):
                self._take(hints)
        except grpc.RpcError:
            # No hint comes now, and the others are about to ask whether this scheduler is alive.
            self._membership.activity.stir()
            self._membership.beat_now()
            raise Unavailable("cannot reach the state service") from None

    def _take(self, hints: SubscribeResponse) -> None:
        if not hints.ByteSize():
            self._held.followers.wake_all()
            self.start_over()
        if hints.ring_changed or not hints.ByteSize() or self._held.holder in hints.disconnected:
            self._membership.beat_now()
        if hints.ring_changed:
            self._hurry()
        if hints.active:
            self._membership.activity.stir()
        for holder in hints.disconnected:
            self._membership.detector.suspect(holder)
        if hints.tickets:
            self._admission.offer(hints.tickets)
        for run in hints.changed:
            self._held.followers.wake(run)
        for session in hints.changed_sessions:
            self._held.followers.wake(session)
        self._held.obey(hints.stops)

    async def _fence(self, request: RaiseFenceRequest) -> None:
        await self._peers.journal.RaiseFence(request, timeout=None)

    async def _delete(self, session: SessionRef) -> None:
        try:
            self._idle_sessions.forget(session.tenant, session.session_id)
            await delete_session(self._peers, session)
        except Unavailable:
            pass  # The next sweep reports the session again.
        finally:
            self._deleting.discard((session.tenant, session.session_id))
