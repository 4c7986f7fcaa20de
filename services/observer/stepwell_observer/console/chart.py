"""The geometry of a chart of stacked columns, in percentages, so that it stretches and its text does not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

_STEPS = 4
_LABELS = 5


@dataclass(frozen=True, slots=True)
class Block:
    """Represents the rectangle of one series in one day's column."""

    day: date
    series: int
    amount: float
    x: float
    y: float
    height: float


class Chart:
    """Lays out stacked columns, their grid lines and their labels."""

    def __init__(self, columns: Sequence[tuple[date, Mapping[int, float]]], smallest_step: float) -> None:
        highest = max(sum(amounts.values()) for _, amounts in columns)
        step = _round_up(max(highest / _STEPS, smallest_step))
        steps = max(math.ceil(highest / step), 1)
        pitch = 100 / len(columns)
        self.width = round(0.7 * pitch, 2)
        self.lines = [(round(100 - 100 * index / steps, 2), index * step) for index in range(steps + 1)]
        self.labels = [
            (round((index + 0.5) * pitch, 2), columns[index][0])
            for index in range(len(columns) - 1, -1, -math.ceil(len(columns) / _LABELS))
        ]
        self.blocks: list[Block] = []
        for index, (day, amounts) in enumerate(columns):
            y = 100.0
            for series, amount in sorted(amounts.items()):
                if amount:
                    y -= (height := 100 * amount / (steps * step))
                    x = (index + 0.15) * pitch
                    self.blocks.append(Block(day, series, amount, round(x, 2), round(y, 2), round(height, 2)))


def _round_up(value: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)
