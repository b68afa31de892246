"""What a section is made of. All text is plain: the page, the Word file and the figures escape it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedntcp_server.report.charts import Chart


class Noted(NamedTuple):
    """A cell with a footnote, such as a dash and the reason for it."""

    text: str
    note: str


Cell = str | Noted
Row = Sequence[Cell]
"""A row of one cell is a heading for those below it."""


@dataclass
class Text:
    text: str


@dataclass
class Conclusion:
    text: str


@dataclass
class Heading:
    text: str


@dataclass
class Formula:
    lines: Sequence[str]


@dataclass
class Facts:
    entries: Mapping[str, str]


@dataclass
class Cautions:
    texts: Sequence[str]


@dataclass
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Row]
    csv: str
    """The file in tables/ that has its numbers."""
    note: str = ""
    text_columns: Sequence[int] = (0,)
    """The others hold numbers."""
    label: str = ""
    """The page numbers those that have none."""

    def footnotes(self) -> dict[str, str]:
        """The letter of each distinct note."""
        notes = dict.fromkeys(cell.note for row in self.rows for cell in row if isinstance(cell, Noted))
        return {note: chr(ord("a") + index % 26) + str(index // 26 or "") for index, note in enumerate(notes)}


@dataclass
class Figure:
    name: str
    """Of its files."""
    caption: str
    chart: Chart
    note: str = ""
    csv: Sequence[str] = ()
    optional: bool = False
    """It grows with the number of sites or variables, so a large study draws it only on demand."""
    label: str = ""


Block = Text | Conclusion | Heading | Formula | Facts | Cautions | Table | Figure


@dataclass
class Section:
    title: str
    blocks: Sequence[Block]


def grouped_rows(groups: Iterable[tuple[str, Sequence[Row]]]) -> list[Row]:
    """Each group's rows under its heading."""
    return [row for heading, rows in groups if rows for row in ([heading], *rows)]
