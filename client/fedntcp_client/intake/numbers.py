"""Numbers and units as people write them in tables."""

import math
import re
import unicodedata
from collections.abc import Iterable

_SPELLINGS = {
    ".": re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+|[1-9]\d{0,2}(?:[ ',]\d{3})+(?:\.\d+)?)(?:[eE][+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?(?:\d+,?\d*|,\d+|[1-9]\d{0,2}(?:[ '.]\d{3})+(?:,\d+)?)(?:[eE][+-]?\d+)?", re.ASCII),
}
_LONGEST_NUMBER = 60

_DAY = 12 / 365.25
_UNIT_SIZES: tuple[dict[str, float], ...] = (
    {"days": _DAY, "day": _DAY, "weeks": 7 * _DAY, "week": 7 * _DAY, "months": 1, "month": 1, "years": 12, "year": 12},
    {"gy": 100, "cgy": 1},
    {"cc": 1000, "cm3": 1000, "ml": 1000, "mm3": 1},
    {"%": 1, "percent": 1, "fraction": 100},
    {"m": 1000, "cm": 10, "mm": 1},
    {"kg": 1, "lb": 0.45359237},
)


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that fits: one for `12,5`, two for `1,234`, none for a word."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text) if not re.search("[²³¹⁰-⁹¼-¾]", text) else ""
        text = text.replace("−", "-").replace("’", "'")
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if len(text) <= _LONGEST_NUMBER and spelling.fullmatch(text):
            value = float("".join(c for c in text if c == mark or c not in " '.,").replace(",", "."))
            if math.isfinite(value):
                found[mark] = value
    return found


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some text proves to be in use."""
    return {mark for text in texts if len(found := readings(text)) == 1 for mark in found}


def fold_unit(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().strip()


def conversion(source: str, target: str) -> float | None:
    """The factor from one unit to another, or None where there is none."""
    source, target = fold_unit(source), fold_unit(target)
    for sizes in _UNIT_SIZES:
        if source in sizes and target in sizes:
            return sizes[source] / sizes[target]
    return 1 if source == target else None


def rival_unit(header: str, unit: str) -> str | None:
    """A unit that a header names, such as `Follow-up (days)`, and that measures the same thing in another size."""
    words = re.findall(r"[a-z]{2,}3?|%", fold_unit(header))
    factors = {word: factor for word in words if (factor := conversion(word, unit))}
    return None if 1 in factors.values() else next(iter(factors), None)
