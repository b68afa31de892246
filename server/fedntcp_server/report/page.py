"""From sections to the content of every file: the page, its figures and the Word file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_common.io.words import counted
from fedntcp_server.report.blocks import Figure, Section, Table
from fedntcp_server.report.views import Overview
from fedntcp_server.report.word import word_file
from fedntcp_server.report.wording import printable, text_of

Figures = Literal["usual", "all", "none"]

WORD_FILE = "tables/main-tables.docx"
OPTIONAL_PLOTS = 100
"""The usual report draws optional figures of so many plots in all, which takes about a second."""
_FORMATS = ("svg", "pdf", "png")
_MAX_STEM = 60


def render(
    overview: Overview, main: Sequence[Section], supplement: Sequence[Section], csv: Mapping[str, str], figures: Figures
) -> dict[str, bytes]:
    """Each file's content, by its path in the results folder."""
    results = overview.results
    _number(main, "")
    _number(supplement, "S")
    files = {f"tables/{name}.csv": text.encode() for name, text in csv.items()}
    tables = [block for section in main for block in section.blocks if isinstance(block, Table)]
    notice = "Synthetic data: these results say nothing clinical." if results.synthetic else ""
    files[WORD_FILE] = word_file(f"Study {results.name}", notice, tables)
    paths: dict[str, dict[str, str]] = {}
    for figure, formats in _to_draw(main, supplement, figures):
        from fedntcp_server.report.drawing import draw

        stem = f"figures/{_anchor(figure.name)[:_MAX_STEM]}"
        stems = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        stem = next(stem for stem in stems if f"{stem}.svg" not in files)
        drawn = draw(figure.chart, formats, "Synthetic data" if results.synthetic else "", truetype=figures == "all")
        paths[figure.label] = {extension: f"{stem}.{extension}" for extension in drawn}
        files |= {paths[figure.label][extension]: content for extension, content in drawn.items()}
    environment = Environment(
        loader=PackageLoader("fedntcp_server.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "inline": lambda path: _inline(files[path]),
        "has_long_word": lambda cell: bool(re.search(r"[^ ]{32}", text_of(cell))),
    }
    page = environment.get_template("report.html").render(
        results=results,
        outcome=overview.labels.outcome,
        main=main,
        supplement=supplement,
        anchors=_anchors([*main, *supplement]),
        paths=paths,
        csv=csv,
        word_file=WORD_FILE,
        counted=counted,
    )
    return files | {"report.html": printable(page).encode()}


def _number(sections: Sequence[Section], prefix: str) -> None:
    numbers = {Table: count(1), Figure: count(1)}
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table | Figure) and not block.label:
            block.label = f"{type(block).__name__} {prefix}{next(numbers[type(block)])}"


def _to_draw(
    main: Sequence[Section], supplement: Sequence[Section], figures: Figures
) -> Iterator[tuple[Figure, Sequence[str]]]:
    """With their formats. A section has all its optional figures, or none."""
    if figures == "none":
        return
    spare: float = OPTIONAL_PLOTS
    for index, section in enumerate((*main, *supplement)):
        own = [block for block in section.blocks if isinstance(block, Figure)]
        whole = figures == "all" or index < len(main)
        effort = 0 if whole else sum(figure.chart.effort for figure in own if figure.optional)
        if effort <= spare:
            spare -= effort
        else:
            own = [figure for figure in own if not figure.optional]
        yield from ((figure, _FORMATS if whole else _FORMATS[:1]) for figure in own)


def _inline(svg: bytes) -> str:
    """Without what belongs to a file of its own: the XML header, a style for every element, and numbered groups."""
    text = svg.decode()
    return re.sub(r'<style[^<]*</style>|(?<=<g) id="[\w.]+"', "", text[text.index("<svg") :])


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", title.casefold()).strip("-")


def _anchors(sections: Sequence[Section]) -> dict[str, str]:
    """By title. Two models' names can differ in nothing but their punctuation."""
    anchors: dict[str, str] = {}
    for section in sections:
        anchor = _anchor(section.title)
        anchors[section.title] = f"{anchor}_{len(anchors)}" if anchor in anchors.values() else anchor
    return anchors
