"""The gateway's keys. The journal's are tagged with their session's partition, and a limiter's with its tool.

Each partition also has the keys of `stepwell._archive.keys`.
"""

from enum import StrEnum

from stepwell._redis.database import escape

LISTINGS_TAG = "listings"


class Key(StrEnum):
    """Gives the format of each key, after its prefix."""

    FENCE = "fence:%s:%s"
    """By tenant and session: the highest epoch seen. It expires only once the session's journal is forgotten."""

    RUNS = "runs:%s:%s"
    """By tenant and session: a list of the runs that have calls, oldest first."""

    CALLS = "calls:%s:%s"
    """By tenant and run: a hash of the run's calls. `lua/lib/calls.lua` describes its fields."""

    NODES = "nodes:%s:%s"
    """By tenant and session: a hash from a ref to its node, for the results that are stored as trees."""

    CACHED_BY = "cached-by:%s:%s"
    """By tenant and session: the keys of the results that it has left in the cache, scored by when they expire."""

    DIRECT_CALLS = "direct-calls:%s:%s"
    """By tenant and a digest of a user: the digests that name its calls from outside a run, scored by when they
    expire. `direct_calls.py` makes a session's id of each."""

    PENDING = "pending:%s:%s"
    """By tenant and run: the set of the running, unknown or held writes, and of the calls that await approval."""

    OUTBOX = "outbox"
    """A hash from each message that the partition has yet to deliver to the time when it was last posted."""

    APPROVALS = "approvals:%s"
    """By tenant: a sorted set, in lexical order, of `time:run:call` for each call that awaits approval."""

    EXPIRIES = "expiries"
    """A sorted set of `tenant:run:call`, by when its approval expires."""

    CACHED = "cached:%s"
    """By a digest of tenant, user, tool and arguments: a CallOutcome, which expires."""

    LIMITER = "limiter"
    """A hash of a tool's breaker, its bucket, its fastest call, and each permit's start."""

    WAIT_QUEUE = "line"
    """A sorted set of the calls that wait for a permit, by their place."""

    WAITERS = "waiters"
    """A sorted set of the same calls, by when they lose their place unless they ask again."""

    PERMITS = "permits"
    """A sorted set of the calls that hold a permit, by when it lapses."""

    STARTS = "starts"
    """A sorted set of recent starts, by when each stops counting against the rate."""

    REGISTRY = "registry"
    """Under a tenant's tag: a hash from each registered tool's name to its definition. The field with no name holds a
    version, which every change replaces."""
    LISTING = "listing:%s"
    """By a server's table in the config: the tools that it last listed, for a gateway that starts while it is down."""


def registry_tag(tenant: str) -> str:
    return f"registry:{escape(tenant)}"
