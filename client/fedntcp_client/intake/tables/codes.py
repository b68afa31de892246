"""What registries and statistics programs write for 'not known', for yes and for no."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.variables.declarations import normalised_code

_NOT_KNOWN = {
    *("", "na", "n/a", "n.a.", "#n/a", "nan", "null", "#null!", "<na>", ".", "?", "unknown", "missing"),
    *("unk", "nask", "asku", "nav", "navu", "msk"),
    *("not known", "not asked", "asked but unknown", "not applicable", "not available", "temporarily unavailable"),
    *("no information", "not done", "measurement failed", "not recorded", "not answered", "no answer", "masked"),
    *("not measured", "not assessed", "not evaluable", "not stated", "not reported", "not specified", "inapplicable"),
    *("don't know", "do not know", "refused", "no data", "missing value", "missing data", "lost to follow-up"),
    *("onbekend", "weet niet", "unbekannt", "keine angabe", "fehlend", "inconnu", "manquant", "desconocido"),
}
_NO_NUMBER = {"-", "--", "–", "—", "ni", "inv", "oth", "np", "unc", "invalid"}
"""In a column of codes these may be meant: a dash as negative, or INV as invasive."""
_SPELLED_OUT = re.compile(r"##user_missing_9[5-9]##|missing \(.+\)|\.[a-z]")
"""Castor's codes and labels, and Stata's .a to .z."""
_LABEL_AND_CODE = re.compile(r"(.+) \(-?\w+\)")
_EITHER = re.compile(r"(?<=\w) ?/ ?(?=\w)| or ")
_CASTOR_CODES = (-95, -96, -97, -98, -99)

_YES = {"yes", "y", "true", "checked", "ja", "oui", "si", "sí", "sì", "waar", "wahr", "vrai"}
_NO = {"no", "n", "false", "unchecked", "nee", "nein", "nej", "non", "onwaar", "falsch", "faux"}
_INITIALS = ({"t": 1.0, "f": 0.0}, {"j": 1.0, "n": 0.0})
"""Only as a pair, since F alone may be female."""

_NINES = [10**digits - 1 for digits in range(2, 9)]
_LONG_CODES = [
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
    *(nines - less for nines in _NINES for less in range(5)),
    *(nines + decimals for nines in _NINES for decimals in (0.9, 0.99)),
]


def is_not_known(text: str, *, among_numbers: bool) -> bool:
    """Among numbers, Castor's -95 to -99 are left to `numeric_codes`, since they can be measurements."""
    code = normalised_code(text)
    if labelled := _LABEL_AND_CODE.fullmatch(code):
        code = labelled[1] if labelled[1] in _NOT_KNOWN else code
    if code in _NOT_KNOWN or _NOT_KNOWN.issuperset(_EITHER.split(code)) or _SPELLED_OUT.fullmatch(code):
        return True
    return code in (_NO_NUMBER if among_numbers else map(str, _CASTOR_CODES))


def is_castor_code(numbers: Floats) -> Bools:
    return np.isin(numbers, _CASTOR_CODES)


def is_long_code(number: float) -> bool:
    """Such as 88, -99 or 9998."""
    return abs(number) in _LONG_CODES


def yes_or_no(texts: Iterable[str]) -> dict[str, float]:
    """1 or 0, for those of the texts that say yes or no."""
    codes = {text: normalised_code(text) for text in texts}
    meanings = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
    for pair in _INITIALS:
        meanings |= pair if pair.keys() <= set(codes.values()) else {}
    return {text: meanings[code] for text, code in codes.items() if code in meanings}


def same_answers(texts: Collection[str], levels: Collection[str]) -> dict[str, str]:
    """Where two levels are no and yes, or 0 and 1: the level that each other spelling stands for, all folded."""

    def answers(own: Collection[str]) -> dict[str, float]:
        codes = set(map(normalised_code, own))
        digits = {code for code in codes if code.isdecimal()}
        return yes_or_no(codes) | ({code: float(code) for code in digits} if digits <= {"0", "1"} else {})

    level_of = {answer: level for level, answer in answers(levels).items()}
    return {text: level_of[own] for text, own in answers(texts).items()} if len(levels) == len(level_of) == 2 else {}


class NumericCodes(NamedTuple):
    likely: Bools
    possible: Bools
    """These could as well be measurements, so somebody has to say."""


@np.errstate(over="ignore")
def numeric_codes(numbers: Floats, counts: Ints) -> NumericCodes:
    """Which of a column's distinct numbers are codes for 'not known', judged by how they lie among the rest."""
    long = np.isin(np.abs(numbers), _LONG_CODES)
    short = np.isin(numbers, range(-9, 0))
    others = np.unique(numbers[~long & ~short])
    if _is_two_codes(below := others[~np.isin(others, (7, 8, 9))]):  # a count can well be 9, but a yes or no cannot
        long, others = long | np.isin(numbers, (7, 8, 9)), below
    none = np.zeros_like(long)
    if not others.size:
        return NumericCodes(long & (numbers < 0) & ~short.any(), none)
    least, most, width = others[0], others[-1], np.ptp(others)

    low = long & (numbers < (0 if least >= 0 else min(2 * least, least - width / 2)))
    above = long & (numbers > max(2 * most, 0)) & (len(others) > 1)
    high = above & (numbers > most + 3 * width)
    possible = above & (counts > 1)
    if len(others) > 1:
        possible |= _heaps(numbers, counts, long & (numbers > most))

    negatives = set(numbers[short].tolist())
    is_scale = numbers.min() == -numbers.max() and set(others.tolist()) != {0, 1}  # such as -2 to 2, or -1 and 1
    if least >= 10:
        low |= short
    elif least >= 0 and negatives <= {-1, -2, -7, -8, -9} and not is_scale:
        are_categories = most <= 5 and not (others % 1).any()
        low |= short & (numbers <= -7) & (are_categories or negatives == {-9})
        possible |= short & (are_categories | (counts >= 3))  # a weight loss can well be -1 in a patient or two
    elif negatives <= {-7, -8, -9}:
        low |= short & (numbers < least - 3 * width)
    return NumericCodes(low | high, possible & ~(low | high))


def _heaps(numbers: Floats, counts: Ints, highest: Bools) -> Bools:
    """Codes that far more patients have than the numbers beside them, as with an age of 98 or a stage of 9.

    `highest` are the long codes that lie above all other numbers.
    """

    def is_heap(own: Bools, low: float, high: float) -> bool:
        return bool(counts[own].sum() >= 3 + 2 * counts[~own & (numbers > low) & (numbers < high)].sum())

    heaps = np.zeros_like(highest)
    for number in numbers[highest & (numbers % 5 != 0)]:  # people round to 95
        heaps |= (own := numbers == number) & is_heap(own, 0.9 * number, number)
    heaps |= (own := is_castor_code(numbers)) & is_heap(own, -105, -89)
    rest = numbers[~(own := np.isin(numbers, (8, 9))) & ~highest]
    if len(rest) > 1 and rest.max() <= 4:
        heaps |= own & is_heap(own, 4, 8)
    return heaps


def _is_two_codes(values: Collection[float]) -> bool:
    return len(values) == 2 and set(values) in ({0, 1}, {1, 2})
