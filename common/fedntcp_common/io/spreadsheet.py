"""Writing CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_PLAIN_WORD = re.compile(r"\w[\w .-]*")
_HARMLESS = re.compile(r"[+-]|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?")
# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell there, even inside our quotes.
_FORMULA_AFTER_SEPARATOR = re.compile(r"([;\t\r\n])(?=[\s\"]*[=＝]|\"*[+\-@＋－＠])")


def to_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Text that would run as a formula gets an apostrophe before it. None and NaN become empty cells.

    >>> to_csv(["patient_id", "risk"], [["007", -0.5], ["=1+1", None]]).splitlines()
    ['patient_id,risk', '007,-0.5', "'=1+1,"]
    """
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if value is None or value != value:  # only NaN differs from itself
        return ""
    text = str(value)
    if isinstance(value, int | float) or _PLAIN_WORD.fullmatch(text):
        return text
    if _FORMULA_START.match(text) and not _HARMLESS.fullmatch(text):
        text = f"'{text}"
    return _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)
