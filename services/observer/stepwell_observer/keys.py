"""Every key of the observer. Each is tagged with its session's partition."""

from enum import StrEnum


class Key(StrEnum):
    """Gives the format of each key, after its prefix."""

    RECORDS = "records:%s:%s"
    """By tenant and run: a hash from each record's position in the run to its TraceRecord."""

    BLOBS = "blobs:%s:%s:%s"
    """By tenant, session and content bucket: a hash from ref to node, which holds the content of that bucket's records.
    A bucket is named by the second at which it expires as a whole, or 0 if it never does.
    """

    CONTENT_BUCKETS = "shelves:%s:%s"
    """By tenant and session: its content buckets that expire, scored by when they do."""

    RUNS = "runs:%s:%s"
    """By tenant and session: the set of the runs that have records."""

    DAY_USAGE = "day-usage:%s:%s"
    """By tenant and day since 1970: a rollup of the ledger, by user, agent, model and tool. It expires."""

    SESSION_USAGE = "session-usage:%s:%s"
    """By tenant and session: a rollup of the ledger, by day, run, user, agent, model and tool."""

    USAGE_DAYS = "usage-days:%s"
    """By tenant: the days that have a rollup, scored by themselves."""

    USAGE_SESSIONS = "usage-sessions:%s"
    """By tenant: the sessions that have a rollup, scored by the day of their last step."""

    COUNTED = "counted"
    """The cursor of the last feed entry that is in the ledger."""
