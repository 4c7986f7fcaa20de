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
from stepwell_scheduler.engine.tenant_saver import delete_session
from stepwell_scheduler.runs.held_runs import Executions


class WorkWatcher:
    def __init__(self, membership: Membership, admission: Admission, executions: Executions, tasks: Tasks) -> None:
        self._membership = membership
        self._admission = admission
        self._executions = executions
        self._peers = executions.peers
        self._tasks = tasks
        self._cursors: dict[int, int] = {}
        self._urged = asyncio.Event()
        self._deleting: set[tuple[str, str]] = set()
        membership.on_ring_change = self.start_over

    def start_over(self) -> None:
        """Read every queue from its head, since tickets that were not this scheduler's may be now."""
        ring, me = self._membership.ring, self._membership.me
        self._cursors = {partition: 0 for agent in (None, *me.agents) for partition in ring.partitions(me.name, agent)}
        self._urged.set()

    async def sweep(self) -> None:
        await wait_for(self._urged, self._membership.interval)
        self._urged.clear()
        if not (cursors := self._cursors):
            return
        request = SweepRequest(cursors=cursors, spare_leases=not self._membership.is_steady)
        response = await self._peers.cluster.Sweep(request)
        cursors.update(response.cursors)
        for lease in response.revoked:
            self._tasks.spawn(self._fence(RaiseFenceRequest(lease=lease)))
        self._admission.offer(response.tickets)
        for session in response.condemned:
            if (key := (session.tenant, session.session_id)) not in self._deleting:
                self._deleting.add(key)
                self._tasks.spawn(self._delete(session))
        if response.more:
            self._urged.set()

    async def listen(self) -> None:
        try:
            async for hints in self._peers.cluster.Subscribe(SubscribeRequest(holder=self._admission.holder)):
                self._take(hints)
        except grpc.RpcError:
            raise Unavailable("cannot reach the state service") from None

    def _take(self, hints: SubscribeResponse) -> None:
        if not hints.ByteSize():
            self._executions.followers.wake_all()
            self.start_over()
        if hints.ring_changed or not hints.ByteSize():
            self._membership.beat_now()
        if hints.tickets:
            self._admission.offer(hints.tickets)
        for run in hints.changed:
            self._executions.followers.wake(run)
        self._executions.obey(hints.stops)

    async def _fence(self, request: RaiseFenceRequest) -> None:
        await self._executions.patient_peers.journal.RaiseFence(request)

    async def _delete(self, session: SessionRef) -> None:
        try:
            self._executions.cache.forget(session.tenant, session.session_id)
            await delete_session(self._peers, session)
        except Unavailable:
            pass  # The next sweep reports the session again.
        finally:
            self._deleting.discard((session.tenant, session.session_id))
