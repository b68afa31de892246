"""Errors that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Names the file, the key or column, and the remedy. Its text may name patients, so it never leaves the site."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    options = list(by_folded.values())
    return f"Choose from: {', '.join(options[:20])}{', ...' if len(options) > 20 else '.'}" if options else ""
