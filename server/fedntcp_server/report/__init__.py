"""The report, drawn from results.json alone."""

from pathlib import Path

from fedntcp_server.report.folder import replace_files
from fedntcp_server.report.page import render
from fedntcp_server.report.sections import SECTIONS, SEGMENTATION_SECTIONS
from fedntcp_server.results import Results


def write_report(results: Results, out: Path) -> None:
    """Write report.html, tables/*.csv and figures/*.svg."""
    topics = SEGMENTATION_SECTIONS if results.segmentation else SECTIONS
    sections = [section for build in topics if (section := build(results)).blocks]
    replace_files(out, render(results, sections))
