"""The ways out to a terminal or a log. Patients' IDs and values come from files, and can hold escape codes."""

import logging
import sys
import traceback
from typing import Any

from typer import echo as _echo

from fedntcp_common.io.messages import harmless, one_short_line


def echo(message: object = "", **options: Any) -> None:
    _echo(harmless(str(message)), **options)


class _LogFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_short_line(super().formatMessage(record))  # so that no text can pass for a line of the log

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))


def log_to_stderr(layout: str) -> None:
    """Libraries' warnings too, since they quote what they have read."""
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(layout, "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)


def print_traceback() -> None:
    sys.stderr.write(harmless(traceback.format_exc()))
