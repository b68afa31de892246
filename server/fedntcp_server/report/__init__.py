"""The report, drawn from results.json alone."""

from pathlib import Path

from fedntcp_server.results import Results


def write_report(results: Results, out: Path) -> None:
    pass
