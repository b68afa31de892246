"""Errors that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_LINE, _LONGEST_LIST, _MOST_LISTED = 1000, 200, 20


class InputError(ValueError):
    """Names the file, the key or column, and the remedy. Its text may name patients, so it never leaves the site."""

    def __init__(self, message: str) -> None:
        """What a message quotes from a file can be of any length. Its start and its remedy are what must be read."""
        super().__init__("\n".join(shortened(line, _LONGEST_LINE) for line in message.split("\n")))


def shortened(text: str, length: int = 80) -> str:
    """On one line, and without its middle if it is longer."""
    text = " ".join(text.splitlines())
    return text if len(text) <= length else f"{text[: length // 2 - 2]} ... {text[3 - length // 2 :]}"


def abridged(items: Iterable[str]) -> str:
    """The first few, with commas, and the number of the rest."""
    items, shown = list(items), list[str]()
    for item in items[:_MOST_LISTED]:
        if sum(map(len, shown)) < _LONGEST_LIST:
            shown.append(shortened(item))
    return ", ".join(shown) + (f" and {len(items) - len(shown):,} more" if len(shown) < len(items) else "")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := get_close_matches(name.casefold()[:_LONGEST_LIST], by_folded, n=1):
        return f"Did you mean '{shortened(by_folded[nearest[0]], _LONGEST_LIST)}'?"
    return f"Choose from: {abridged(by_folded.values())}." if by_folded else ""
