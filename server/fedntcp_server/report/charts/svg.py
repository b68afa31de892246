"""SVG elements as text. Coordinates are pixels from the top left. Only `text` and `document` take users' words."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Literal

FULL_WIDTH = 880
FONT_SIZE = 12
LINE_HEIGHT = 15
INK, GREY, LIGHT = "#1a1a1a", "#666666", "#e3e3e3"

Point = tuple[float, float]
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    body: str


def element(name: str, content: str = "", /, **attributes: str | float | None) -> str:
    pairs = "".join(
        f' {key.replace("_", "-")}="{value if isinstance(value, str) else round(value, 1)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{pairs}>{content}</{name}>" if content else f"<{name}{pairs}/>"


def text(
    x: float,
    y: float,
    words: str,
    anchor: Literal["middle", "end"] | None = None,
    *,
    bold: bool = False,
    turn: float = 0,
    fill: str | None = None,
) -> str:
    """`y` is the middle of the line, and `turn` is in degrees anticlockwise."""
    if not words:
        return ""
    return element(
        "text",
        _escaped(words),
        x=x,
        y=y + 4,
        text_anchor=anchor,
        font_weight="bold" if bold else None,
        transform=f"rotate({-turn} {x:.1f} {y:.1f})" if turn else None,
        fill=fill,
    )


def path(*strokes: Iterable[Point], fill: str = "none", **style: str | float | None) -> str:
    moves = "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) for points in strokes)
    return element("path", d=moves if fill == "none" else f"{moves}Z", fill=fill, **style)


def text_width(words: str) -> float:
    """A generous estimate: the reader's font is unknown."""
    return FONT_SIZE * sum(map(_character_width, words))


def wrap(words: str, width: float) -> list[str]:
    if text_width(words) <= width:
        return [words]
    return textwrap.wrap(words, max(1, int(len(words) * width / text_width(words))))


def document(drawing: Drawing, title: str) -> str:
    """Serves both as a file and inside the page."""
    return element(
        "svg",
        element("title", _escaped(title)) + drawing.body,
        xmlns="http://www.w3.org/2000/svg",
        width=drawing.width,
        height=drawing.height,
        viewBox=f"0 0 {drawing.width:.1f} {drawing.height:.1f}",
        role="img",
        font_family="Arial, Helvetica, sans-serif",
        font_size=FONT_SIZE,
        fill=INK,
        style="background:#fff",
    )


def _escaped(words: str) -> str:
    return escape(_NOT_XML.sub(" ", words), quote=False)


def _character_width(character: str) -> float:
    if character in "iljtfr.,:;'()[]/| ":
        return 0.31
    if character in "mwMW%@" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.72 if character.isupper() else 0.57
