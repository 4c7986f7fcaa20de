"""The Redis that `stepwell dev` starts, or is given."""

import shutil
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stepwell._dev.child import Program
from stepwell._dev.ports import HOST
from stepwell.errors import ConfigError


def redis_program(folder: Path, port: int) -> Program:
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
            _ping(f"redis://{HOST}:{port}")
        except redis.RedisError:
            return False
        return True

    command = [server, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
    return Program("redis", "redis", command, f"{HOST}:{port}", answers, advice=f"see {folder / 'redis.log'}")


def check_redis(url: str) -> None:
    # The messages leave the URL out, since it can hold a password.
    try:
        _ping(url)
    except (ValueError, TypeError):
        raise ConfigError("--redis-url is malformed; write one such as redis://127.0.0.1:6379") from None
    except redis.RedisError as error:
        raise ConfigError(
            f"cannot use the Redis of --redis-url ({str(error).rstrip('.')}); "
            "start it, correct the URL, or leave --redis-url out to have one started"
        ) from None


def _ping(url: str) -> None:
    with redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=3, socket_connect_timeout=3) as client:
        client.ping()
