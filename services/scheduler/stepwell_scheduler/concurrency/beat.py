"""The beat on which streamed text moves, from providers and on to watchers.

All runs share it, so that their text is read in one wake-up and stored in one call.
"""

BEAT_SECONDS = 0.09
"""A watcher is to get text at least ten times a second."""


def beat_after(time: float) -> float:
    """Both times are those of `time.monotonic`."""
    return (time // BEAT_SECONDS + 1) * BEAT_SECONDS
