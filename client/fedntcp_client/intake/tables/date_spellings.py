"""What one cell's text says about a date, with every reading that it allows.

General date parsers fill in what a text leaves open: the order, the century, a missing day. Here that is left open.
"""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

_MONTHS = (
    "january januari januar janner janvier gennaio enero",
    "february februari februar fevrier febbraio febrero",
    "march maart mrt marz maerz mrz mars marzo",
    "april avril aprile abril",
    "may mei mai maj maggio mayo",
    "june juni juin giugno junio",
    "july juli juillet luglio julio",
    "august augustus augusti aout agosto",
    "september septembre settembre septiembre",
    "october oktober octobre ottobre octubre",
    "november novembre noviembre",
    "december dezember decembre dicembre diciembre",
)
_TIME = re.compile(
    r"(?:[\sT:,]+|^)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[+-]\d\d:?(?:\d\d)?))?$", re.I
)
_THREE_NUMBERS = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})", re.ASCII)
_FILLER = re.compile(
    r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b|(?<=\d)(?:st|nd|rd|th|er)\b|\b(?:of|de)\b"
)
_PART = re.compile(r"[0-9]+|[a-z]+|\?+")
_SEPARATORS = re.compile(r"[-/.,\s年月日]*")
_PART_NOT_KNOWN = re.compile(r"unk?|uk|nk|na|x+|u+|\?+")


class Parts(NamedTuple):
    """A month or day of 0 is not known. A year below 100 was written with two digits."""

    year: int
    month: int
    day: int


class Spelling(NamedTuple):
    separator: str
    readings: dict[str, Parts]
    """By order, such as `dmy`. Under the empty order where the text itself settles it. None need be a real date."""


def without_time(text: str) -> str:
    return _TIME.sub("", text) if ":" in text else text


def spelling_of(text: str, *, year_first: bool) -> Spelling | None:
    """`year_first` settles 20-Mar-15, which otherwise has its year last."""
    if match := _THREE_NUMBERS.fullmatch(text):
        return _of_numbers(match[1], match[3], match[4], match[2])
    text = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    text = _FILLER.sub("", text)
    if len(text) > 60 or not _SEPARATORS.fullmatch(separators := _PART.sub("", text)):
        return None
    parts = ["0" if _PART_NOT_KNOWN.fullmatch(part) else part for part in _PART.findall(text)]
    numbers = [part for part in parts if part.isdecimal()]
    match [_month(part) for part in parts if not part.isdecimal()], numbers:
        case [], [first, second, third]:
            return _of_numbers(first, second, third, separators[:1])
        case [], [own] if len(own) == 8 and own[4:6] > "12":
            return _of_numbers(own[:2], own[2:4], own[4:], "")
        case [], [own] if len(own) == 8:
            return _of_numbers(own[:4], own[4:6], own[6:], "")
        case [], [year] if len(year) == 4:
            return _settled(year, 0, "0")
        case [], [_, _] if sorted(map(len, numbers)) in ([1, 4], [2, 4]):
            month, year = sorted(numbers, key=len)
            return _settled(year, int(month), "0")
        case [int(named)], [year] if len(year) == 4:
            return _settled(year, named, "0")
        case [int(named)], [day, year]:
            if len(day) == 4 or (year_first and len(year) < 4):
                day, year = year, day
            return _settled(year, named, day) if len(year) in (2, 4) and len(day) < 3 else None
    return None


def _of_numbers(first: str, second: str, third: str, separator: str) -> Spelling | None:
    if len(first) == 4 and len(second) < 3 and len(third) < 3:
        return _settled(first, int(second), third)
    if len(first) > 2 or len(second) > 2 or len(third) not in (2, 4):
        return None
    a, b, c = int(first), int(second), _year(third)
    readings = {"dmy": Parts(c, b, a), "mdy": Parts(c, a, b)}
    return Spelling(separator, readings | ({"ymd": Parts(a, b, c)} if len(first) == len(third) == 2 else {}))


def _settled(year: str, month: int, day: str) -> Spelling:
    return Spelling("", {"": Parts(_year(year), month, int(day))})


def _year(text: str) -> int:
    """The years 0000 and 0001 are placeholders, as 9999 is, and 0020 is a slip. None has a century left open."""
    year = int(text)
    return year if len(text) == 2 or year >= 100 else 9999 if year < 2 else 100


@cache
def _month(word: str) -> int | None:
    """A name, or three or more letters that begin the names of one month only."""
    months = [at for at, names in enumerate(_MONTHS, 1) if any(name.startswith(word) for name in names.split())]
    return months[0] if len(months) == 1 and len(word) >= 3 else None
