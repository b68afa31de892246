"""Keeps a message short and harmless, whatever a table, an image or another computer has put into it."""

import re
from collections.abc import Sequence

MAX_MESSAGE_CHARACTERS = 900
_MOST_LISTED = 8
# Control characters but the tab and the line feed, line separators, and what turns the direction of writing.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With a question mark for each character that would steer a terminal.

    >>> harmless("P1\\x1b[2J")
    'P1?[2J'
    """
    return _STEERING.sub("?", text.replace("\r\n", "\n"))


def one_short_line(text: str) -> str:
    """A long message loses its middle, since it starts with the file and the cause and ends with the remedy."""
    line = re.sub(r"\s*\n\s*", " ", harmless(text))
    if len(line) <= MAX_MESSAGE_CHARACTERS:
        return line
    return f"{line[: MAX_MESSAGE_CHARACTERS // 2]} [...] {line[-MAX_MESSAGE_CHARACTERS // 3 :]}"


def listed_briefly(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
