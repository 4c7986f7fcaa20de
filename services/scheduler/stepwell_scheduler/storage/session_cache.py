"""What a scheduler remembers of its sessions between runs."""

from collections import OrderedDict

from prometheus_client import Counter, Gauge

from stepwell.v1.checkpoint_pb2 import Lease, StoredCheckpoint
from stepwell_scheduler.storage.values import ValueTree

_LOOKUPS = Counter("stepwell_session_cache_lookups", "Claims of a session that has checkpoints.", ["outcome"])
_HITS, _MISSES = _LOOKUPS.labels("hit"), _LOOKUPS.labels("miss")
_BYTES = Gauge("stepwell_session_cache_bytes", "The estimated size of the sessions that are kept warm.")
_RECORD_OVERHEAD_BYTES = 5000
"""Each protobuf message has an arena of its own, several times the size of its fields."""


class SessionCache:
    """The part of one session that has been read or written here."""

    def __init__(self, *, whole: bool = False) -> None:
        self.whole = whole
        """The session began here, so whatever is not here does not exist."""
        self.values = ValueTree()
        self.records: dict[tuple[str, str], StoredCheckpoint] = {}
        self.latest: dict[str, str] = {}
        """The id of each namespace's last checkpoint, where known."""
        self.traced: dict[bytes, bytes] = {}
        """The trace blobs that the observer has been sent, each with the ref of its stored form."""
        self.traced_as = 0, 0
        """Their shelf, and how they were captured."""

    @property
    def size(self) -> int:
        return self.values.size + _RECORD_OVERHEAD_BYTES * (len(self.records) + 1) + 100 * len(self.traced)


class IdleSessions:
    """Idle sessions, up to a total size. A run takes its session out, so two runs never share one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._sessions: OrderedDict[tuple[str, str], tuple[int, int, SessionCache]] = OrderedDict()

    def take(self, lease: Lease, previous_epoch: int) -> SessionCache:
        epoch, memory = self._remove((lease.tenant, lease.session_id))
        if not previous_epoch:
            return SessionCache(whole=True)
        # Any other writer since, on any scheduler, would have raised the epoch.
        warm = memory if epoch == previous_epoch else None
        (_HITS if warm else _MISSES).inc()
        return warm or SessionCache()

    def keep(self, lease: Lease, memory: SessionCache) -> None:
        self.forget(lease.tenant, lease.session_id)
        if (size := memory.size) <= self._capacity:
            self._sessions[lease.tenant, lease.session_id] = lease.epoch, size, memory
            self._size += size
        while self._size > self._capacity:
            self._remove(next(iter(self._sessions)))
        _BYTES.set(self._size)

    def forget(self, tenant: str, session_id: str) -> None:
        self._remove((tenant, session_id))

    def _remove(self, key: tuple[str, str]) -> tuple[int, SessionCache | None]:
        epoch, size, memory = self._sessions.pop(key, (0, 0, None))
        self._size -= size
        _BYTES.set(self._size)
        return epoch, memory
