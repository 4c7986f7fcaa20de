"""Exponential back-off, for every retry in Stepwell."""

import itertools
import random
from collections.abc import Iterator

_MAX_DOUBLINGS = 60


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Return the seconds to wait after that many failures in a row, which double from `first` up to `longest`.

    Each wait is cut by up to half at random, so that callers who failed together do not come back together.
    """
    return min(first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), longest) * random.uniform(0.5, 1)


def backoffs(*, first: float, longest: float) -> Iterator[float]:
    """Yield the wait after the first failure, after the second, and so on without end."""
    return (backoff(failures, first=first, longest=longest) for failures in itertools.count(1))
