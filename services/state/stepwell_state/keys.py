"""Every key of the state service. Each is tagged with its session's partition, unless it says otherwise.

Each partition also has the keys of `stepwell._archive.keys`.
"""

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
    """By tenant and run: a hash of what is too large to read at each commit: `spec`, `answers`, `outcome` and the
    model replies, under their numbers from 1."""

    LABELS = "labels:%s:%s"
    """By tenant and run: a hash from a segment to what the HTTP request that opened it said of it."""

    EVENTS = "events:%s:%s"
    """By tenant and run: a list of its events, which ends at the record's `sequence`. It expires once the run ends."""

    FOLLOWERS = "followers:%s:%s"
    """By tenant and run: a hash from a holder to "events" or "states", until the run ends."""

    SESSION_FOLLOWERS = "session-followers:%s"
    """By a session's name: a hash whose fields are the holders to tell of its next change. It soon expires."""

    REQUESTS = "requests:%s:%s"
    """By tenant and run: the set of the requests that have queued it again."""

    RUNS = "runs:%s:%d"
    """By tenant and state, which is QUEUED or PAUSED: its runs, scored by when they were accepted."""

    CHANGED = "changed"
    """Each "kind tenant id" whose row in the index is out of date. The kind is `run`, `session`, or `all` for a session
    with its runs. The score is 0, or the generation in which it is being written."""

    READY = "ready"
    """The admission queue: "tenant run" for each queued run that is first in its session's queue, scored by its ticket.
    """

    TIMERS = "timers"
    """Each "kind tenant id" that a sweep must act on, scored by when, in milliseconds."""

    COUNTERS = "counters"
    """A hash of the last `epoch` and the last `ticket`. It outlives sessions, so that neither is given twice.
    It also counts, as `budgets:TENANT`, the changes at run time to a tenant's accounts, and as `dropped` the
    entries that a full feed has lost. `lost` is when Redis was last found to have lost writes."""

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
    """Tagged "ring": a hash from a scheduler's name to its last announcement, as `lua/announce.lua` describes it."""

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


def tenant_tag(tenant: str) -> str:
    return "t-" + escape(tenant)
