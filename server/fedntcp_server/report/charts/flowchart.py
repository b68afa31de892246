"""A patient-flow diagram: a trunk of boxes, what leaves between them, and the branches at its foot."""

from collections.abc import Sequence

from fedntcp_server.report.charts.arrangement import placed
from fedntcp_server.report.charts.svg import GREY, INK, LINE_HEIGHT, Drawing, Point, element, path, text, wrap

_BOX_WIDTH, _GAP = 300, 18
_TRUNK_X = _BOX_WIDTH + _GAP
_SIDE_X = _TRUNK_X + 60

Box = Sequence[str]
"""A title, then lines."""


def flowchart(trunk: Sequence[tuple[Box, Box | None]], branches: Sequence[Box]) -> Drawing:
    """Each box of the trunk comes with the one that leaves below it."""
    parts, y = [], 1.0
    for index, (box, leaving) in enumerate(trunk):
        drawn = _box(box, _BOX_WIDTH)
        parts.append(placed(drawn, _TRUNK_X - _BOX_WIDTH / 2, y))
        start = y = y + drawn.height
        if leaving:
            side = _box(leaving, _BOX_WIDTH + 60)
            y += _GAP / 2
            parts += placed(side, _SIDE_X, y), _arrow((_TRUNK_X, y + side.height / 2), (_SIDE_X, y + side.height / 2))
            y += side.height - _GAP / 2
        if index < len(trunk) - 1:
            y += 1.5 * _GAP
            parts.append(_arrow((_TRUNK_X, start), (_TRUNK_X, y)))
    feet = [_box(box, _BOX_WIDTH) for box in branches]
    for index, foot in enumerate(feet):
        x = _TRUNK_X + (index - (len(feet) - 1) / 2) * (_BOX_WIDTH + _GAP)
        parts.append(_arrow((_TRUNK_X, y), (_TRUNK_X, y + _GAP), (x, y + _GAP), (x, y + 2 * _GAP)))
        parts.append(placed(foot, x - _BOX_WIDTH / 2, y + 2 * _GAP))
    return Drawing(_SIDE_X + _BOX_WIDTH + 62, y + 2 * _GAP + max(foot.height for foot in feet) + 2, "".join(parts))


def _box(box: Box, width: float) -> Drawing:
    lines = [(line, index == 0) for index, words in enumerate(box) for line in wrap(words, width - 24)]
    height = LINE_HEIGHT * len(lines) + 14
    body = element("rect", width=width, height=height, rx=3, fill="#f6f8fa", stroke=GREY) + "".join(
        text(width / 2, 14.5 + LINE_HEIGHT * row, line, "middle", bold=bold) for row, (line, bold) in enumerate(lines)
    )
    return Drawing(width, height, body)


def _arrow(*points: Point) -> str:
    """Its last leg runs right or down."""
    x, y = points[-1]
    head = [(x - 7, y - 4), (x, y), (x - 7, y + 4)] if y == points[-2][1] else [(x - 4, y - 7), (x, y), (x + 4, y - 7)]
    return path(points, stroke=INK) + path(head, fill=INK)
