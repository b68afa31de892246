"""Horizontal bars, one for each name."""

from collections.abc import Mapping

from fedntcp_server.report.charts.styles import MAIN
from fedntcp_server.report.charts.svg import Drawing, element, text, text_width

_ROW_HEIGHT, _TOP, _LONGEST = 18, 24, 130


def bars(title: str, values: Mapping[str, float], full: float) -> Drawing:
    """A value of `full` gets the longest bar."""
    left = 12 + max(map(text_width, values))
    parts = [text(left, 12, title, bold=True)]
    for row, (name, value) in enumerate(values.items()):
        y, length = _TOP + _ROW_HEIGHT * row, _LONGEST * value / full
        parts += (
            text(left - 6, y + 7, name, "end"),
            element("rect", x=left, y=y + 1, width=length, height=12, fill=MAIN.colour),
            text(left + length + 4, y + 7, f"{value:.2f}"),
        )
    return Drawing(left + max(_LONGEST + 40, text_width(title) + 16), _TOP + _ROW_HEIGHT * len(values), "".join(parts))
