"""A column of dates, read as a whole, since only the whole shows the order of day and month."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import date

from fedntcp_client.intake.tables.codes import is_long_code, is_not_known
from fedntcp_client.intake.tables.date_spellings import Parts, Spelling, spelling_of, without_time
from fedntcp_client.intake.tables.table_settings import DateSettings
from fedntcp_common.variables.declarations import normalised_code

_SERIAL = re.compile(r"(\d{4,5})(?:[.,]\d+)?", re.ASCII)
_DAY_ZERO = {"1900": date(1899, 12, 30).toordinal(), "1904": date(1904, 1, 1).toordinal()}
_PLACEHOLDER_YEARS = {
    1111,
    1582,
    1753,
    1800,
    1899,
    2222,
    *range(2995, 3001),
    4000,
    4712,
    7777,
    8888,
    *range(9995, 10000),
}
_PLACEHOLDER_DAYS = {(1900, 0, 0), (1900, 1, 0), (1900, 1, 1), (1901, 1, 1), (1904, 1, 1), (2099, 12, 31), (99, 99, 99)}
_PLACEHOLDER_TEXTS = {"", "0", "1", "2958465", "00.00.00", "00/00/00", "00-00-00"}
"""A spreadsheet's first and last days among them."""
_SHORTENED_PLACEHOLDERS = {(0, 1, 1), (99, 12, 30), (99, 12, 31)}
_NO_DATE = "is not a date"


@dataclass
class Dates:
    """By the text of the cell. A text that means 'not known' is in none of these."""

    days: dict[str, int] = field(default_factory=dict)
    """As `date.toordinal` counts them."""
    problems: dict[str, str] = field(default_factory=dict)
    open_century: set[str] = field(default_factory=set)
    """Two-digit years that no setting places. They are read as the latest year that is not in the future."""
    serials: set[str] = field(default_factory=set)


def read_dates(cells: Collection[str], settings: DateSettings, show: Callable[[str], str], today: date) -> Dates:
    """Raises ValueError where the order cannot be trusted. `show` names a cell's text and row for that message."""
    missing = set(map(normalised_code, settings.missing))
    bare = {cell: without_time(cell) for cell in cells if not (missing and normalised_code(cell) in missing)}
    cell_of = {text: cell for cell, text in reversed(bare.items())}
    texts = [text for text in dict.fromkeys(bare.values()) if text not in _PLACEHOLDER_TEXTS]
    parts = _serials(texts, settings)
    serials = set(parts)
    spellings = {
        text: spelling_of(text, year_first=settings.date_order == "ymd") for text in texts if text not in serials
    }
    problems = {
        text: _NO_DATE
        for text, own in spellings.items()
        if not (own or is_not_known(text, among_numbers=True) or is_not_known(text, among_numbers=False))
    }
    known = {
        text: own for text, own in spellings.items() if own and not any(map(_is_placeholder, own.readings.values()))
    }
    parts |= {text: own.readings[""] for text, own in known.items() if "" in own.readings}
    unsettled = {text: own for text, own in known.items() if "" not in own.readings}
    ordered = _in_order(unsettled, settings.date_order, lambda text: show(cell_of[text]))
    _refuse_half_converted(parts, ordered, lambda text: show(cell_of[text]))
    problems |= {text: _NO_DATE for text in unsettled if text not in ordered}

    days = {}
    for text, own in (parts := parts | ordered).items():
        day = _as_date(own, settings, today)
        if isinstance(day, str):
            problems[text] = day
        elif missing and day.isoformat() in missing:
            continue
        elif day.toordinal() > today.toordinal() + 1:  # the table may come from another time zone
            problems[text] = "is in the future"
        else:
            days[text] = day.toordinal()
    dates = Dates(
        days={cell: days[text] for cell, text in bare.items() if text in days},
        problems={cell: problems[text] for cell, text in bare.items() if text in problems},
    )
    dates.serials = {cell for cell in dates.days if bare[cell] in serials}
    if settings.earliest_year is None:
        dates.open_century = {cell for cell in dates.days if parts[bare[cell]].year < 100}
    return dates


def _serials(texts: list[str], settings: DateSettings) -> dict[str, Parts]:
    """A spreadsheet's day counts. Those of four digits, before 1927, count only among longer ones that are no years."""
    numbers = {text: int(match[1]) for text in texts if (match := _SERIAL.fullmatch(text))}
    lowest = 3001 if sum(number >= 10_000 for number in numbers.values()) > len(numbers) / 2 else 10_000
    zero = _DAY_ZERO[settings.serial_dates or "1900"]
    days = {text: date.fromordinal(zero + n) for text, n in numbers.items() if n >= lowest and not is_long_code(n)}
    return {text: Parts(day.year, day.month, day.day) for text, day in days.items()}


def _is_placeholder(parts: Parts) -> bool:
    return parts.year in _PLACEHOLDER_YEARS or parts in _PLACEHOLDER_DAYS


def _in_order(spellings: dict[str, Spelling], declared: str | None, show: Callable[[str], str]) -> dict[str, Parts]:
    """Dates with another separator may come from another program, so they prove nothing about each other."""
    possible = {
        text: fitting
        for text, own in spellings.items()
        if (fitting := {order: parts for order, parts in own.readings.items() if _could_be_a_date(parts)})
    }
    day_first, month_first = (
        next((text for text, own in possible.items() if order in own and other not in own), None)
        for order, other in (("dmy", "mdy"), ("mdy", "dmy"))
    )
    if day_first and month_first and declared != "ymd":
        raise ValueError(
            f"its dates mix two orders: {show(day_first)} has the day first, and {show(month_first)} the month. "
            "The others cannot be told. Write them all in one order or, if the year comes first, "
            'give date_order = "ymd" under [table] in the site file.'
        )
    if declared:
        for text, own in possible.items():
            if declared not in own and own.keys() != {"ymd"}:
                raise ValueError(
                    f'{show(text)} does not fit date_order = "{declared}" of the site file. Correct the one that is '
                    "wrong. A column can have its own date_order, under [columns]."
                )
        return {text: own[declared] for text, own in possible.items() if declared in own}

    orders: dict[str, set[str]] = {}
    for text, own in possible.items():
        if own.keys() != {"ymd"}:  # 31/02/20 may be a slip, and must not turn the column round
            orders.setdefault(spellings[text].separator, set(own)).intersection_update(own)
    chosen = {}
    for text, own in possible.items():
        fitting_orders = orders.get(spellings[text].separator, {"ymd"})
        if own.keys() == {"ymd"} and "ymd" not in fitting_orders:
            continue
        readings = {own[order] for order in fitting_orders if order in own}
        if len(readings) != 1 or own.keys() == {"ymd"}:
            what = "day, month and year" if "ymd" in fitting_orders else "day and month"
            raise ValueError(
                f"the order of {what} cannot be told, as in {show(text)}. Give it in the site file, under [table]: "
                'date_order = "dmy" (day first), "mdy" (month first) or "ymd" (year first).'
            )
        chosen[text] = readings.pop()
    return chosen


def _could_be_a_date(parts: Parts) -> bool:
    return (parts.month <= 12 or parts.month == 99) and (parts.day <= 31 or parts.day == 99)


def _refuse_half_converted(settled: dict[str, Parts], ordered: dict[str, Parts], show: Callable[[str], str]) -> None:
    """A spreadsheet that expects the other order swaps the dates that it can, and leaves the rest as text."""
    if not ordered or any(own.day <= 12 for own in ordered.values()) or any(own.day > 12 for own in settled.values()):
        return
    if swapped := next((text for text, own in settled.items() if own.day not in (0, own.month)), None):
        raise ValueError(
            f"a spreadsheet seems to have swapped day and month: all dates up to the 12th are written like "
            f"{show(swapped)}, and all later ones like {show(next(iter(ordered)))}. Export the column again as text "
            "or, if the dates are right, write them all in one way."
        )


def _as_date(parts: Parts, settings: DateSettings, today: date) -> date | str:
    """Text says what is wrong."""
    year, month, day = parts
    if parts in _SHORTENED_PLACEHOLDERS:
        return "may be a date, or a placeholder for 'not known'. Write its year in full"
    if year < 100 and settings.earliest_year:
        year = settings.earliest_year + (year - settings.earliest_year) % 100
    elif year < 100:
        year = today.year - (today.year - year) % 100
        year -= 100 if (year, month, day) > (today.year, today.month, today.day) else 0
    if year < 1880 or year > 2200:
        return _NO_DATE
    if month in (0, 99) or day in (0, 99):
        if settings.partial_dates != "middle":
            return 'is not a whole date (partial_dates = "middle" in the site file would take the middle of its period)'
        month, day = (7, 2) if month in (0, 99) else (month, 15)
    try:
        return date(year, month, day)
    except ValueError:
        return _NO_DATE
