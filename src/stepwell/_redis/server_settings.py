"""Checks how Redis is set up: at a service's start, and from then on, since that can change while it runs."""

import contextlib
from typing import Any

import structlog
from prometheus_client import Gauge

from stepwell._concurrency.activity import Activity
from stepwell._redis.connection import FAILURES, RedisConnection
from stepwell.errors import ConfigError

log = structlog.get_logger()

_EVICTING = Gauge("stepwell_redis_evicting", "1 while Redis's maxmemory-policy lets it delete keys.")
_NO_EVICTION = "noeviction"
WATCH_SECONDS, _IDLE_SECONDS = 2.0, 6.0
_MAX_LAG_SECONDS = 3


class RedisSettings:
    """Watches Redis's eviction policy, its memory limit and its replicas."""

    def __init__(self, connection: RedisConnection, replicas: int | None, activity: Activity) -> None:
        self.replicas = replicas or 0
        """How many replicas must confirm a write that matters. Unless it is configured, it is 1 while each primary has
        a live one.
        """
        self.follows_replicas = replicas is None
        self.has_memory_limit = False
        self._activity = activity
        self._connection = connection
        self._evicting = False

    async def check(self) -> None:
        """Raises ConfigError for a Redis that Stepwell cannot use."""
        location = self._connection.url.location
        for info in (infos := await self._connection.infos()):
            if int(str(info["redis_version"]).partition(".")[0]) < 7:
                raise ConfigError(f"Redis at {location} is version {info['redis_version']}; Stepwell needs 7 or later")
            if (policy := _policy(info)) != _NO_EVICTION:
                raise ConfigError(
                    f"Redis at {location} has maxmemory-policy {policy}, which would delete sessions; "
                    f"set it to {_NO_EVICTION}"
                )
            if not info.get("aof_enabled"):
                log.warning(
                    "Redis has no append-only file, so its restart loses runs; set appendonly yes", redis=location
                )
            if info.get("connected_slaves", 0) < self.replicas:
                log.warning(
                    "Redis has fewer replicas than redis_replicas, so runs wait until it has them", redis=location
                )
        self._take(infos)

    async def look_again(self) -> float:
        """Give the seconds that the next look can wait while nothing is written."""
        with contextlib.suppress(*FAILURES):
            self._take(await self._connection.infos())
        return _IDLE_SECONDS

    def stop_following_replicas(self, cause: str) -> None:
        if self.follows_replicas and self.replicas:
            log.warning("writes cannot wait for Redis's replicas, so a failover can lose the last ones", cause=cause)
        if self.follows_replicas:
            self.replicas, self.follows_replicas = 0, False

    def _take(self, infos: list[dict[str, Any]]) -> None:
        had_limit, self.has_memory_limit = self.has_memory_limit, any(info.get("maxmemory") for info in infos)
        if self.has_memory_limit and not had_limit:
            # Sessions may have to move out at once.
            self._activity.stir()
        if self.follows_replicas:
            self.replicas = int(all(map(_has_live_replica, infos)))
        if (policies := set(map(_policy, infos)) - {_NO_EVICTION}) and not self._evicting:
            message = f"Redis now evicts keys, so new runs are refused; set maxmemory-policy to {_NO_EVICTION}"
            log.error(message, redis=self._connection.url.location, policy=min(policies))
        self._evicting = bool(policies)
        _EVICTING.set(self._evicting)


def _policy(info: dict[str, Any]) -> str:
    return str(info.get("maxmemory_policy", _NO_EVICTION))


def _has_live_replica(info: dict[str, Any]) -> bool:
    replicas = (info.get(f"slave{number}", {}) for number in range(info.get("connected_slaves", 0)))
    return any(one.get("state") == "online" and one.get("lag", 0) <= _MAX_LAG_SECONDS for one in replicas)
