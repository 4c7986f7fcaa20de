"""The Redis that `stepwell dev` starts, or is given."""

import asyncio
import contextlib
import functools
import shutil
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stepwell._dev.child import Program
from stepwell._dev.data_dir import lack_of_room
from stepwell._dev.ports import HOST
from stepwell._redis.connection import FAILURES, open_connection
from stepwell._redis.url import RedisUrl
from stepwell.errors import ConfigError


def redis_program(folder: Path, port: int) -> Program:
    """Redis exits when it cannot append a write, which it has then not acknowledged."""
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    if not server:
        raise ConfigError(
            "found no redis-server or valkey-server on PATH; install one "
            "(`apt install redis-server`, `brew install redis`), or pass --redis-url"
        )
    options = {
        "bind": HOST,
        "port": port,
        "dir": folder,
        "logfile": "redis.log",
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "maxmemory-policy": "noeviction",
    }

    def answers() -> bool:
        try:
            with redis.Redis(HOST, port, retry=Retry(NoBackoff(), 0), socket_timeout=3) as client:
                client.ping()
        except redis.RedisError:
            return False
        return True

    command = [server, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
    advice, restart_blocker = f"see {folder / 'redis.log'}", functools.partial(lack_of_room, folder)
    return Program("redis", "redis", command, f"{HOST}:{port}", answers, advice=advice, restart_blocker=restart_blocker)


def check_redis(text: str) -> None:
    url = RedisUrl.parse(text)

    async def reach() -> None:
        async with contextlib.AsyncExitStack() as resources:
            await open_connection(url, resources)

    try:
        asyncio.run(reach())
    except FAILURES as error:
        raise ConfigError(
            f"cannot use the Redis of --redis-url ({url.describe(error)}); "
            "start it, correct the URL, or leave --redis-url out to have one started"
        ) from None
