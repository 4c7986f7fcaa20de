"""Exponential back-off, for every retry in Stepwell."""

import itertools
import random
from collections.abc import Iterator

_MAX_DOUBLINGS = 60


def backoff(failures: int, *, first: float, longest: float, jitter: tuple[float, float] = (0.5, 1)) -> float:
    """Return the seconds to wait after that many failures in a row, which double from `first` up to `longest`.

    Each wait is scaled by a random factor within `jitter`, so that callers who failed together come back apart.
    """
    return min(first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), longest) * random.uniform(*jitter)


def backoffs(*, first: float, longest: float) -> Iterator[float]:
    """Yield the wait after the first failure, after the second, and so on without end."""
    return (backoff(failures, first=first, longest=longest) for failures in itertools.count(1))
