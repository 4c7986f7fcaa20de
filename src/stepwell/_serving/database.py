"""A service's way into Redis: Lua scripts and plain commands, sent in pipelines that many callers share."""

import asyncio
import hashlib
import itertools
import re
import time
from collections.abc import AsyncIterator, Mapping
from enum import StrEnum
from importlib import resources
from typing import Any
from urllib.parse import quote

import msgpack
import structlog
from prometheus_client import Histogram
from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from stepwell._serving.gather import Gather
from stepwell._serving.host import Host
from stepwell.errors import ConfigError, Unavailable

log = structlog.get_logger()

FORMAT_VERSION = 1

_WAIT = Histogram(
    "stepwell_redis_wait_seconds",
    "How long a batch's oldest command waited for one of the pool's connections.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)

_Command = tuple[tuple[Any, ...], asyncio.Future[Any], float]
_OUTAGES = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.TryAgainError,
)


def escape(text: str) -> str:
    """A user's text as one part of a key: no colon, no brace, and no two texts alike."""
    return quote(text, safe="")


class Database:
    """The keys of one service, all under `stepwell:<service>:{<tag>}:`.

    A script is the file `lua/<name>.lua` of the service's package, after the files of `lua/lib/` that it names in a
    line `-- Uses: a, b`. It gets the prefix as its one key, the service's key formats as `KEY`, and its named
    arguments as the table `args`. Every script is safe to repeat, since a lost reply looks like a lost request.
    """

    def __init__(self, redis: Redis | RedisCluster, service: str, keys: type[StrEnum], location: str) -> None:
        self._redis = redis
        self._service = service
        self._location = location
        self._commands: Gather[_Command] = Gather()
        self._sources = _read_scripts(service, keys)
        self._hashes = {name: hashlib.sha1(source.encode()).hexdigest() for name, source in self._sources.items()}

    @classmethod
    async def open(cls, host: Host, service: str, keys: type[StrEnum]) -> "Database":
        url = host.settings.redis_url
        location = re.sub(r"//.*@|\?.*", lambda secret: "//" if secret[0].startswith("//") else "", url)
        # Callers repeat for as long as they can afford, so a second layer of retries would only hide an outage.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 1), "socket_timeout": 10, "socket_connect_timeout": 3}
        try:
            node = Redis.from_url(url, **options)
            host.resources.push_async_callback(node.aclose)
            info = await node.info()
            _check_server(info, location)
            redis = RedisCluster.from_url(url, **options) if info.get("cluster_enabled") else node
            host.resources.push_async_callback(redis.aclose)
            database = cls(redis, service, keys, location)
            await database._check_format()
        except ValueError as error:
            raise ConfigError(f"redis_url is malformed: {error}") from None
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            raise ConfigError(
                f"cannot use Redis at {location} ({str(error).rstrip('.')}); start it, or set STEPWELL_REDIS_URL"
            ) from None
        for _ in range(host.settings.redis_pool_size):
            host.tasks.spawn(database._send_batches())
        return database

    def prefix(self, tag: int | str) -> str:
        return f"stepwell:{self._service}:{{{tag}}}:"

    def key(self, tag: int | str, key: StrEnum, *parts: str) -> str:
        """The parts must be escaped already."""
        return self.prefix(tag) + key.value % parts

    async def command(self, *words: Any) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self._commands.add((words, reply, time.monotonic()), len(words[-1]) if isinstance(words[-1], bytes) else 0)
        return await reply

    async def script(self, name: str, tag: int | str, /, **args: Any) -> Any:
        return await self._evaluate(name, [self.prefix(tag)], args)

    async def script_across(self, name: str, each: Mapping[int, Any], /, **args: Any) -> dict[int, Any]:
        """Run a script whose body is `across(...)` on many partitions, each with its own argument and reply.

        It is atomic for each partition alone. A lone Redis does them all in one call, at a tenth of the cost.
        """
        groups = [[tag] for tag in each] if isinstance(self._redis, RedisCluster) or not each else [list(each)]
        calls = (
            self._evaluate(name, [self.prefix(tag) for tag in tags], {**args, "each": [each[tag] for tag in tags]})
            for tags in groups
        )
        return dict(zip(each, itertools.chain.from_iterable(await asyncio.gather(*calls)), strict=True))

    async def _evaluate(self, name: str, prefixes: list[str], args: dict[str, Any]) -> Any:
        # Redis's msgpack has strings only, and they hold any bytes.
        tail = (len(prefixes), *prefixes, msgpack.packb(args, use_bin_type=False))
        try:
            return await self.command("EVALSHA", self._hashes[name], *tail)
        except exceptions.NoScriptError:
            return await self.command("EVAL", self._sources[name], *tail)

    async def listen(self, channel: str) -> AsyncIterator[bytes | None]:
        """A channel's messages, for ever, on one connection. None marks each point where some may have been lost."""
        while True:
            try:
                async with self._redis.pubsub() as subscription:
                    await subscription.subscribe(channel)
                    while True:
                        # A read with its own timeout is not subject to the socket's, which a quiet channel would trip.
                        if (message := await subscription.get_message(timeout=5)) is None:
                            await subscription.ping()
                        elif message["type"] in ("subscribe", "message"):
                            yield message["data"] if message["type"] == "message" else None
            except _OUTAGES:
                await asyncio.sleep(0.2)

    async def _send_batches(self) -> None:
        """One pipeline is one read and one fsync for Redis, however many commands it holds."""
        while True:
            batch = await self._commands.take()
            _WAIT.observe(time.monotonic() - batch[0][2])
            try:
                pipeline = self._redis.pipeline(transaction=False)
                for words, _, _ in batch:
                    pipeline.execute_command(*words)
                results = await pipeline.execute(raise_on_error=False)
            except Exception as error:
                results = [error] * len(batch)
            for (_, reply, _), result in zip(batch, results, strict=True):
                if reply.done():
                    continue
                if isinstance(result, _OUTAGES):
                    reply.set_exception(Unavailable(f"cannot use Redis at {self._location}: {result}"))
                elif isinstance(result, Exception):
                    reply.set_exception(result)
                else:
                    reply.set_result(result)

    async def _check_format(self) -> None:
        key = self.prefix("format") + "version"
        await self._redis.set(key, FORMAT_VERSION, nx=True)
        if (stored := int(await self._redis.get(key) or 0)) > FORMAT_VERSION:
            raise ConfigError(
                f"Redis at {self._location} holds data in format {stored}, and this Stepwell reads format "
                f"{FORMAT_VERSION}; upgrade Stepwell"
            )


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    """A hash as a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _check_server(info: dict[str, Any], location: str) -> None:
    if int(str(info["redis_version"]).partition(".")[0]) < 7:
        raise ConfigError(f"Redis at {location} is version {info['redis_version']}; Stepwell needs 7 or later")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise ConfigError(
            f"Redis at {location} has maxmemory-policy {policy}, which would delete sessions; set it to noeviction"
        )
    if not info.get("aof_enabled"):
        log.warning("Redis has no append-only file, so its restart loses runs; set appendonly yes", redis=location)


def _read_scripts(service: str, keys: type[StrEnum]) -> dict[str, str]:
    folder = resources.files(f"stepwell_{service}") / "lua"
    formats = ", ".join(f'{key.name} = "{key.value}"' for key in keys)
    prelude = f"local KEY = {{{formats}}}\n" + (resources.files(__package__) / "prelude.lua").read_text()
    scripts = {}
    for file in folder.iterdir():
        if file.is_file():
            body = file.read_text()
            uses = re.search(r"^-- Uses: (.*)", body, re.MULTILINE)
            libraries = [(folder / "lib" / f"{name}.lua").read_text() for name in uses[1].split(", ")] if uses else []
            scripts[file.name.removesuffix(".lua")] = "\n".join([prelude, *libraries, body])
    return scripts
