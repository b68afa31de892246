"""A matrix of signed values, blue below zero and orange above. Each cell also gives its value as text."""

from collections.abc import Sequence

from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing, element, text, text_width

_ROW_HEIGHT = 20
_BELOW, _ABOVE = (86, 160, 215), (238, 140, 60)

Entry = tuple[float | None, str]


def heatmap(rows: Sequence[str], columns: Sequence[str], cells: Sequence[Sequence[Entry]], strongest: float) -> Drawing:
    """A line of `cells` may stop short, as in a triangle. Values of size `strongest` or more get the full colour."""
    left = 8 + max(map(text_width, rows))
    widest = max(map(text_width, columns))
    cell_width = 6 + max(text_width(label) for line in cells for _, label in line)
    level = left + len(columns) * (widest + 8) <= FULL_WIDTH
    if level:
        cell_width = max(cell_width, widest + 8, min(70, (FULL_WIDTH - left) / len(columns)))
    top = 22 if level else 14 + 0.71 * widest
    parts = [
        text(left + cell_width * (index + 0.5), top - 10, name, "middle" if level else None, turn=0 if level else 45)
        for index, name in enumerate(columns)
    ]
    for row, (name, line) in enumerate(zip(rows, cells, strict=True)):
        y = top + _ROW_HEIGHT * row
        parts.append(text(left - 6, y + _ROW_HEIGHT / 2, name, "end"))
        for index, (value, label) in enumerate(line):
            x = left + cell_width * index
            fill = "#fff" if value is None else _colour(value / strongest)
            parts.append(element("rect", x=x, y=y, width=cell_width - 1, height=_ROW_HEIGHT - 1, fill=fill))
            parts.append(text(x + cell_width / 2, y + _ROW_HEIGHT / 2, label, "middle"))
    overhang = 0 if level else 0.71 * widest
    return Drawing(left + cell_width * len(columns) + overhang + 2, top + _ROW_HEIGHT * len(rows) + 2, "".join(parts))


def _colour(value: float) -> str:
    strength = min(abs(value), 1)
    return "#" + "".join(f"{round(246 + (full - 246) * strength):02x}" for full in (_ABOVE if value > 0 else _BELOW))
