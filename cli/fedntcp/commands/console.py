"""What the commands that run studies show in the terminal."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from fedntcp_common.io import progress
from fedntcp_common.io.messages import harmless, one_short_line

if TYPE_CHECKING:
    from fedntcp_client.cohort.cohort import Cohort
    from fedntcp_server.report import blocks
    from fedntcp_server.results import Results


class _HarmlessConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every printed string passes here, a table's cells too."""
        return super().render_str(harmless(text), **options)


console = _HarmlessConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
SHOWN_EXCLUSIONS = 3
LOG_EVERY_S = 10


class Bars:
    """Progress bars in a terminal, and one line for each step in a log."""

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._rounds = display.add_task("", total=None, visible=False)
        self._next_line_at = 0.0

    def bar(self, description: str) -> progress.Progress:
        task = self._display.add_task(description, visible=False)

        def update(done: int, total: int) -> None:
            if not console.is_terminal and not self._display.tasks[task].started:
                console.print(f"{description} ...")
            self._display.start_task(task)
            self._display.update(task, completed=done, total=total, visible=done < total)

        self._display.reset(task, start=False, visible=False)
        return update

    def on_round(self, number: int, kind: str) -> None:
        description = f"Round {number}: {kind if ' ' in kind else kind.replace('_', ' ')}"
        if not console.is_terminal and time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + LOG_EVERY_S
            console.print(f"{description} ...")
        self._display.update(self._rounds, description=description, completed=number, visible=True)


@contextmanager
def progress_bars() -> Iterator[Bars]:
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        yield Bars(display)


def show_cohort(site: str, cohort: Cohort) -> None:
    """For the site's own eyes: it names patients."""
    ineligible = f", {len(cohort.ineligible)} not eligible" if cohort.ineligible else ""
    console.print(f"{site}: {cohort.headcount()}, {len(cohort.exclusions)} excluded{ineligible}.")
    if cohort.automatic:
        console.print(f"  Included with an automatic contour: {len(cohort.automatic)}.")
    others = [exclusion for exclusion in cohort.exclusions if exclusion not in cohort.wild]
    for exclusion in (*cohort.wild, *others[:SHOWN_EXCLUSIONS]):
        reason = exclusion.reason.value if exclusion in cohort.exclusions else "stays in, without this value"
        console.print(one_short_line(f"  {exclusion.patient_id or '(no ID)'}: {reason}. {exclusion.detail}"))
    if len(others) > SHOWN_EXCLUSIONS:
        console.print(f"  ... and {len(others) - SHOWN_EXCLUSIONS} more; `fedntcp site check` lists them all.")
    if cohort.images_without_row:
        console.print(f"  {len(cohort.images_without_row)} more have images but no row in the clinical table.")
    for note in cohort.notes[:SHOWN_EXCLUSIONS]:
        console.print(one_short_line(f"  {note}"))


def show_results(results: Results, out: Path) -> None:
    """The report's conclusion and first table, and the cautions that change how they read."""
    from fedntcp_common.io.lists import some
    from fedntcp_server.report import blocks
    from fedntcp_server.report.sections import first_section
    from fedntcp_server.report.views import Overview

    for block in first_section(Overview(results)):
        if isinstance(block, blocks.Conclusion):
            console.print()
            console.print(block.text, soft_wrap=False)
        elif isinstance(block, blocks.Table):
            console.print()
            console.print(_table(block), soft_wrap=False)
    console.print()
    for caution in results.cautions:
        if caution.topic in ("sites", "site effect", "not validated"):
            console.print(f"Note: {f'{caution.model}: ' if caution.model else ''}{caution.text}")
    for name, model in results.models.items():
        if model.left_out:
            console.print(f"Note: {name}: The final model leaves out {some(model.left_out)}. The report says why.")
    if results.synthetic:
        console.print("The data are synthetic, so these results say nothing clinical.")
    console.print(f"Report: {out / 'report.html'}")


def _table(block: blocks.Table) -> Table:
    """A terminal has no room for the intervals of differences, or for footnotes."""
    shown = [index for index, title in enumerate(block.header) if not title.startswith("Difference")]
    table = Table(box=None, pad_edge=False)
    for index in shown:
        is_prose = index > 0 and index in block.text_columns
        table.add_column(
            block.header[index], no_wrap=not is_prose and len(shown) < 5, max_width=40 if index else 28, overflow="fold"
        )
    for row in block.rows:
        table.add_row(*(cell if isinstance(cell := row[index], str) else cell.text for index in shown[: len(row)]))
    return table
