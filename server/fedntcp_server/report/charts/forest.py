"""Forest plots: a row for each site or model, and a panel for each measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from fedntcp_server.report.charts.plot import Axis
from fedntcp_server.report.charts.styles import MAIN, REFERENCE, SERIES, Style
from fedntcp_server.report.charts.svg import (
    FULL_WIDTH,
    GREY,
    INK,
    LIGHT,
    LINE_HEIGHT,
    Drawing,
    element,
    path,
    text,
    text_width,
    wrap,
)

_TOP, _MAX_LABEL_WIDTH, _MIN_PLOT_WIDTH = 24, 190, 105
_ESTIMATE = Style(INK, None, "square", 1.2)


@dataclass(frozen=True)
class Mark:
    text: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    box: tuple[float, float] | None = None
    """With one, the mark is a box plot, and the interval its whiskers."""


@dataclass(frozen=True)
class Row:
    label: str
    size: str = ""
    marks: Sequence[Mark] = ()
    """One for each panel, or none in a heading."""
    kind: Literal["estimate", "summary", "prediction", "heading"] = "estimate"


@dataclass(frozen=True)
class Panel:
    title: str
    reference: float | None
    limits: tuple[float, float]
    """The axis goes no further. An arrow stands for what lies beyond."""


def forest(rows: Sequence[Row], panels: Sequence[Panel]) -> Drawing:
    labels = [[row.label] if row.kind == "heading" else wrap(row.label, _MAX_LABEL_WIDTH) for row in rows]
    *tops, bottom = accumulate((LINE_HEIGHT * len(lines) + 4 for lines in labels), initial=_TOP)
    entries = [
        (row, top + (LINE_HEIGHT * len(lines) + 4) / 2) for row, top, lines in zip(rows, tops, labels, strict=True)
    ]
    marked = [(row, y) for row, y in entries if row.marks]
    left = 8 + max(min(text_width(row.label), _MAX_LABEL_WIDTH) for row, _ in marked)
    size_title = "Events / n" if any(row.size for row in rows) else ""
    left += max(text_width(size) for size in (size_title, *(row.size for row in rows)))
    text_widths = [max(text_width(row.marks[i].text) for row, _ in marked) + 20 for i in range(len(panels))]
    plot_width = max(_MIN_PLOT_WIDTH, (FULL_WIDTH - left - sum(text_widths)) / max(2, len(panels)))
    *starts, width = accumulate((plot_width + own for own in text_widths), initial=left)

    parts = [text(left, 10, size_title, "end", bold=True)]
    for index, (panel, start) in enumerate(zip(panels, starts, strict=True)):
        marks = [(row, row.marks[index], y) for row, y in marked]
        parts += _panel(panel, marks, start + 14, plot_width, bottom)
        parts += (text(start + plot_width + text_widths[index] - 2, y, mark.text, "end") for _, mark, y in marks)
    for (row, y), lines, top in zip(entries, labels, tops, strict=True):
        if row.kind == "heading":
            parts.append(element("rect", y=top + 1, width=width, height=LINE_HEIGHT + 2, fill="#f0f0f0"))
        bold = row.kind in ("summary", "heading")
        parts += (text(2, top + 9.5 + LINE_HEIGHT * i, line, bold=bold) for i, line in enumerate(lines))
        parts.append(text(left, y, row.size, "end"))
    parts.append(path([(0, _TOP - 3), (width, _TOP - 3)], stroke=INK))
    return Drawing(width, bottom + 26, "".join(parts))


def _panel(panel: Panel, marks: Sequence[tuple[Row, Mark, float]], left: float, width: float, bottom: int) -> list[str]:
    values = [value for _, mark, _ in marks for value in (mark.value, *(mark.interval or ())) if value is not None]
    low, high = panel.limits
    references = [] if panel.reference is None else [panel.reference]
    reach = [min(max(value, low), high) for value in references + values] or [low, high]
    axis = Axis.between("", min(reach) - 0.02, max(reach) + 0.02, min(8, int(width / 28)))

    def x(value: float) -> float:
        return left + width * min(max(axis.share(value), 0), 1)

    parts = [
        text(left, 10, panel.title, bold=True),
        path(*([(x(at), _TOP), (x(at), bottom + 4)] for at in axis.ticks), stroke=LIGHT),
        path([(left, bottom), (left + width, bottom)], stroke=GREY),
        *(REFERENCE.line([(x(at), _TOP), (x(at), bottom)]) for at in references),
        *(text(x(at), bottom + 13, label, "middle") for at, label in axis.ticks.items()),
    ]
    for row, mark, y in marks:
        ends = list(mark.interval or ([] if mark.value is None else [mark.value]))
        if row.kind == "summary" and mark.interval and mark.value is not None:
            corners = [(x(ends[0]), y), (x(mark.value), y - 5), (x(ends[1]), y), (x(mark.value), y + 5)]
            parts.append(path(corners, fill=MAIN.colour))
        elif mark.box and mark.value is not None:
            lower, upper = map(x, mark.box)
            parts += (
                _ESTIMATE.line([(x(end), y) for end in ends]),
                element("rect", x=lower, y=y - 5, width=upper - lower, height=10, fill="#b8d8ec", stroke=INK),
                path([(x(mark.value), y - 5), (x(mark.value), y + 5)], stroke=INK, stroke_width=2),
            )
        elif ends:
            style = Style(SERIES[1].colour, width=4) if row.kind == "prediction" else _ESTIMATE
            parts.append(style.line([(x(end), y) for end in ends]))
            if mark.value is not None and axis.low <= mark.value <= axis.high:
                parts.append(style.marker(x(mark.value), y, 3.5))
        if ends and ends[0] < axis.low - 1e-9:
            parts.append(_arrow(left, y, -1))
        if ends and ends[-1] > axis.high + 1e-9:
            parts.append(_arrow(left + width, y, 1))
    return parts


def _arrow(x: float, y: float, direction: int) -> str:
    return path([(x - 3 * direction, y - 4), (x + 4 * direction, y), (x - 3 * direction, y + 4)], fill=INK)
