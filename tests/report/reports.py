"""Reading a report as its users do."""

import csv
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

from federations import run
from fedntcp_server.outputs.results_folder import read_results
from fedntcp_server.report import write_report
from fedntcp_server.report.blocks import Figure
from fedntcp_server.report.sections import main_part, supplement
from fedntcp_server.report.views import Overview

MARKUP = ['<img src=x onerror="alert(1)">', "=1+1", "</svg>&amp;{{ 7*7 }}"]
ODD_LABEL = "$\\frac{a$ <b>年齢</b> \x1b\uffff"


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def all(self, tag=None, **attributes):
        for child in self.children:
            if isinstance(child, Node):
                if tag in (None, child.tag) and attributes.items() <= child.attributes.items():
                    yield child
                yield from child.all(tag, **attributes)

    @property
    def raw(self):
        return "".join(child if isinstance(child, str) else child.raw for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw.split())


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("document", {})]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(node := Node(tag, dict(attributes)))
        if tag not in ("meta", "br", "input"):
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


class Report:
    def __init__(self, out):
        self.out = Path(out)
        self.html = (self.out / "report.html").read_text(encoding="utf-8")
        parser = _Parser()
        parser.feed(self.html)
        (self.page,) = parser.open

    @classmethod
    def of_study(cls, folder, table, body, site_extra="", figures="usual", **options):
        run(folder, table, body, site_extra, **options)
        return cls.of_results(read_results(folder / "out"), folder / "out", figures)

    @classmethod
    def of_results(cls, results, out, figures="none"):
        write_report(results, out, figures)
        return cls(out)

    @property
    def results(self):
        return read_results(self.out)

    def section(self, name):
        return next(self.page.all("section", id=name))

    def model(self, name):
        """Its section of the supplement."""
        return next(fold for fold in self.page.all("details") if next(fold.all("h2")).text == f"Model “{name}”")

    @property
    def conclusion(self):
        return next(self.page.all("p", **{"class": "conclusion"})).text

    def table(self, caption, within=None):
        """Each row's cells, and the notes below them."""
        box = next(box for box in (within or self.page).all("div") if caption in next(box.all("caption")).text)
        rows = [[cell.text for cell in row.all() if cell.tag in ("td", "th")] for row in box.all("tr")]
        return rows, " ".join(note.text for note in box.all("p"))

    def csv(self, name):
        with (self.out / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def figure(self, name):
        return (self.out / "figures" / f"{name}.svg").read_text(encoding="utf-8")

    def figures(self):
        """What each shows, whether or not it was drawn."""
        overview = Overview(self.results)
        sections = (*main_part(overview), *supplement(overview))
        return [block for section in sections for block in section.blocks if isinstance(block, Figure)]

    def chart(self, name):
        return next(figure.chart for figure in self.figures() if figure.name == name)
