"""Every key of the tool gateway. Each is tagged with its session's partition."""

from enum import StrEnum


class Key(StrEnum):
    FENCE = "fence:%s:%s"
    """By tenant and session: the highest epoch seen. It expires only once the session's journal is forgotten."""

    RUNS = "runs:%s:%s"
    """By tenant and session: a list of the runs that have calls, oldest first."""

    CALLS = "calls:%s:%s"
    """By tenant and run: a hash of the run's calls. `lua/lib/calls.lua` describes its fields."""

    PENDING = "pending:%s:%s"
    """By tenant and run: the set of the writes that are running, unknown or held."""

    OUTBOX = "outbox"
    """A hash from each message that the partition has yet to deliver to the time when it was last posted."""
