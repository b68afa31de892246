"""From sections to the text of every file: the page, and the CSV and SVG behind each table and figure."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_common.io.words import counted
from fedntcp_server.report.blocks import Data, Figure, Footnotes, Section
from fedntcp_server.report.charts.arrangement import column, notes
from fedntcp_server.report.charts.svg import document
from fedntcp_server.results import Results

_MAX_STEM = 60


def render(results: Results, sections: Sequence[Section]) -> dict[str, str]:
    """Each file's content, by its path in the results folder."""
    environment = Environment(
        loader=PackageLoader("fedntcp_server.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"anchor": _anchor, "kind": lambda block: type(block).__name__}
    exhibits = _Exhibits(results.synthetic)
    page = environment.get_template("report.html").render(
        results=results, sections=sections, exhibits=exhibits, Footnotes=Footnotes, counted=counted
    )
    return exhibits.files | {"report.html": page}


class _Exhibits:
    """Numbers the tables and figures as the page shows them, and collects their files."""

    def __init__(self, synthetic: bool) -> None:
        self.files: dict[str, str] = {}
        self._synthetic = synthetic
        self._numbers: Counter[str] = Counter()

    def label(self, kind: str) -> str:
        self._numbers[kind] += 1
        return f"{kind} {self._numbers[kind]}"

    def csv(self, data: Data) -> str:
        path = f"tables/{data.name}.csv"
        if path not in self.files:
            header = list(dict.fromkeys(key for record in data.records for key in record))
            header.sort(key=lambda key: key == "reasons")
            # A file travels without the page, so it says for itself that it is made up.
            stamp = {"data": "synthetic"} if self._synthetic else {}
            rows = ([*map(record.get, header), *stamp.values()] for record in data.records)
            self.files[path] = to_csv([*header, *stamp], rows)
        return path

    def svg(self, figure: Figure) -> str:
        stem = _anchor(figure.name)[:_MAX_STEM]
        paths = (f"figures/{stem}{f'-{number}' if number > 1 else ''}.svg" for number in count(1))
        path = next(path for path in paths if path not in self.files)
        stamp = notes(["Synthetic data."] if self._synthetic else [], figure.drawing.width)
        self.files[path] = document(column([figure.drawing, stamp]), figure.caption)
        return path


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", title.casefold()).strip("-")
