"""The units that a site's column can be converted between."""

import re
import unicodedata

from fedntcp_common.outcomes.time_units import MONTHS_IN

_UNIT_SIZES: tuple[dict[str, float], ...] = (
    MONTHS_IN,
    {"gy": 100, "cgy": 1},
    {"cc": 1000, "cm3": 1000, "ml": 1000, "mm3": 1},
    {"%": 1, "percent": 1, "fraction": 100},
    {"m": 1000, "cm": 10, "mm": 1},
    {"kg": 1, "lb": 0.45359237},
)


def normalised_unit(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().strip()


def conversion(source: str, target: str) -> float | None:
    """The factor from one unit to another, or None where there is none."""
    source, target = normalised_unit(source), normalised_unit(target)
    for sizes in _UNIT_SIZES:
        if source in sizes and target in sizes:
            return sizes[source] / sizes[target]
    return 1 if source == target else None


def rival_unit(header: str, unit: str) -> str | None:
    """Another unit that a header names: days in `follow_up_days` for months, or cc in `V20 (cc)` for %."""
    words = re.findall(r"[a-z]{2,}3?|%", normalised_unit(header))
    bracketed = re.findall(r"[(\[]\s*([a-z]{2,}3?|%)\s*[)\]]", normalised_unit(header))
    named = [word for word in bracketed if any(word in sizes for sizes in _UNIT_SIZES)]
    named = named or [word for word in words if conversion(word, unit)]
    return None if any(conversion(word, unit) == 1 for word in named) else next(iter(named), None)
