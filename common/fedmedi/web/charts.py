"""The geometry of a line chart. `chart.html` draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

Points = Sequence[tuple[float, float]]

MAX_POINTS = 400
MAX_DOTS = 30


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float, whole: bool = False) -> "Axis":
        """Round ticks that enclose the values, laid from pixel `start` to pixel `end`."""
        low, high = min(values), max(values)
        rough = ((high - low) or abs(high) / 10 or 1) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = max(next(m * power for m in (1, 2, 5, 10) if m * power >= rough), whole)
        first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
        return cls([n * step for n in range(first, max(last, first + 1) + 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def label(self, tick: float) -> str:
        return f"{tick:,.{max(0, -math.floor(math.log10(self.ticks[1] - self.ticks[0]) + 1e-9))}f}"


class RateAxis(Axis):
    """Logarithmic, up to one. A rate below the first tick lies on it."""

    @classmethod
    def from_lowest(cls, lowest: float, start: float, end: float) -> "RateAxis":
        first = min(math.floor(math.log10(lowest)), -1)
        return cls([10.0**power for power in range(first, 1)], start, end)

    def at(self, value: float) -> float:
        share = 1 - math.log(max(value, self.ticks[0])) / math.log(self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def label(self, tick: float) -> str:
        return f"{100 * tick:g}%"


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Points]
    diagonal: bool = False
    """Both axes then start at zero and are alike."""
    counted: bool = True
    """Whether x takes whole numbers only, as rounds do."""
    marked: float | None = None
    """An x to point out."""
    logarithmic: bool = False

    @cached_property
    def x(self) -> Axis:
        if self.logarithmic:
            return RateAxis.from_lowest(self._lowest_x, 56, 340)
        return Axis.over(self._values(0), 56, 348, whole=self.counted and not self.diagonal)

    @cached_property
    def y(self) -> Axis:
        if self.logarithmic:
            return RateAxis.from_lowest(self._lowest_x, 200, 10)
        return Axis.over(self._values(1), 200, 10)

    def pixels(self, name: str) -> Points:
        points = self.lines[name]
        kept = [*points[: -1 : len(points) // MAX_POINTS + 1], *points[-1:]]
        return [(self.x.at(x), self.y.at(y)) for x, y in kept]

    def dots(self, name: str) -> Points:
        return self.pixels(name) if len(self.lines[name]) <= MAX_DOTS else []

    @property
    def _lowest_x(self) -> float:
        return max(min((x for line in self.lines.values() for x, _ in line), default=1), 1e-4)

    def _values(self, axis: int) -> list[float]:
        points = [point for line in self.lines.values() for point in line]
        return [0, *map(max, points)] if self.diagonal else [point[axis] for point in points]
