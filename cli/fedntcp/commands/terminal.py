"""The ways out to a terminal or a log. Patients' IDs and values come from files, and can hold escape codes."""

import logging
import os
import sys
import traceback
import warnings
from typing import Any

from typer import echo as _echo

from fedntcp_common.io.messages import harmless, one_short_line


def echo(message: object = "", **options: Any) -> None:
    _echo(harmless(str(message)), **options)


class LogFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_short_line(super().formatMessage(record))  # so that no text can pass for a line of the log

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))


def guard_warnings() -> None:
    """Those of libraries too, since they quote what they have read."""
    assert logging.lastResort
    logging.lastResort.setFormatter(LogFormatter())
    format_warning = warnings.formatwarning
    warnings.formatwarning = lambda *details, **options: harmless(format_warning(*details, **options))
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the processes that read images, which report problems as answers


def print_traceback() -> None:
    sys.stderr.write(harmless(traceback.format_exc()))
