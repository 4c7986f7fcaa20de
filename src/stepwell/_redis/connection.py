"""Finds the primary that holds a key, and follows it: for a lone Redis, under Sentinel, and in a Cluster."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any

import structlog
from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff
from redis.maint_notifications import MaintNotificationsConfig

from stepwell._redis.url import RedisUrl
from stepwell.errors import ConfigError

log = structlog.get_logger()

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_OUTAGES = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.TryAgainError,
    exceptions.AskError,
)
# redis-py has no classes for these: too few replicas, a full disk, a long script, and a demotion during a WAIT.
_OUTAGE_CODES = ("NOREPLICAS ", "MISCONF ", "BUSY ", "UNBLOCKED ")
_DEFAULTS: dict[str, Any] = {
    # Callers repeat for as long as they can afford, so a second layer of retries would only hide an outage.
    "retry": Retry(NoBackoff(), 1),
    "socket_timeout": 10,
    "socket_connect_timeout": 3,
    # Each would send a command that the ACL then has to allow.
    "driver_info": None,
    "maint_notifications_config": MaintNotificationsConfig(enabled=False),
}
_SENTINEL_DEFAULTS = _DEFAULTS | {"retry": Retry(NoBackoff(), 0), "socket_timeout": 2, "socket_connect_timeout": 2}
_SENTINEL_POLL_SECONDS = 0.5
_QUIET_SECONDS = 5

Command = tuple[Any, ...]


def is_outage(error: object) -> bool:
    return isinstance(error, _OUTAGES) or (
        isinstance(error, exceptions.ResponseError) and str(error).startswith(_OUTAGE_CODES)
    )


class RedisConnection:
    """Connects to a lone Redis, or to a name that its operator points at the primary.

    Subclasses add the other topologies.
    """

    is_sharded = False

    def __init__(self, redis: Any, url: RedisUrl) -> None:
        self.redis = redis
        self.url = url
        self._round_trips: set[asyncio.Timeout] = set()

    def node_of(self, key: str) -> str | None:
        """Return the name of the key's primary, where there are several."""
        return None

    async def infos(self) -> list[dict[str, Any]]:
        """Return each primary's INFO."""
        return [await self.redis.info()]

    async def send(self, commands: Sequence[Command], node: str | None = None) -> list[Any]:
        """Send commands as one pipeline, and return each one's reply or error.

        Commands for one node go in order, on one connection.
        """
        pipeline = self.redis.pipeline(transaction=False)
        for words in commands:
            pipeline.execute_command(*words)
        async with self._round_trip():
            results: list[Any] = await pipeline.execute(raise_on_error=False)
        if any(isinstance(result, exceptions.ReadOnlyError) for result in results):
            # The server has been demoted, and a new connection looks the name up again.
            await self.redis.connection_pool.disconnect(inuse_connections=False)
        return results

    async def subscribe(self, channel: str) -> AsyncGenerator[bytes | None]:
        """Yield a channel's messages, with None at each subscription. It ends if the server falls silent."""
        async with self.redis.pubsub() as subscription:
            async with self._round_trip():
                await subscription.subscribe(channel)
            while True:
                async with self._round_trip():
                    # A read with its own timeout is not subject to the socket's, which a quiet channel would trip.
                    if (message := await subscription.get_message(timeout=_QUIET_SECONDS)) is None:
                        await subscription.ping()
                        if (message := await subscription.get_message(timeout=_QUIET_SECONDS)) is None:
                            return
                if message["type"] in ("subscribe", "message"):
                    yield message["data"] if message["type"] == "message" else None

    async def follow(self) -> None:
        """Watch for a new primary, where no reply would tell of one."""

    @contextlib.asynccontextmanager
    async def _round_trip(self) -> AsyncIterator[None]:
        """Wrap a wait for the server, which raises TimeoutError if `follow` finds that the server has been replaced."""
        async with asyncio.timeout(None) as scope:
            self._round_trips.add(scope)
            try:
                yield
            finally:
                self._round_trips.discard(scope)


class _SentinelConnection(RedisConnection):
    """Connects to the primary that a group of sentinels names."""

    async def follow(self) -> None:
        """Poll the sentinels, and abort the round trips to a primary that they have replaced.

        A replaced primary may hang, or go on taking writes that will be thrown away. Only the sentinels know.
        """
        pool = self.redis.connection_pool
        known = pool.master_address
        while True:
            await asyncio.sleep(_SENTINEL_POLL_SECONDS)
            with contextlib.suppress(*FAILURES):
                # This also closes the idle connections to any other address.
                if (primary := await pool.get_master_address()) != known:
                    log.warning("Redis has a new primary", primary="{}:{}".format(*primary))
                    known = primary
                    while self._round_trips:
                        self._round_trips.pop().reschedule(0)


class _Sentinels(Sentinel):
    """Extends redis-py's Sentinel client with an error that says why no primary was found."""

    async def discover_master(self, service_name: str) -> Any:
        try:
            return await super().discover_master(service_name)
        except MasterNotFoundError:
            # Its own text buries each sentinel's error in a description of that sentinel's connection pool.
            answers = await asyncio.gather(*(one.sentinel_masters() for one in self.sentinels), return_exceptions=True)
            causes = {str(answer).rstrip(".") for answer in answers if isinstance(answer, Exception)}
            raise MasterNotFoundError(
                "; ".join([f"no sentinel names a live primary {service_name!r}", *sorted(causes)])
            ) from None


class _ClusterConnection(RedisConnection):
    """Connects to the primaries of a Redis Cluster."""

    is_sharded = True

    def node_of(self, key: str) -> str | None:
        return str(self.redis.get_node_from_key(key).name)

    async def infos(self) -> list[dict[str, Any]]:
        return [await self.redis.info(target_nodes=node) for node in self.redis.get_primaries()]

    async def send(self, commands: Sequence[Command], node: str | None = None) -> list[Any]:
        target = node and self.redis.get_node(node_name=node)
        if node and not target:
            raise exceptions.ClusterError(f"{node} has left the cluster")
        pipeline = self.redis.pipeline(transaction=False)
        for words in commands:
            pipeline.execute_command(*words, **({"target_nodes": target} if target else {}))
        # A script's one declared key never exists, so a slot that is being moved answers ASK. To follow that would run
        # the script on half of its keys. It waits instead, as through an outage, until the slot has MOVED.
        results: list[Any] = await pipeline.execute(raise_on_error=False, allow_redirections=False)
        if any(isinstance(result, exceptions.MovedError) for result in results):
            await self.redis.nodes_manager.initialize()
        return results


async def open_connection(url: RedisUrl, resources: contextlib.AsyncExitStack) -> RedisConnection:
    """Connect in the way that the URL and the server call for. Raises one of FAILURES unless a server answers."""
    options = _DEFAULTS | url.options
    if url.primary_name:
        sentinels = _Sentinels(url.addresses, sentinel_kwargs=_SENTINEL_DEFAULTS | url.sentinel_options)
        resources.push_async_callback(sentinels.aclose)
        primary = sentinels.master_for(url.primary_name, **options)
        resources.push_async_callback(primary.aclose)
        await primary.ping()
        return _SentinelConnection(primary, url)
    server, info = await _first_to_answer(url, options, resources)
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        raise ConfigError(f"{url.location} is a sentinel; write redis+sentinel://one,two,three/mymaster")
    if not info.get("cluster_enabled"):
        if len(url.addresses) > 1:
            raise ConfigError(f"{url.location} is not a cluster; name its primary alone, or use redis+sentinel://")
        return RedisConnection(server, url)
    await server.aclose()
    # The seeds are kept, since a name can outlive every address that the cluster had.
    seeds = [ClusterNode(*address) for address in url.addresses]
    cluster = RedisCluster(startup_nodes=seeds, dynamic_startup_nodes=False, **options)
    resources.push_async_callback(cluster.aclose)
    return _ClusterConnection(await cluster.initialize(), url)


async def _first_to_answer(
    url: RedisUrl, options: dict[str, Any], resources: contextlib.AsyncExitStack
) -> tuple[Redis, dict[str, Any]]:
    servers = [Redis(host=host, port=port, **options) for host, port in url.addresses] or [Redis(**options)]
    for server in servers:
        resources.push_async_callback(server.aclose)
    for server in servers[:-1]:
        with contextlib.suppress(*FAILURES):
            return server, await server.info()
    return servers[-1], await servers[-1].info()
