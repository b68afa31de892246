"""What a section is made of. All text is plain: the page and the charts escape it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedntcp_server.report.charts.svg import Drawing


class Noted(NamedTuple):
    """A cell with a footnote, such as a dash and the reason for it."""

    text: str
    note: str


Cell = str | Noted


class Footnotes:
    """Gives each distinct note a letter."""

    def __init__(self) -> None:
        self.marks: dict[str, str] = {}

    def mark(self, note: str) -> str:
        lap, letter = divmod(len(self.marks), 26)
        return self.marks.setdefault(note, chr(ord("a") + letter) + str(lap or ""))

    def inline(self, cell: Cell) -> str:
        """For a figure."""
        return cell if isinstance(cell, str) else f"{cell.text} [{self.mark(cell.note)}]"

    def lines(self) -> list[str]:
        return [f"[{mark}] {note}" for note, mark in self.marks.items()]


@dataclass(frozen=True)
class Data:
    """One CSV file, at full precision. Several tables and figures may show parts of it."""

    name: str
    records: Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Formula:
    lines: Sequence[str]


@dataclass(frozen=True)
class Facts:
    entries: Mapping[str, str]


@dataclass(frozen=True)
class Cautions:
    texts: Sequence[str]


@dataclass(frozen=True)
class Verdict:
    model: str
    basis: str
    validated: bool
    headline: str
    findings: Mapping[str, str]
    cautions: Sequence[str]


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """A row of one cell is a heading for those below it."""
    data: Data
    note: str = ""
    text_columns: int = 1
    """The columns after these hold numbers."""


@dataclass(frozen=True)
class Figure:
    name: str
    """Of its file."""
    caption: str
    drawing: Drawing
    note: str = ""
    data: Sequence[Data] = ()


@dataclass(frozen=True)
class Collapsible:
    """Detail that the screen shows on request, and paper always."""

    title: str
    blocks: Sequence["Block"]
    open: bool = False


Block = Text | Heading | Formula | Facts | Cautions | Verdict | Table | Figure | Collapsible


@dataclass(frozen=True)
class Section:
    """Left out of the report if it has no blocks."""

    title: str
    blocks: Sequence[Block] = field(default_factory=list)


def grouped_rows(groups: Iterable[tuple[str, Sequence[Sequence[Cell]]]]) -> list[Sequence[Cell]]:
    """Each group's rows under its heading."""
    return [row for heading, rows in groups if rows for row in ([heading], *rows)]
