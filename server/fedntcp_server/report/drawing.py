"""Charts as SVG, PDF and PNG.

Every study ends by drawing its report, so speed counts. Everything is placed in points from the top left, since
matplotlib's own layout draws each figure twice. A plot is made of plain artists, since `Axes` take three times as long.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox

from fedntcp_server.report.charts import (
    INK,
    REFERENCE,
    STYLES,
    Axis,
    Box,
    Chart,
    Flowchart,
    Forest,
    ForestRow,
    Grid,
    Heatmap,
    Mark,
    Panel,
    Plot,
    Series,
    Span,
    Style,
)
from fedntcp_server.report.wording import printable

WIDTH = 510
"""180 mm, a journal's two columns."""
_FONT, _LINE = 7, 9
_SETTINGS: dict[Any, Any] = {
    "font.family": ["sans-serif", "DejaVu Sans"],
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": _FONT,
    "text.parse_math": False,  # a $ in a label is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "fedntcp",
}
_FOREST_MARKS = {
    "estimate": (INK, "s"),
    "summary": (STYLES[0], "D"),
    "prediction": (Style(STYLES[1].colour, width=2.5), "s"),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": dict.fromkeys(("Creator", "Date", "Format", "Type"))},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": 300, "pil_kwargs": {"compress_level": 1}},
}


def draw(chart: Chart, formats: Iterable[str], stamp: str = "", truetype: bool = False) -> dict[str, bytes]:
    """The file in each format. A `stamp` goes in the corner. TrueType makes a PDF five times as slowly as Type 3."""
    files = {}
    settings = _SETTINGS | {"pdf.fonttype": 42 if truetype else 3}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the SVG leaves the font to its viewer
        figure = figure_of(chart, stamp)
        for extension in formats:
            figure.savefig(file := io.BytesIO(), format=extension, **_OPTIONS[extension])
            files[extension] = file.getvalue()
    return files


def figure_of(chart: Chart, stamp: str = "") -> Figure:
    sheet = _Sheet()
    match chart:
        case Grid():
            width, height = _grid(sheet, chart)
        case Forest():
            width, height = _forest(sheet, chart)
        case Heatmap():
            width, height = _heatmap(sheet, chart)
        case Flowchart():
            width, height = _flowchart(sheet, chart)
    if stamp:
        sheet.text(width - 2, height + 4, stamp, ha="right", color=REFERENCE.colour, size=6)
        height += _LINE
    return sheet.cut(width, height)


class _Sheet:
    """A figure whose size is known only once it is filled."""

    def __init__(self) -> None:
        self.figure = Figure()
        self._inches = Affine2D()
        self.points = self._inches + self.figure.dpi_scale_trans

    def text(self, x: float, y: float, text: str, va: str = "center", **options: Any) -> None:
        if text:
            self.figure.text(x, y, printable(text), transform=self.points, va=va, **options)

    def line(self, *points: tuple[float, float], style: Style = INK, **options: Any) -> None:
        x, y = zip(*points, strict=True)
        self.figure.add_artist(Line2D(x, y, transform=self.points, **_stroke(style), **options))

    def rectangle(self, left: float, top: float, width: float, height: float, **options: Any) -> None:
        self.figure.add_artist(Rectangle((left, top), width, height, transform=self.points, zorder=-1, **options))

    def cut(self, width: float, height: float) -> Figure:
        self.figure.set_size_inches(width / 72, height / 72)
        self._inches.scale(1, -1).translate(0, height).scale(1 / 72)
        return self.figure


class _Area:
    """The part of a sheet that one plot fills. Its methods take the data's own units."""

    def __init__(self, sheet: _Sheet, box: tuple[float, float, float, float], x: Span, y: Span) -> None:
        self._sheet, self._x, self._y = sheet, x, y
        self._left, top, self._width, self._height = box
        self._bottom = top + self._height
        scale = self._width / (x[1] - x[0]), -self._height / (y[1] - y[0])
        self._to_points = Affine2D().translate(-x[0], -y[0]).scale(*scale).translate(self._left, self._bottom)
        self._clip = TransformedBbox(Bbox.from_bounds(*box), sheet.points)

    def _add(self, artist: Artist, clipped: bool = True) -> None:
        artist.set_transform(self._to_points + self._sheet.points)
        if clipped:
            artist.set_clip_box(self._clip)
        self._sheet.figure.add_artist(artist)

    def across(self, x: float) -> float:
        return float(self._to_points.transform((x, 0))[0])

    def line(self, x: Sequence[float], y: Sequence[float], style: Style) -> None:
        self._add(Line2D(x, y, **_stroke(style)))

    def segments(self, ends: Iterable[tuple[Span, Span]], style: Style) -> None:
        if points := [point for pair in ends for point in (*pair, (math.nan, math.nan))]:
            self.line([x for x, _ in points], [y for _, y in points], style)

    def band(self, x: Sequence[float], lower: Sequence[float], upper: Sequence[float], colour: str) -> None:
        outline = [*zip(x, lower, strict=True), *reversed(list(zip(x, upper, strict=True)))]
        self._add(Polygon(outline, facecolor=colour, alpha=0.18, linewidth=0))

    def markers(self, points: Iterable[Span], marker: str, colour: str = INK.colour, size: float = 3) -> None:
        if inside := [point for point in points if self._x[0] <= point[0] <= self._x[1]]:
            x, y = zip(*inside, strict=True)
            self._add(Line2D(x, y, linestyle="", marker=marker, color=colour, markersize=size), clipped=False)

    def x_axis(self, ticks: Mapping[float, str] | None = None) -> None:
        outline = [(self._left, self._bottom), (self._left + self._width, self._bottom)]
        for value, label in (ticks or _ticks(self._x, self._width / 26)).items():
            outline += (math.nan, math.nan), (x := self.across(value), self._bottom), (x, self._bottom + 2)
            self._sheet.text(x, self._bottom + 7.5, label, ha="center")
        self._sheet.line(*outline)

    def y_axis(self) -> None:
        outline = [(self._left, self._bottom), (self._left, self._bottom - self._height)]
        for value, label in _ticks(self._y, self._height / 18).items():
            y = self._to_points.transform((0, value))[1]
            outline += (math.nan, math.nan), (self._left, y), (self._left - 2, y)
            self._sheet.text(self._left - 4, y + 0.5, label, ha="right")
        self._sheet.line(*outline)


def _ticks(limits: Span, most: float) -> dict[float, str]:
    values = MaxNLocator(max(2, min(5, round(most))), steps=[1, 2, 5, 10]).tick_values(*limits)
    slack = 1e-9 * (limits[1] - limits[0])
    return {
        at: f"{round(at, 10):zg}".replace("-", "−") for at in values if limits[0] - slack <= at <= limits[1] + slack
    }


def _limits(axis: Axis, values: Sequence[float]) -> Span:
    margin = 0.05 * (max(values) - min(values) or abs(values[0]) or 1)
    low = min(values) - margin if axis.low is None else axis.low
    return low, max(max(values) + margin if axis.high is None else axis.high, low + 1e-6)


@lru_cache(maxsize=4096)
def _width(text: str, bold: bool = False) -> float:
    """With room to spare, since an SVG's viewer may have another font."""
    font = FontProperties(size=_FONT, weight="bold" if bold else "normal")
    lines = printable(text).split("\n")
    return 1.04 * float(max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines))


def _wrapped(text: str, width: float, most_lines: int | None = None, bold: bool = False) -> str:
    lines, letters = [" ".join(text.split())], len(text)
    while letters > 4 and (widest := max(_width(line, bold) for line in lines)) > width:
        letters = max(4, min(letters - 1, int(max(map(len, lines)) * width / widest)))
        lines = textwrap.wrap(text, letters, max_lines=most_lines, placeholder="…")
    return "\n".join(lines)


def _height(text: str) -> float:
    return _LINE * (text.count("\n") + 1)


def _stroke(style: Style) -> dict[str, Any]:
    dashes = (0, style.dashes) if style.dashes else "-"
    return {"color": style.colour, "linewidth": style.width, "linestyle": dashes, "solid_capstyle": "butt"}


def _grid(sheet: _Sheet, grid: Grid) -> tuple[float, float]:
    rows = math.ceil(len(grid.plots) / grid.most_columns)
    columns = math.ceil(len(grid.plots) / rows)
    cell = WIDTH / max(columns, 2 if grid.most_columns <= 3 else 3)
    names = [name for plot in grid.plots for name in plot.table]
    margin = max([32, *(18 + min(_width(name), cell / 3) for name in names)])
    width = cell - margin - 10
    height, top = width * grid.aspect, 0.0
    for start in range(0, len(grid.plots), columns):
        plots = grid.plots[start : start + columns]
        titles = [_wrapped(plot.title, width + 8, 3, bold=True) for plot in plots]
        top += max(map(_height, titles)) + 6
        feet = []
        for index, (plot, title) in enumerate(zip(plots, titles, strict=True)):
            left = index * cell + margin
            sheet.text(left, top - 4, title, va="bottom", weight="bold")
            feet.append(_plot(sheet, plot, left, top, width, height, margin))
        top = max(feet) + 4
    shared = [series for plot in grid.plots if not plot.own_legend for series in plot.series]
    return cell * columns, _legend(sheet, shared, margin, top, cell * columns - margin) + 2


def _plot(sheet: _Sheet, plot: Plot, left: float, top: float, width: float, height: float, margin: float) -> float:
    """Returns where it ends."""
    x = _limits(plot.x, [value for series in plot.series for value in series.x])
    y = _limits(plot.y, [value for series in plot.series for value in series.y])
    area = _Area(sheet, (left, top, width, height), x, y)
    area.x_axis(plot.x.ticks)
    area.y_axis()
    for series in plot.series:
        _series(area, series)
    label = _wrapped(plot.x.label, width + 16, 3)
    sheet.text(left + width / 2, top + height + 14, label, ha="center", va="top")
    sheet.text(left - 27, top + height / 2, _wrapped(plot.y.label, height + 20, 1), ha="center", rotation=90)
    bottom = top + height + 14 + _height(label)
    for name, entries in plot.table.items():
        bottom += _LINE
        sheet.text(left - margin + 1, bottom - 3, _wrapped(name, margin - 17, 1) if entries else name)
        for tick, entry in zip(plot.x.ticks or (), entries, strict=False):
            sheet.text(area.across(tick), bottom - 3, entry, ha="center")
    return _legend(sheet, plot.series if plot.own_legend else (), left - 14, bottom, width + 22)


def _series(area: _Area, series: Series) -> None:
    style, points = series.style, list(zip(series.x, series.y, strict=True))
    if series.kind == "bars":
        area.segments((((x, 0), (x, y)) for x, y in points), Style(style.colour, width=1.6))
    elif series.kind == "points":
        area.markers(points, "o", style.colour, 2.2 * max(1, style.width))
        if series.interval:
            area.segments((((x, low), (x, high)) for x, low, high in zip(series.x, *series.interval, strict=True)), INK)
    else:
        area.line(series.x, series.y, style)
        if series.interval:
            area.band(series.x, *series.interval, style.colour)


def _legend(sheet: _Sheet, series: Iterable[Series], left: float, top: float, width: float) -> float:
    """Returns where it ends."""
    x, below = math.inf, top
    for label, style in {_wrapped(own.label, width - 28, 2): own.style for own in series if own.label}.items():
        if x + 24 + _width(label) > left + width:
            x, top = left, below
        below = max(below, top + _height(label) + 1)
        sheet.line((x, top + 6), (x + 21, top + 6), style=style)
        sheet.text(x + 24, top + 2.5, label, va="top")
        x += 34 + _width(label)
    return below


def _forest(sheet: _Sheet, forest: Forest) -> tuple[float, float]:
    labels = [_wrapped(row.label, 110 if row.marks else WIDTH, 3) for row in forest.rows]
    *tops, bottom = accumulate((_height(label) + 2.5 for label in labels), initial=14.0)
    placed = [(row, top + _height(label) / 2 + 1.5) for row, top, label in zip(forest.rows, tops, labels, strict=True)]
    marked = [(row, y) for row, y in placed if row.marks]
    size_title = "Events / n" if any(row.size for row in forest.rows) else ""
    left = 8 + max(_width(label) for label, row in zip(labels, forest.rows, strict=True) if row.marks)
    left += max(_width(size_title, bold=True), *(_width(row.size) for row in forest.rows))
    texts = [18 + max(_width(row.marks[index].text) for row, _ in marked) for index in range(len(forest.panels))]
    across = max(52, (WIDTH - left - sum(texts)) / max(2, len(texts)))
    *starts, width = accumulate((across + own for own in texts), initial=left)
    sheet.text(left, 6, size_title, ha="right", weight="bold")
    sheet.line((0, 12.5), (width, 12.5))
    for (row, y), label in zip(placed, labels, strict=True):
        if not row.marks:
            sheet.rectangle(0, y - _height(label) / 2 - 1, width, _height(label) + 1, color="#f0f0f0", linewidth=0)
        sheet.text(2, y, label, weight="normal" if row.marks else "bold")
        sheet.text(left, y, row.size, ha="right")
    for index, (panel, start) in enumerate(zip(forest.panels, starts, strict=True)):
        sheet.text(start + 9, 6, panel.title, weight="bold")
        marks = [(row, row.marks[index], y) for row, y in marked]
        _forest_panel(sheet, (start + 9, 14, across, bottom - 14), panel, marks)
        for row, y in marked:
            sheet.text(start + across + texts[index] - 5, y, row.marks[index].text, ha="right")
    return width, bottom + 14


def _forest_panel(
    sheet: _Sheet, box: tuple[float, float, float, float], panel: Panel, marks: Sequence[tuple[ForestRow, Mark, float]]
) -> None:
    values = [panel.reference, *(value for _, mark, _ in marks for value in (mark.value, *(mark.interval or ())))]
    reach = [min(max(value, panel.limits[0]), panel.limits[1]) for value in values if value is not None] or panel.limits
    low, high = min(reach) - 0.02, max(reach) + 0.02
    top, bottom = box[1], box[1] + box[3]
    area = _Area(sheet, box, (low, high), (bottom, top))
    area.x_axis()
    if panel.reference is not None:
        area.line([panel.reference] * 2, (top, bottom), REFERENCE)
    for kind, (style, marker) in _FOREST_MARKS.items():
        own = [(mark, y) for row, mark, y in marks if row.kind == kind]
        area.segments((((ends[0], y), (ends[1], y)) for mark, y in own if (ends := mark.interval)), style)
        area.segments((((ends[0], y), (ends[1], y)) for mark, y in own if (ends := mark.box)), Style("#8fc1e0", (), 6))
        area.markers(((mark.value, y) for mark, y in own if mark.value is not None), marker, style.colour)
    reached = [(value, y) for _, mark, y in marks for value in mark.interval or (mark.value,) if value is not None]
    area.markers(((low, y) for value, y in reached if value < low), "<")
    area.markers(((high, y) for value, y in reached if value > high), ">")


def _heatmap(sheet: _Sheet, heatmap: Heatmap) -> tuple[float, float]:
    rows, columns = ([_wrapped(label, 200, 2) for label in own] for own in (heatmap.rows, heatmap.columns))
    left, across, down = 6 + max(map(_width, rows)), 26, 2 + max(map(_height, rows))
    turn = 90 if (longest := max(map(_width, columns))) > across - 2 else 0
    top = 6 + (longest if turn else _LINE)
    colours = matplotlib.colormaps["RdBu_r"]
    for index, label in enumerate(columns):
        sheet.text(left + across * (index + 0.5), top - 3, label, rotation=turn, ha="center", va="bottom")
    for line, (label, cells) in enumerate(zip(rows, heatmap.cells, strict=True)):
        y = top + down * line
        sheet.text(left - 4, y + down / 2, label, ha="right")
        for index, (value, text) in enumerate(cells):
            colour = colours(0.5 + 0.3 * min(max((value or 0) / heatmap.strongest, -1), 1))
            sheet.rectangle(left + across * index, y, across, down, facecolor=colour, edgecolor="white")
            sheet.text(left + across * (index + 0.5), y + down / 2, text, ha="center")
    return left + across * len(columns) + 2, top + down * len(rows) + 2


def _flowchart(sheet: _Sheet, chart: Flowchart) -> tuple[float, float]:
    def box(lines: Box, left: float, top: float, width: float) -> float:
        y = top + 4
        for index, line in enumerate(lines):
            text = _wrapped(line, width - 10, bold=not index)
            sheet.text(left + width / 2, y + 1, text, ha="center", va="top", weight="normal" if index else "bold")
            y += _height(text)
        sheet.rectangle(left, top, width, y + 3 - top, facecolor="#f6f8fa", edgecolor=REFERENCE.colour, linewidth=0.6)
        return y + 3

    def arrow(head: str, *points: tuple[float, float]) -> None:
        sheet.line(*points, marker=head, markevery=[len(points) - 1], markersize=3)

    width, gap = 190, 10
    middle, y = width + gap, 1.0
    for index, (lines, leaving) in enumerate(chart.trunk):
        start = y = box(lines, middle - width / 2, y, width)
        if leaving:
            y = box(leaving, middle + 40, start + gap / 2, WIDTH - middle - 41) - gap / 2
            arrow(">", (middle, (start + y + gap) / 2), (middle + 38, (start + y + gap) / 2))
        if index < len(chart.trunk) - 1:
            y += gap
            arrow("v", (middle, start), (middle, y - 2))
    feet = []
    for index, lines in enumerate(chart.branches):
        x = middle + (index - (len(chart.branches) - 1) / 2) * (width + gap)
        arrow("v", (middle, y), (middle, y + gap), (x, y + gap), (x, y + 2 * gap - 2))
        feet.append(box(lines, x - width / 2, y + 2 * gap, width))
    return WIDTH, max(feet) + 1
