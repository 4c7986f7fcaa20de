"""The UUIDs of a run's segments. Stored data depends on every function here.

The first segment has the run's id. A later one has that id as a UUID of version 8, with the segment's number in place
of the three bytes before the partition. What the two share is the stem, by which the index of runs finds the run.
"""

RUN_ID_KEY = "__stepwell_run_id"
"""In a graph's `configurable`: the run's own id, where `run_id` may be a segment's."""

_VERSION = 14
_NUMBER = slice(28, 34)


def segment_id(run_id: str, number: int) -> str:
    if number == 1:
        return run_id
    return f"{run_id[:_VERSION]}8{run_id[_VERSION + 1 : _NUMBER.start]}{number:06x}{run_id[_NUMBER.stop :]}"


def segment_number(id: str) -> int:
    """Return the segment that a canonical UUID stands for. A run's own id stands for the first."""
    return max(1, int(id[_NUMBER], 16)) if id[_VERSION] == "8" else 1


def stem_of(id: str) -> str:
    return id[:_VERSION] + id[_VERSION + 1 : _NUMBER.start] + id[_NUMBER.stop :]
