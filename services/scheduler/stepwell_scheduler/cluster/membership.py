"""Keeps this scheduler in the ring, and its leases alive."""

import asyncio
import contextlib
import threading
import time
from typing import Any

import grpc
import structlog
from prometheus_client import Counter, Gauge

from stepwell._auth.dialer import Dialer
from stepwell._concurrency.activity import Activity
from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell.errors import Unavailable
from stepwell.v1.cluster_pb2 import HeartbeatRequest, HeartbeatResponse
from stepwell.v1.cluster_pb2_grpc import ClusterServiceStub
from stepwell.v1.scheduler_pb2 import RingMember
from stepwell_scheduler.cluster.failure_detector import FailureDetector
from stepwell_scheduler.cluster.ring import Ring
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.held_runs import HeldRuns

log = structlog.get_logger()

_PARTITIONS = Gauge("stepwell_ring_partitions", "Partitions that this scheduler owns.")
_CHANGES = Counter("stepwell_ring_changes", "Times that this scheduler has seen the ring divided anew.")
_RETRY_SECONDS = 0.1


class Membership:
    """Sends this scheduler's heartbeats, which renew its leases and bring back the ring.

    They have a thread and a channel of their own, so that neither a busy loop nor a long batch delays them.
    """

    def __init__(self, me: RingMember, settings: Settings, peers: Peers, held: HeldRuns, tasks: Tasks) -> None:
        self.me = me
        self.detector = FailureDetector(peers, tasks)
        self.activity = Activity()
        """Is stirred whenever state tells of activity anywhere in the deployment."""
        self.ring = Ring()
        self.interval = min(1.0, settings.scheduler.lease / 6)
        self.ring_changed = asyncio.Event()
        """Set whenever the partitions are divided anew."""
        self.is_restarting = False
        """It stops because of a fault, so its runs should wait for its replacement."""
        self._is_withdrawn = False
        self._started = time.monotonic()
        self._settings = settings
        self._peers = peers
        self._held = held
        self._loop = asyncio.get_running_loop()
        self._wake = threading.Event()
        self._leaving = False
        self._heard = asyncio.Event()
        self._heard_at = self._steady_since = 0.0
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    @property
    def is_steady(self) -> bool:
        """Whether state has answered for long enough that every live scheduler has renewed its leases."""
        now = time.monotonic()
        return now - self._heard_at < 3 * self.interval and now - self._steady_since > 3 * self.interval

    def start(self) -> None:
        self._thread.start()

    def beat_now(self) -> None:
        self._wake.set()

    async def refresh(self) -> Ring:
        """Give the ring, as of a heartbeat that has yet to be answered. One that has left gives the last it knew."""
        asked = time.monotonic()
        try:
            async with asyncio.timeout(10):
                while self._heard_at < asked and not self._leaving:
                    self._heard.clear()
                    self.beat_now()
                    await self._heard.wait()
        except TimeoutError:
            raise Unavailable(f"cannot reach the state service at {self._settings.state_address}") from None
        return self.ring

    async def withdraw(self) -> None:
        """Offer the other schedulers no agent from now on, since this one's port is about to close."""
        self._is_withdrawn = self.me.draining = True
        with contextlib.suppress(Unavailable):
            await self.refresh()

    async def stop(self) -> None:
        self._leaving = True
        self._heard.set()
        self.beat_now()
        await asyncio.to_thread(self._thread.join)

    async def leave(self) -> None:
        await self.stop()
        with contextlib.suppress(Unavailable):
            await self._peers.cluster.Heartbeat(self._announcement(), timeout=1)

    def _announcement(self, **lease: Any) -> HeartbeatRequest:
        request = HeartbeatRequest(
            member=self.me,
            deploy_id=self._settings.scheduler.deploy_id,
            restart_wait_ms=int(self._settings.scheduler.restart_wait * 1000),
            restarting=self.is_restarting,
            holder=self._held.holder,
            uptime_ms=int(1000 * (time.monotonic() - self._started)),
            **lease,
        )
        if self._is_withdrawn:
            request.member.ClearField("agents")
        return request

    def _beat(self) -> None:
        lease, failed = self._settings.scheduler.lease, False
        with Dialer.of(self._settings).blocking_channel(self._settings.state_address) as channel:
            stub = ClusterServiceStub(channel)
            while not self._leaving:
                self._wake.clear()
                request = self._announcement(lease_ms=int(lease * 1000), leases=self._held.leases())
                request.member.runs, sent = len(request.leases), time.monotonic()
                try:
                    self._loop.call_soon_threadsafe(
                        self._take_response, stub.Heartbeat(request, timeout=lease / 2), sent, failed
                    )
                    failed = False
                except grpc.RpcError:
                    failed = True
                # With no lease to renew, a beat only keeps its place in the ring.
                self._wake.wait(_RETRY_SECONDS if failed else self.interval * (1 if request.leases else 2))

    def _take_response(self, response: HeartbeatResponse, sent: float, after_failure: bool) -> None:
        if after_failure or sent - self._heard_at > 3 * self.interval:
            self._steady_since = time.monotonic()
        self._heard_at = sent
        self._heard.set()
        before, self.ring = self.ring, Ring(response.members, response.versions)
        self.detector.follow(member for member in self.ring.members if member.name != self.me.name)
        self._held.abandon(response.lost)
        self._held.obey(response.stops)
        if not self.ring.divides_like(before):
            log.debug("the ring changed", members=[member.name for member in self.ring.members])
            _PARTITIONS.set(len(self.ring.partitions(self.me.name)))
            _CHANGES.inc()
            self.ring_changed.set()
