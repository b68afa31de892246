"""One panel with two axes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fedntcp_server.report.charts.styles import REFERENCE, Style
from fedntcp_server.report.charts.svg import (
    GREY,
    LIGHT,
    LINE_HEIGHT,
    Drawing,
    Point,
    element,
    path,
    text,
    text_width,
    wrap,
)

_LEFT, _RIGHT, _BOTTOM = 50, 12, 42
_ENOUGH_STEPS = 5
"""Rounding lengthens a step 2.5 times at most, so this many leave two ticks."""


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def covering(cls, label: str, values: Iterable[float], steps: int = 5) -> Self:
        """From one round number to another, in about this many steps."""
        values = list(values)
        low, high = min(values), max(values)
        if high - low <= 1e-9 * max(1, abs(low)):
            low, high = low - 0.5, high + 0.5
        power = 10 ** math.floor(math.log10((high - low) / steps))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * steps >= (high - low) * 0.999)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = {index * step: f"{index * step:g}".replace("-", "−") for index in range(first, last + 1)}
        return cls(label, first * step, last * step, ticks)

    @classmethod
    def between(cls, label: str, low: float, high: float, steps: int) -> Self:
        """With exactly these ends, and more steps if it takes them to show the scale."""
        ticks = cls.covering(label, (low, high), steps).ticks
        inside = {at: name for at, name in ticks.items() if low <= at <= high + 1e-9}
        if len(inside) < 2 and steps < _ENOUGH_STEPS:
            return cls.between(label, low, high, steps + 1)
        return cls(label, low, high, inside)

    @classmethod
    def of_categories(cls, label: str, names: Sequence[str]) -> Self:
        """They stand at 0, 1, 2 and so on."""
        return cls(label, -0.5, len(names) - 0.5, dict(enumerate(names)))

    def named(self, label: str) -> Self:
        return replace(self, label=label)

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


UNIT = Axis.covering("", (0, 1))


class Plot:
    """Takes values in the axes' units. Lines and bands are cut off at the frame."""

    def __init__(self, title: str, x: Axis, y: Axis, width: float, aspect: float = 1) -> None:
        self._title, self._x, self._y = title, x, y
        self._width = width - _LEFT - _RIGHT
        self._height = self._width * aspect
        self._clipped: list[str] = []
        self._markers: list[str] = []

    def line(self, xs: Iterable[float], ys: Iterable[float], style: Style) -> None:
        self._clipped.append(style.line(self._points(xs, ys)))

    def stems(self, xs: Sequence[float], ys: Sequence[float], style: Style) -> None:
        self._clipped.append(style.line(*zip(self._points(xs, [0] * len(xs)), self._points(xs, ys), strict=True)))

    def diagonal(self) -> None:
        self.line((0, 1), (0, 1), REFERENCE)

    def band(
        self, xs: Sequence[float], lower: Sequence[float], upper: Sequence[float], style: Style, opacity: float = 0.2
    ) -> None:
        outline = self._points([*xs, *reversed(xs)], [*lower, *reversed(upper)])
        self._clipped.append(path(outline, fill=style.colour, fill_opacity=round(opacity, 2)))

    def markers(self, xs: Iterable[float], ys: Iterable[float], style: Style, scale: float = 1) -> None:
        radius = scale * (3 if self._width > 200 else 2.2)
        self._markers += (style.marker(x, y, radius) for x, y in self._points(xs, ys))

    def drawing(self) -> Drawing:
        width, height = self._width, self._height
        titles = wrap(self._title, width + _LEFT - 10)
        top = LINE_HEIGHT * len(titles) + 12
        xs = {self._x.share(at) * width: label for at, label in self._x.ticks.items()}
        ys = {(1 - self._y.share(at)) * height: label for at, label in self._y.ticks.items()}
        stride = math.ceil((max(map(text_width, xs.values())) + 7) * (len(xs) - 1) / width) or 1
        centre = width / 2 if len(titles) == 1 and len(wrap(self._title, width)) == 1 else (width - _LEFT + _RIGHT) / 2
        parts = [
            *(text(centre, 12 - top + LINE_HEIGHT * i, line, "middle", bold=True) for i, line in enumerate(titles)),
            path(*([(x, 0), (x, height)] for x in xs), *([(0, y), (width, y)] for y in ys), stroke=LIGHT),
            element("svg", "".join(self._clipped), width=width, height=height),
            element("rect", width=width, height=height, fill="none", stroke=GREY),
            *self._markers,
            *(text(x, height + 11, label, "middle") for x, label in list(xs.items())[::stride]),
            *(text(-4, y, label, "end") for y, label in ys.items()),
            text(width / 2, height + 27, self._x.label, "middle"),
            text(9 - _LEFT, height / 2, self._y.label, "middle", turn=90),
        ]
        body = element("g", "".join(parts), transform=f"translate({_LEFT} {top})")
        return Drawing(_LEFT + width + _RIGHT, top + height + _BOTTOM, body)

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> list[Point]:
        return [
            (self._x.share(x) * self._width, (1 - self._y.share(y)) * self._height) for x, y in zip(xs, ys, strict=True)
        ]
