"""The report, drawn from results.json alone."""

from pathlib import Path

from fedntcp_server.report.csv_files import csv_files
from fedntcp_server.report.folder import replace_files
from fedntcp_server.report.page import Figures, render
from fedntcp_server.report.sections import main_part, supplement
from fedntcp_server.report.views import Overview
from fedntcp_server.results import Results


def write_report(results: Results, out: Path, figures: Figures = "usual") -> None:
    """Write report.html, tables/ and figures/ into `out`.

    The "usual" figures are the main part's, as SVG, PDF and PNG, and the supplement's as SVG, as far as they are quick
    to draw. With "all", every figure is written in every format. With "none", matplotlib is not even loaded.
    """
    overview = Overview(results)
    replace_files(out, render(overview, main_part(overview), supplement(overview), csv_files(overview), figures))
