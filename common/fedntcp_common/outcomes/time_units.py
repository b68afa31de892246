"""The units of a follow-up time."""

_DAY = 12 / 365.25
MONTHS_IN = {
    name + ending: months
    for name, months in {"day": _DAY, "week": 7 * _DAY, "month": 1.0, "year": 12.0}.items()
    for ending in ("s", "")
}


def months_in(unit: str) -> float:
    if (months := MONTHS_IN.get(unit.strip().casefold())) is None:
        raise ValueError(f"'{unit}' is not a unit of time. Use days, weeks, months or years")
    return months


def time_in_words(time: float, unit: str | None) -> str:
    """
    >>> time_in_words(1, "years"), time_in_words(1095, None)
    ('1 year', 'time 1095')
    """
    return f"{time:g} {unit.removesuffix('s')}{'' if time == 1 else 's'}" if unit else f"time {time:g}"
