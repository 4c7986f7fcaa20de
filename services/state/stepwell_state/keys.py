"""Every key of the state service. Each is tagged with its session's partition, unless it says otherwise."""

import hashlib
from enum import StrEnum

from stepwell._redis.database import escape


class Key(StrEnum):
    """Gives the format of each key, after its prefix."""

    SESSION = "session:%s:%s"
    """By tenant and session: its record. `lua/lib/records.lua` describes the fields."""

    SESSION_QUEUE = "line:%s:%s"
    """By tenant and session: a list of its runs that are not final, in the order of their turns."""

    DELAYED = "delayed:%s:%s"
    """By tenant and session: the set of its runs that have yet to join its queue."""

    SESSION_RUNS = "history:%s:%s"
    """By tenant and session: all its runs, scored by when they were accepted."""

    ATTRIBUTES = "attributes:%s:%s"
    """By tenant and session: a hash from a name to "1" if it is pinned or else "0", then its JSON."""

    CHECKPOINTS = "checkpoints:%s:%s"
    """By tenant and session: a hash from a path (namespace, NUL, id) to the checkpoint's parts, joined."""

    CHECKPOINT_ORDER = "order:%s:%s"
    """By tenant and session: the sorted paths of the checkpoints that have a header."""

    BLOBS = "blobs:%s:%s"
    """By tenant and session: a hash from a ref to its node."""

    RUN = "run:%s:%s"
    """By tenant and run: its record. `lua/lib/records.lua` describes the fields."""

    DETAILS = "details:%s:%s"
    """By tenant and run: a hash of what is too large to read at each commit: `spec`, `answers` and `outcome`."""

    LABELS = "labels:%s:%s"
    """By tenant and run: a hash from a segment to what the HTTP request that opened it said of it."""

    EVENTS = "events:%s:%s"
    """By tenant and run: a list of its events, which ends at the record's `sequence`. It expires once the run ends."""

    FOLLOWERS = "followers:%s:%s"
    """By tenant and run: a hash from a holder to "events" or "states", until the run ends."""

    REQUESTS = "requests:%s:%s"
    """By tenant and run: the set of the requests that have queued it again."""

    SESSIONS = "sessions:%s"
    """By tenant: its sessions, scored by when they were created."""

    USER_SESSIONS = "user-sessions:%s:%s"
    """By tenant and the SHA-1 of a user: the sessions that the user owns, scored by when they were created."""

    SESSIONS_WITH = "sessions-with:%s:%s"
    """By tenant and 20 digits of the SHA-1 of an attribute's name and short value: as SESSIONS."""

    RUNS = "runs:%s:%d"
    """By tenant and state: its runs, scored by when they were accepted."""

    RUNS_WITH = "runs-with:%s:%s:%s"
    """By tenant, a facet (agent, user, tool or reason) and the first 20 digits of its value's SHA-1: as RUNS."""

    READY = "ready"
    """The admission queue: "tenant run" for each queued run that is first in its session's queue, scored by its ticket.
    """

    TIMERS = "timers"
    """Each "kind tenant id" that a sweep must act on, scored by when, in milliseconds."""

    IDLE = "idle"
    """Each "tenant session" whose runs are all final, scored by its last write, in milliseconds."""

    COUNTERS = "counters"
    """A hash of the last `epoch` and the last `ticket`. It outlives sessions, so that neither is given twice.
    It also counts, as `budgets:TENANT`, the changes at run time to a tenant's accounts, and as `dropped` the
    entries that a full feed has lost. It has `whole` from the state service's start, and `sessions:TENANT` for as
    long as that tenant has an index of sessions, so that the loss of either shows."""

    WEBHOOK = "webhook:%s:%s"
    """By tenant and id: the record of one that is undelivered. `lua/lib/webhooks.lua` describes the fields."""

    OUTBOX = "outbox"
    """Each "tenant id" of a webhook, scored by when it is due, in milliseconds."""

    FAILED_WEBHOOKS = "failed-webhooks:%s"
    """By tenant: its undelivered webhooks that have failed, scored by when they were posted."""

    FEED = "feed"
    """A stream of the trace records that the observer has yet to acknowledge."""

    FEED_READER = "feed-reader"
    """The reader that holds the lease on the feed, until this expires."""

    MEMBERS = "members"
    """Tagged "ring": a hash from a scheduler's name to its last announcement."""

    STORE_ITEMS = "store:%s"
    """By tenant, and tagged with it: a hash from an item's path to its record."""

    STORE_ORDER = "store-order:%s"
    """By tenant, and tagged with it: the sorted paths of its items."""

    STORE_NAMESPACES = "store-namespaces:%s"
    """By tenant, and tagged with it: the sorted namespaces that hold an item."""

    ACCOUNTS = "accounts:%s"
    """By tenant, and tagged with it: a hash of the records that `lua/lib/accounts.lua` describes."""

    RESERVATION = "reservation:%s:%s"
    """By tenant and id, and tagged with the tenant: its record, which expires once it has been settled or charged."""

    RESERVATIONS = "reservations:%s"
    """By tenant, and tagged with it: its open reservations, scored by when to check that their leases still hold."""

    API_KEYS = "api-keys"
    """Tagged "keys": a hash from an API key's id to its StoredKey."""

    API_KEY_ORDER = "api-key-order:%s"
    """By tenant, and tagged "keys": the sorted ids of its API keys. With no tenant, those of all."""

    HINTS = "stepwell:state:hints"
    """Not a key, and not tagged: the channel on which scripts tell every replica what has changed."""


def runs_with(escaped_tenant: str, facet: str, value: str) -> str:
    """Return the key of an index of runs, as `lua/lib/records.lua` builds it."""
    return Key.RUNS_WITH % (escaped_tenant, facet, hashlib.sha1(value.encode()).hexdigest()[:20])


def sessions_of(escaped_tenant: str, user: str) -> str:
    """Return the key of a user's sessions, as `lua/lib/sessions.lua` builds it."""
    return Key.USER_SESSIONS % (escaped_tenant, hashlib.sha1(user.encode()).hexdigest())


def sessions_with(escaped_tenant: str, name: str, value_json: str) -> str:
    """Return the key of the sessions that have an attribute, as `lua/lib/sessions.lua` builds it."""
    return Key.SESSIONS_WITH % (escaped_tenant, hashlib.sha1(f"{name}\0{value_json}".encode()).hexdigest()[:20])


def tenant_tag(tenant: str) -> str:
    return "t-" + escape(tenant)
