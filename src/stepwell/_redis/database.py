"""A service's way into Redis: Lua scripts and plain commands, sent in pipelines that many callers share."""

import asyncio
import contextlib
import hashlib
import itertools
import time
from collections.abc import AsyncIterator, Mapping
from enum import StrEnum
from typing import Any, Protocol
from urllib.parse import quote

import msgpack
import structlog
from prometheus_client import Histogram
from redis import exceptions

from stepwell._concurrency.activity import Activity
from stepwell._concurrency.batch_queue import BatchQueue
from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._redis import sharding
from stepwell._redis.connection import FAILURES, Command, RedisConnection, is_outage, open_connection
from stepwell._redis.keys import FORMAT_TAG, FormatKey
from stepwell._redis.scripts import load_scripts
from stepwell._redis.server_settings import WATCH_SECONDS, RedisSettings
from stepwell._redis.url import RedisUrl
from stepwell.errors import ConfigError, Unavailable

log = structlog.get_logger()

FORMAT_VERSION = 2

_WAIT = Histogram(
    "stepwell_redis_wait_seconds",
    "How long a batch's oldest command waited for one of the pool's connections.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)

_REPLICAS_WAIT_MS = 1000

_PendingCommand = tuple[Command, asyncio.Future[Any], float]


def escape(text: str) -> str:
    """Encode a user's text as one part of a key, with no colon and no brace. No two texts give the same part."""
    return quote(text, safe="")


class DatabaseOwner(Protocol):
    """Describes the process that a database belongs to, which runs its tasks and closes its connections."""

    settings: Settings
    tasks: Tasks
    resources: contextlib.AsyncExitStack


class Database:
    """Runs one service's commands and scripts, on keys that are all under `stepwell:<service>:{<tag>}:`.

    A script gets the prefix as its one key, and its named arguments as the table `args`; `scripts.py` says how its
    source is assembled. Every script is safe to repeat, since a lost reply looks like a lost request. One
    that an idle deployment runs too is given `quiet=True`.
    """

    def __init__(self, host: DatabaseOwner, connection: RedisConnection, service: str, *keys: type[StrEnum]) -> None:
        self.stage: bytes | None = None
        """What `FormatKey.STAGE` held at the start."""
        self.activity = Activity()
        """Is stirred by every script that is not `quiet`, since any of those may leave work for a loop."""
        self.used = asyncio.Event()
        """Is set by the same scripts, for a service that passes this on to its other replicas."""
        self._connection = connection
        self._service = service
        self._format_key = self.key(FORMAT_TAG, FormatKey.VERSION)
        self._tasks = host.tasks
        self._settings = RedisSettings(connection, host.settings.redis_replicas, self.activity)
        self._commands: BatchQueue[_PendingCommand] = BatchQueue()
        self._replicated: dict[str | None, BatchQueue[_PendingCommand]] = {}
        self._sources = load_scripts(FormatKey, *keys)
        self._hashes = {name: hashlib.sha1(source.encode()).hexdigest() for name, source in self._sources.items()}

    @classmethod
    async def open(cls, host: DatabaseOwner, service: str, *keys: type[StrEnum]) -> "Database":
        """Connect, check the server and the format of its data, and start the tasks that send commands."""
        url = RedisUrl.parse(host.settings.redis_url)
        try:
            connection = await open_connection(url, host.resources)
            database = cls(host, connection, service, *keys)
            await database._settings.check()
        except FAILURES as error:
            raise ConfigError(
                f"cannot use Redis at {url.location} ({url.describe(error)}); start it, or correct STEPWELL_REDIS_URL"
            ) from None
        host.tasks.spawn(connection.follow())
        host.tasks.repeat(database.activity.paced(database._settings.look_again), WATCH_SECONDS)
        for _ in range(host.settings.redis_pool_size):
            host.tasks.spawn(database._send_batches())
        await database._check_format()
        if not connection.is_sharded:
            shards = sharding.ShardDetector(connection, database.command, database._format_key)
            await shards.check(host.settings.redis_replicas or 0)
            if connection.is_sharded:
                database._settings.stop_following_replicas("Redis is sharded behind one endpoint")
            host.tasks.repeat(database.activity.paced(shards.look_again), sharding.WATCH_SECONDS)
        return database

    @property
    def is_ready(self) -> bool:
        """Whether the service had run before on this Redis, in the present format."""
        return self.stage == b"ready"

    @property
    def has_memory_limit(self) -> bool:
        return self._settings.has_memory_limit

    def prefix(self, tag: int | str) -> str:
        return f"stepwell:{self._service}:{{{tag}}}:"

    def key(self, tag: int | str, key: StrEnum, *parts: str) -> str:
        """Return a key's full name. The parts must be escaped already."""
        return self.prefix(tag) + key.value % parts

    async def command(self, *words: Any) -> Any:
        return await _enqueue(self._commands, words)

    async def script(self, name: str, tag: int | str, /, **args: Any) -> Any:
        """Run a script on the keys of one hash tag, and return its reply."""
        return await self._evaluate(self._commands, name, self.prefix(tag), args)

    async def replicated_script(self, name: str, tag: int | str, /, **args: Any) -> Any:
        """Run a script, and reply only once `redis_replicas` replicas have all that it wrote or read.

        Otherwise it raises Unavailable, though the script may have run.
        """
        if not self._settings.replicas:
            return await self.script(name, tag, **args)
        prefix = self.prefix(tag)
        try:
            node = self._connection.node_of(prefix)
        except FAILURES as error:
            raise self._unavailable(error) from None
        if node not in self._replicated:
            self._replicated[node] = BatchQueue()
            self._tasks.spawn(self._send_replicated(node))
        return await self._evaluate(self._replicated[node], name, prefix, args)

    async def script_across(
        self, name: str, each: Mapping[int, Any], /, *, replicated: bool = False, **args: Any
    ) -> dict[int, Any]:
        """Run a script whose body is `across(...)` on many partitions, each with its own argument and reply.

        It is atomic for each partition alone. A lone Redis does them all in one call, at a tenth of the cost.
        """
        groups = [[tag] for tag in each] if self._connection.is_sharded or not each else [list(each)]
        run = self.replicated_script if replicated else self.script
        calls = (run(name, tags[0], **args, tags=tags, each=[each[tag] for tag in tags]) for tags in groups)
        return dict(zip(each, itertools.chain.from_iterable(await asyncio.gather(*calls)), strict=True))

    async def scan(self, pattern: str) -> AsyncIterator[tuple[str, str]]:
        """Yield the tag and the rest of each key that matches after its prefix, at least once. It is for migrations."""
        try:
            async for key in self._connection.redis.scan_iter(self.prefix("*") + pattern, count=1000):
                tag, _, rest = key.decode().partition("{")[2].partition("}:")
                yield tag, rest
        except FAILURES as error:
            raise self._unavailable(error) from None

    async def listen(self, channel: str) -> AsyncIterator[bytes | None]:
        """Yield a channel's messages for ever, from one connection.

        None marks each point where some may have been lost.
        """
        while True:
            try:
                async with contextlib.aclosing(self._connection.subscribe(channel)) as messages:
                    async for message in messages:
                        yield message
            except FAILURES as error:
                if not is_outage(error):
                    raise
                await asyncio.sleep(0.2)

    async def _evaluate(self, queue: BatchQueue[_PendingCommand], name: str, prefix: str, args: dict[str, Any]) -> Any:
        quiet = args.pop("quiet", False)
        # Redis's msgpack has strings only, and they hold any bytes.
        tail = (1, prefix, msgpack.packb(args, use_bin_type=False))
        try:
            return await _enqueue(queue, ("EVALSHA", self._hashes[name], *tail))
        except exceptions.NoScriptError:
            return await _enqueue(queue, ("EVAL", self._sources[name], *tail))
        finally:
            if not quiet:
                self.activity.stir()
                self.used.set()

    async def _send_batches(self) -> None:
        """Send the queued commands as pipelines.

        One pipeline is one read and one fsync for Redis, however many commands it holds.
        """
        while True:
            batch = await self._commands.take()
            _WAIT.observe(time.monotonic() - batch[0][2])
            self._answer(batch, await self._send([words for words, _, _ in batch]))

    async def _send_replicated(self, node: str | None) -> None:
        """Send one primary's replicated scripts, each batch followed by a WAIT.

        WAIT blocks its connection, so each primary's have one of their own, which no lease renewal is behind.

        It counts only its connection's writes, and a repeated script makes none, so a write goes before it. The scripts
        are in the same pipeline, or a failover between the two would have the new primary vouch for the old.
        """
        while True:
            batch = await self._replicated[node].take()
            scripts, wanted = [words for words, _, _ in batch], self._settings.replicas
            mark = ("SET", scripts[0][3] + "replicated", "", "PX", _REPLICAS_WAIT_MS)
            *results, marked, count = await self._send([*scripts, mark, ("WAIT", wanted, _REPLICAS_WAIT_MS)], node)
            if isinstance(count, exceptions.ResponseError) and not is_outage(count):
                self._settings.stop_following_replicas(str(count))
            if errors := [one for one in (marked, count) if isinstance(one, Exception)]:
                results = [self._unavailable(errors[0]) for _ in batch]
            elif count < wanted:
                shortfall = f"{count} of the {wanted} replicas that redis_replicas asks for confirmed a write"
                results = [exceptions.TimeoutError(shortfall)] * len(batch)
            self._answer(batch, results)

    async def _send(self, commands: list[Command], node: str | None = None) -> list[Any]:
        try:
            return await self._connection.send(commands, node)
        except Exception as error:
            return [error] * len(commands)

    def _answer(self, batch: list[_PendingCommand], results: list[Any]) -> None:
        for (_, reply, _), result in zip(batch, results, strict=True):
            if reply.done():
                continue
            if isinstance(result, Exception):
                reply.set_exception(self._unavailable(result) if is_outage(result) else result)
            else:
                reply.set_result(result)

    def _unavailable(self, error: Exception) -> Unavailable:
        url = self._connection.url
        return Unavailable(f"cannot use Redis at {url.location}: {url.describe(error)}")

    async def _check_format(self) -> None:
        version, self.stage = await self.script("read_format", FORMAT_TAG, version=FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"Redis at {self._connection.url.location} holds data in format {version}, and this Stepwell reads "
                f"format {FORMAT_VERSION}; upgrade Stepwell"
            )


def _enqueue(queue: BatchQueue[_PendingCommand], words: Command) -> asyncio.Future[Any]:
    reply = asyncio.get_running_loop().create_future()
    queue.add((words, reply, time.monotonic()), len(words[-1]) if isinstance(words[-1], bytes) else 0)
    return reply


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    """Convert a hash, which a script returns as a flat list, to a dict."""
    return dict(zip(flat[::2], flat[1::2], strict=True))
