"""A waterfall's time axis."""

import bisect
from collections.abc import Iterable

_SHORTEST_FOLD = 1.0
# The width of a fold, and of all folds together, as shares of the time outside them.
_FOLD_SHARE, _FOLDS_SHARE = 0.15, 0.5
_TICKS = (0, 25, 50, 75, 100)


class Axis:
    """Maps times to percentages. Long idle stretches are folded, or a night's wait would leave each step a speck."""

    def __init__(self, start: float, end: float, idle: Iterable[tuple[float, float]]) -> None:
        end = max(end, start + 0.001)
        long = [(first, last) for first, last in idle if start <= first <= last - _SHORTEST_FOLD and last <= end]
        busy = max(end - start - sum(last - first for first, last in long), 0.001)
        width = busy * min(_FOLD_SHARE, _FOLDS_SHARE / max(len(long), 1))
        folded = [(first, last) for first, last in long if last - first > 2 * width]
        self._times, drawn = [start], [0.0]
        for first, last in folded:
            drawn += [opening := drawn[-1] + first - self._times[-1], opening + width]
            self._times += [first, last]
        drawn.append(drawn[-1] + end - self._times[-1])
        self._times.append(end)
        self._places = [100 * length / drawn[-1] for length in drawn]
        self.folds = [self.span(first, last) for first, last in folded]
        self.ticks = [(place, _between(place, self._places, self._times) - start) for place in _TICKS]

    def span(self, start: float, end: float) -> tuple[float, float]:
        """Return a bar's left edge and its width."""
        left, right = (_between(time, self._times, self._places) for time in (start, end))
        return round(left, 2), round(max(right - left, 0), 2)


def _between(value: float, known: list[float], mapped: list[float]) -> float:
    """Interpolate linearly. The clocks of two services can differ, so a value beyond an end counts as that end."""
    index = bisect.bisect_right(known, value)
    if index in (0, len(known)):
        return mapped[-1 if index else 0]
    share = (value - known[index - 1]) / (known[index] - known[index - 1])
    return mapped[index - 1] + share * (mapped[index] - mapped[index - 1])
