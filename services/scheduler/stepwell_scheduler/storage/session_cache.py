"""What a scheduler remembers of its sessions between runs."""

from typing import NamedTuple

from cachetools import LRUCache
from prometheus_client import Counter, Gauge

from stepwell.v1.checkpoint_pb2 import Lease, StoredCheckpoint
from stepwell_scheduler.storage.values import ValueTree

_LOOKUPS = Counter("stepwell_session_cache_lookups", "Claims of a session that has checkpoints.", ["outcome"])
_HITS, _MISSES = _LOOKUPS.labels("hit"), _LOOKUPS.labels("miss")
_BYTES = Gauge("stepwell_session_cache_bytes", "The estimated size of the sessions that are kept warm.")
_RECORD_OVERHEAD_BYTES = 5000
"""Each protobuf message has an arena of its own, several times the size of its fields."""


class SessionCache:
    """Holds the part of one session that has been read or written on this scheduler."""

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
        """Their content bucket, and how they were captured."""

    @property
    def size(self) -> int:
        return self.values.size + _RECORD_OVERHEAD_BYTES * (len(self.records) + 1) + 100 * len(self.traced)


class _Entry(NamedTuple):
    """An idle session's cache, with the epoch of the run that left it and its size at that time."""

    epoch: int
    size: int
    cache: SessionCache


class IdleSessions:
    """Keeps idle sessions' caches, up to a total size. A run takes its session out, so two runs never share one."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[tuple[str, str], _Entry] = LRUCache(capacity, getsizeof=lambda entry: entry.size)
        _BYTES.set_function(lambda: self._entries.currsize)

    def take(self, lease: Lease, previous_epoch: int) -> SessionCache:
        entry = self._entries.pop((lease.tenant, lease.session_id), None)
        if not previous_epoch:
            return SessionCache(whole=True)
        # Any other writer since, on any scheduler, would have raised the epoch.
        warm = entry.cache if entry and entry.epoch == previous_epoch else None
        (_HITS if warm else _MISSES).inc()
        return warm or SessionCache()

    def keep(self, lease: Lease, cache: SessionCache) -> None:
        self.forget(lease.tenant, lease.session_id)
        if (size := cache.size) <= self._entries.maxsize:
            self._entries[lease.tenant, lease.session_id] = _Entry(lease.epoch, size, cache)

    def forget(self, tenant: str, session_id: str) -> None:
        self._entries.pop((tenant, session_id), None)
