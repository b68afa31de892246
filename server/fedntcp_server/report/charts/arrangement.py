"""Putting drawings beside and below each other."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from fedntcp_server.report.charts.svg import FULL_WIDTH, GREY, LINE_HEIGHT, Drawing, element, text, wrap


def placed(drawing: Drawing, x: float, y: float) -> str:
    return element("g", drawing.body, transform=f"translate({x:.1f} {y:.1f})") if drawing.body else ""


def column(drawings: Sequence[Drawing]) -> Drawing:
    *tops, height = accumulate((drawing.height for drawing in drawings), initial=0.0)
    body = "".join(placed(drawing, 0, top) for drawing, top in zip(drawings, tops, strict=True))
    return Drawing(max((drawing.width for drawing in drawings), default=0), height, body)


def flow(drawings: Iterable[Drawing], width: float = FULL_WIDTH, hanging: bool = False) -> Drawing:
    """In rows, like words. Those of a row stand on one line, or hang from one."""
    rows: list[list[Drawing]] = []
    for drawing in drawings:
        if not rows or sum(own.width for own in rows[-1]) + drawing.width > width + 1:
            rows.append([])
        rows[-1].append(drawing)
    return column([_row(row, hanging) for row in rows])


def notes(texts: Iterable[str], width: float) -> Drawing:
    lines = [line for words in texts for line in wrap(words, width - 8)]
    body = "".join(text(4, 12 + LINE_HEIGHT * index, line, fill=GREY) for index, line in enumerate(lines))
    return Drawing(width, LINE_HEIGHT * len(lines) + 6 if lines else 0, body)


def annotated(drawing: Drawing, texts: Sequence[str]) -> Drawing:
    """With notes below it."""
    return column([drawing, notes(texts, max(drawing.width, 0.8 * FULL_WIDTH))]) if texts else drawing


def _row(drawings: Sequence[Drawing], hanging: bool) -> Drawing:
    height = max(drawing.height for drawing in drawings)
    *lefts, width = accumulate((drawing.width for drawing in drawings), initial=0.0)
    body = "".join(
        placed(own, left, 0 if hanging else height - own.height) for own, left in zip(drawings, lefts, strict=True)
    )
    return Drawing(width, height, body)
