"""The data of a real deployment, for later releases to open. Run this module to write that of today's format.

A fixture holds each key by its type, since a server refuses the dump of a newer one, and with no expiry. From format 2
it also has the statements that make its SQLite database again.
"""

import contextlib
import gzip
import json
import sqlite3
import tempfile
from pathlib import Path

import redis

from stepwell._redis.database import FORMAT_VERSION
from tests.redis import scenario
from tests.support.redis import redis_server
from tests.support.sql import sqlite_in
from tests.support.waiting import until

FOLDER = Path(__file__).with_name("fixtures")
CURRENT = FOLDER / f"format-{FORMAT_VERSION}.json.gz"
# A key that is about to expire is a lease or a mark, and would hold for ever without its expiry.
_PASSING_SECONDS = 60


def load(path, client, folder=None):
    """Fills an empty Redis, and the SQLite of a folder. Gives the `runs` by name and the `view` that a client had."""
    fixture = json.loads(gzip.decompress(path.read_bytes()))
    for command in fixture["commands"]:
        client.execute_command(*(word.encode("latin-1") for word in command))
    if "statements" in fixture:
        with _sqlite_of(folder) as database:
            database.executescript("\n".join(fixture["statements"]))
    return fixture


def _sqlite_of(folder):
    return contextlib.closing(sqlite3.connect(sqlite_in(folder).removeprefix("sqlite:///")))


def _commands(client):
    for key in sorted(client.keys()):
        if 0 <= client.ttl(key) < _PASSING_SECONDS:
            continue
        match kind := client.type(key):
            case b"string":
                yield b"SET", key, client.get(key)
            case b"list":
                yield b"RPUSH", key, *client.lrange(key, 0, -1)
            case b"set":
                yield b"SADD", key, *sorted(client.smembers(key))
            case b"hash":
                yield b"HSET", key, *_flat(client.hgetall(key).items())
            case b"zset":
                pairs = client.zrange(key, 0, -1, withscores=True)
                yield b"ZADD", key, *_flat((repr(score).encode(), member) for member, score in pairs)
            case b"stream":
                yield from ((b"XADD", key, id, *_flat(fields.items())) for id, fields in client.xrange(key))
            case _:
                raise TypeError(f"{key} is a {kind}")


def _flat(pairs):
    return [word for pair in pairs for word in pair]


def main():
    with tempfile.TemporaryDirectory() as folder, redis_server(folder) as url, redis.Redis.from_url(url) as client:
        with scenario.deploy(Path(folder), url, STEPWELL_RETENTION__HOT="100ms") as stepwell:
            runs = scenario.begin(stepwell.client)
            drafted = stepwell.client.submit("draft", {"given": None})
            assert scenario.ending(drafted) == "PAUSED INTERRUPT"
            runs["draft"] = drafted.id
            paid = stepwell.client.submit("shop", scenario.say("pay archived"), session="archived", user="ann")
            assert scenario.ending(paid) == "did pay archived"
            until(lambda: scenario.archived(client, "state") == 4 and scenario.archived(client, "toolgateway") == 1)
            scenario.wait_for_usage(stepwell.client)
            fixture = {"runs": runs, "view": scenario.view(stepwell.client)}
        with _sqlite_of(folder) as database:
            fixture["statements"] = list(database.iterdump())
        fixture["commands"] = [[word.decode("latin-1") for word in command] for command in _commands(client)]
    FOLDER.mkdir(exist_ok=True)
    CURRENT.write_bytes(gzip.compress(json.dumps(fixture, indent=1).encode(), mtime=0))
    print(f"wrote {len(fixture['commands'])} commands to {CURRENT} ({CURRENT.stat().st_size:,} bytes)")


if __name__ == "__main__":
    main()
