"""Every key of the observer. Each is tagged with its session's partition."""

from enum import StrEnum


class Key(StrEnum):
    STEPS = "steps:%s:%s"
    """By tenant and run: a hash from each step's position in the run to its TracedStep."""

    BLOBS = "blobs:%s:%s"
    """By tenant and session: a hash from ref to node, which holds the inputs and outputs of all the session's steps."""

    RUNS = "runs:%s:%s"
    """By tenant and session: the set of the runs that have steps."""
