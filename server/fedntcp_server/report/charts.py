"""What a figure shows. `drawing.py` turns it into files, so that only a report with figures loads matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Span = tuple[float, float]


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()
    width: float = 1.2


STYLES = (
    Style("#0072b2"),
    Style("#d55e00", (5, 1.5)),
    Style("#009e73", (1, 1)),
    Style("#cc79a7", (6, 1.5, 1, 1.5)),
    Style("#e69f00", (2.5, 2.5)),
    Style("#000000", (9, 2)),
)
"""Okabe and Ito's colours. The dashes differ too, for readers who cannot tell the colours apart."""
INK = Style("#1a1a1a", width=0.7)
REFERENCE = Style("#666666", (3, 3), 0.7)
BASELINE = Style("#999999", width=0.9)


@dataclass(frozen=True)
class Series:
    x: Sequence[float]
    y: Sequence[float]
    style: Style = STYLES[0]
    label: str = ""
    interval: tuple[Sequence[float], Sequence[float]] | None = None
    """The lower and the upper ends: a band around a line, or a bar through each point."""
    kind: Literal["line", "points", "bars"] = "line"


DIAGONAL = Series((0, 1), (0, 1), REFERENCE)


class Axis(NamedTuple):
    label: str
    low: float | None = None
    high: float | None = None
    ticks: Mapping[float, str] | None = None


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    own_legend: bool = False
    """If not, its labelled series are named below the grid."""
    table: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Lines of text below the plot, with an entry at each of the x axis's ticks."""


@dataclass(frozen=True)
class Grid:
    plots: Sequence[Plot]
    aspect: float = 1.0
    """Height over width."""
    most_columns: int = 4

    @property
    def effort(self) -> float:
        """The time to draw a chart, in plots."""
        return len(self.plots)


class Mark(NamedTuple):
    text: str
    value: float | None = None
    interval: Span | None = None
    box: Span | None = None
    """With one, the mark is a box plot, and the interval its whiskers."""


class ForestRow(NamedTuple):
    label: str
    marks: Sequence[Mark] = ()
    """One for each panel, or none in a heading."""
    size: str = ""
    kind: Literal["estimate", "summary", "prediction"] = "estimate"


class Panel(NamedTuple):
    title: str
    reference: float | None
    limits: Span
    """The axis goes no further. An arrow stands for what lies beyond."""


@dataclass(frozen=True)
class Forest:
    rows: Sequence[ForestRow]
    panels: Sequence[Panel]

    @property
    def effort(self) -> float:
        return len(self.panels) * (1 + len(self.rows) / 15)


@dataclass(frozen=True)
class Heatmap:
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Sequence[tuple[float | None, str]]]
    """The value that colours each cell, and its text. A row may stop short."""
    strongest: float = 1.0

    @property
    def effort(self) -> float:
        return 1 + sum(map(len, self.cells)) / 30


Box = Sequence[str]
"""A title, then lines."""


@dataclass(frozen=True)
class Flowchart:
    trunk: Sequence[tuple[Box, Box | None]]
    """Each box, with the one that leaves below it."""
    branches: Sequence[Box]
    effort: float = 1


Chart = Grid | Forest | Heatmap | Flowchart
