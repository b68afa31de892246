"""How series differ: by Okabe and Ito's colours, and again by dash and marker for readers who cannot tell them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from fedntcp_server.report.charts.arrangement import flow
from fedntcp_server.report.charts.svg import GREY, INK, Drawing, Point, element, path, text, text_width

_SHAPES = {
    "square": ((-0.85, -0.85), (0.85, -0.85), (0.85, 0.85), (-0.85, 0.85)),
    "diamond": ((-1.2, 0), (0, -1.2), (1.2, 0), (0, 1.2)),
    "up": ((-1.1, 0.9), (0, -1.2), (1.1, 0.9)),
    "down": ((-1.1, -0.9), (0, 1.2), (1.1, -0.9)),
    "bar": ((-0.4, -1.3), (0.4, -1.3), (0.4, 1.3), (-0.4, 1.3)),
}


@dataclass(frozen=True)
class Style:
    colour: str
    dash: str | None = None
    shape: str | None = None
    width: float = 1.8

    def unmarked(self) -> "Style":
        return replace(self, shape=None)

    def line(self, *strokes: Iterable[Point]) -> str:
        return path(*strokes, stroke=self.colour, stroke_width=self.width, stroke_dasharray=self.dash)

    def marker(self, x: float, y: float, radius: float = 3) -> str:
        if self.shape is None:
            return ""
        if self.shape == "circle":
            return element("circle", cx=x, cy=y, r=radius, fill=self.colour)
        return path(((x + radius * dx, y + radius * dy) for dx, dy in _SHAPES[self.shape]), fill=self.colour)


SERIES = (
    Style("#0072b2", None, "circle"),
    Style("#d55e00", "7 3", "square"),
    Style("#009e73", "2 2", "up"),
    Style("#cc79a7", "9 2 2 2", "diamond"),
    Style("#e69f00", "4 4", "down"),
    Style("#000000", "12 3", "bar"),
)
MAIN = SERIES[0]
POINTS = Style(INK, None, "circle", 1)
CHOSEN = Style(SERIES[1].colour, None, "square")
STEMS = Style(MAIN.colour, width=2.6)
REFERENCE = Style(GREY, "3 3", width=1)
BASELINE = Style("#999999", width=1.2)


def legend(entries: Mapping[str, Style], width: float) -> Drawing:
    def entry(label: str, style: Style) -> Drawing:
        body = style.line([(8, 10), (44, 10)]) + style.marker(26, 10, 3.5) + text(50, 10, label)
        return Drawing(58 + text_width(label), 20, body)

    return flow((entry(*own) for own in entries.items()), width)
