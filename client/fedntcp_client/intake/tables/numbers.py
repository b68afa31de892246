"""Numbers as people write them in tables."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

_SPELLINGS = {
    ".": re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+|[1-9]\d{0,2}(?:[ ',]\d{3})+(?:\.\d+)?)(?:[eE][+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?(?:\d+,?\d*|,\d+|[1-9]\d{0,2}(?:[ '.]\d{3})+(?:,\d+)?)(?:[eE][+-]?\d+)?", re.ASCII),
}
_OTHER_MARK = {".": ",", ",": "."}
_AS_FLOAT = {mark: str.maketrans(mark, ".", f" '{other}") for mark, other in _OTHER_MARK.items()}
_LONGEST_NUMBER = 60
_WITH_POINT = re.compile(r"-?\d{1,15}(?:\.\d{1,20})?", re.ASCII)
_PLAIN = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,15}(?:\.\d{1,20})?", re.ASCII)
"""Most cells: what `float` reads, less what could be thousands."""


class AmbiguousNumber(NamedTuple):
    text: str
    smaller: float
    larger: float


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that fits: one for `12,5`, two for `1,234`, none for a word."""
    if not text.isascii():
        if re.search("[²³¹⁰-₉①-⓿]", text):  # a footnote mark, which normalising would turn into a digit
            return {}
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if len(text) <= _LONGEST_NUMBER and spelling.fullmatch(text):
            value = float(text.translate(_AS_FLOAT[mark]))
            if math.isfinite(value):
                found[mark] = value
    return found


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some text proves to be in use."""
    return {mark for text in texts if len(found := readings(text)) == 1 for mark in found}


def parse_numbers(
    texts: Collection[str], unit: str, mark: str | None, stored: Collection[str], usual_mark: Callable[[], str | None]
) -> dict[str, float] | AmbiguousNumber:
    """The numbers among a column's distinct texts, each of which may end in `unit`.

    1,234 and 1.234 are settled by the declared decimal `mark`, by the column's other values, or failing both by the
    table's `usual_mark`. Thousands need a declaration, or another value that groups them. `stored` texts are certain.
    """
    values, others = {}, {}
    only_points = mark != "," and not re.search(r",|\.\d+\.", "\n".join(texts))
    is_proven = only_points and any("." in text and text not in stored and _PLAIN.fullmatch(text) for text in texts)
    for text in texts:
        if (_WITH_POINT if is_proven else _PLAIN).fullmatch(text):
            values[text] = float(text)
        elif found := readings(text[: -len(unit)].strip() if unit and text.casefold().endswith(unit) else text):
            others[text] = {".": found["."]} if text in stored else found
    if doubtful := [text for text, found in others.items() if len(set(found.values())) > 1]:
        proofs = {text: "." for text in values if "." in text}
        proofs |= {text: next(iter(found)) for text, found in others.items() if len(found) == 1}
        proven = {proof for text, proof in proofs.items() if text not in stored}
        grouped = any(_OTHER_MARK[proof] in text for text, proof in proofs.items())
        chosen = mark or (next(iter(proven), None) if len(proven) == 1 else None if proven else usual_mark())
        thousands_are_certain = (mark or grouped) and proven <= {chosen}
        for text in doubtful:
            if chosen is None or (chosen not in text and not thousands_are_certain):
                return AmbiguousNumber(text, *sorted(others[text].values(), key=abs))
            others[text] = {chosen: others[text][chosen]}
    return values | {text: next(iter(found.values())) for text, found in others.items()}
