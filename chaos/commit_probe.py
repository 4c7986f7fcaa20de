"""Lets the agent's model and tools see, past Stepwell, whether the checkpoint that they go on from is stored."""

import os
import random

import msgpack
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from chaos.ledger import REDIS_VARIABLE
from stepwell._dev.ports import HOST
from stepwell._redis.database import escape
from stepwell._wire.ids import partition_of
from stepwell_state.keys import Key

# The look blocks its caller, since any wait would give the commit time to land.
_SERVERS = [
    Redis(HOST, int(port), socket_timeout=0.1, retry=Retry(NoBackoff(), 0))
    for port in os.environ[REDIS_VARIABLE].split(",")
]


def is_stored(tenant: str, session: str, checkpoints: dict[str, str]) -> bool | None:
    """Say whether Redis has these checkpoints, by namespace. It is None if Redis is away, or no run is held.

    It asks the primary or the replica, since a commit has landed only once both have it.
    """
    prefix, name = f"stepwell:state:{{{partition_of(tenant, session)}}}:", (escape(tenant), escape(session))
    paths = [f"{namespace}\0{id}" for namespace, id in checkpoints.items()]
    try:
        with random.choice(_SERVERS).pipeline() as both:
            both.get(prefix + Key.SESSION % name).zmscore(prefix + Key.CHECKPOINT_ORDER % name, paths)
            record, scores = both.execute()
    except RedisError:
        return None
    if not record or b"held" not in msgpack.unpackb(record, raw=True, strict_map_key=False):
        return None
    return None not in scores
