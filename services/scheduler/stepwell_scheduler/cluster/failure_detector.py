"""Tells a scheduler that has died from one that has only lost its connection to state.

State sees the same in both cases: a stream that ends from the other side. A live scheduler then connects again and
beats. One that cannot, because its link is cut or its threads cannot run, still has its port, on which the kernel
accepts connections with no help from Python. So only one that is silent and has lost its port is taken for dead.
Whatever this misses, such as a freeze or the loss of a machine, is left to the lease.
"""

import asyncio
import contextlib
import errno
import socket
import time
from collections.abc import Iterable

import structlog

from stepwell._concurrency.tasks import Tasks
from stepwell.errors import Unavailable
from stepwell.v1.cluster_pb2 import RevokeRequest
from stepwell.v1.scheduler_pb2 import RingMember
from stepwell_scheduler.peers import Peers

log = structlog.get_logger()

_RECONNECT_SECONDS = 0.5
_IN_FLIGHT_SECONDS = 0.1
"""A scheduler's last heartbeat can reach Redis after the news of its death."""
_CONNECT_SECONDS = 1.1
"""A lost SYN is sent again after a second."""
_RETRY_SECONDS = 5.0


class FailureDetector:
    """Has state revoke the leases of another scheduler that has hung up, and whose address has stopped answering."""

    def __init__(self, peers: Peers, tasks: Tasks) -> None:
        self._peers = peers
        self._tasks = tasks
        self._addresses: dict[str, str] = {}
        self._reached: set[str] = set()
        """The addresses that have answered. Behind a firewall, the silence of any other proves nothing."""
        self._next_tries: dict[str, float] = {}

    def follow(self, others: Iterable[RingMember]) -> None:
        self._addresses = {member.name: member.address for member in others}
        present = set(self._addresses.values())
        self._reached &= present
        self._next_tries = {address: self._next_tries.get(address, 0) for address in present - self._reached}
        for address, due in self._next_tries.items():
            if due <= (now := time.monotonic()):
                self._next_tries[address] = now + _RETRY_SECONDS
                self._tasks.spawn(self._reach(address))

    def suspect(self, holder: str) -> None:
        name = holder.rpartition("/")[0]
        if (address := self._addresses.get(name, "")) in self._reached:
            self._tasks.spawn(self._investigate(name, holder, address))

    async def _reach(self, address: str) -> None:
        if await asyncio.to_thread(_answers, address):
            self._reached.add(address)

    async def _investigate(self, name: str, holder: str, address: str) -> None:
        await asyncio.sleep(_RECONNECT_SECONDS)
        if await asyncio.to_thread(_answers, address) is not False:
            log.info("a scheduler that hung up on state still has its port", holder=holder)
            return
        silent_ms = round(1000 * (_RECONNECT_SECONDS - _IN_FLIGHT_SECONDS))
        with contextlib.suppress(Unavailable):
            # Repeated through an outage of state, this would judge by a silence that the outage caused.
            await self._peers.cluster.Revoke(RevokeRequest(name=name, holder=holder, silent_ms=silent_ms), timeout=1)


def _answers(address: str) -> bool | None:
    """Say whether an address accepts connections, or None if the fault is on this side, as with a lack of sockets.

    It blocks, since on a busy event loop a timeout could come before an answer that has long been there.
    """
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        return False if isinstance(error, ConnectionError | TimeoutError) or error.errno == errno.EHOSTUNREACH else None
    return True
