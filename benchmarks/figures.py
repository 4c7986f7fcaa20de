"""The arithmetic on samples."""

import math
from statistics import linear_regression, median


def percentile(values, share):
    """By nearest rank, so it is a value that was seen."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def summarise(samples):
    """Each figure's median, lowest and highest. One that is given by process is summed within each sample first."""
    summary = {}
    for figure, first in samples[0].items():
        values = [sample[figure] for sample in samples]
        totals = [sum(value.values()) for value in values] if isinstance(first, dict) else values
        summary[figure] = {"median": median(totals), "low": min(totals), "high": max(totals)}
        if isinstance(first, dict):
            summary[figure]["by_process"] = {name: median(value[name] for value in values) for name in first}
    return summary


def spread(figure):
    """The range of the repeats, as a share of their median."""
    return (figure["high"] - figure["low"]) / figure["median"] if figure["median"] else 0.0


def growth(readings):
    """The median of the last third, divided by that of the middle third. The first third is for filling caches."""
    third = len(readings) // 3
    return median(readings[-third:]) / median(readings[-2 * third : -third])


def slope(readings):
    """The rise for each reading, by least squares, after the first third."""
    settled = readings[len(readings) // 3 :]
    return linear_regression(range(len(settled)), settled).slope
