"""A time or an age from two dates. The dates go no further than this."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np

from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.tables.dates import Dates, read_dates
from fedntcp_client.intake.tables.redcap import Events
from fedntcp_client.intake.tables.table import are_many
from fedntcp_client.intake.tables.table_settings import DateSettings
from fedntcp_client.intake.tables.units import conversion
from fedntcp_common.io.errors import InputError, shortened
from fedntcp_common.outcomes.observed import CENSORED, COMPETING, EVENT
from fedntcp_common.statistics.arrays import Bools, Floats

_CENTURY_DAYS = 36_525
_LONGEST_LIFE_DAYS = 1.2 * _CENTURY_DAYS
_SHARED_FAULT = 3
_NEARLY_ALL = 0.8
_STATUSES = ("censored", "an event", "a competing event")


@dataclass(frozen=True)
class _DateColumn:
    """By patient."""

    name: str
    header: str
    cells: list[str]
    days: Floats
    invalid: dict[int, str]
    open_century: Bools
    open_origin: bool
    """It has day counts, and no setting says from which day."""
    has_calendar_dates: bool

    def show(self, index: int) -> str:
        return f"'{shortened(self.cells[index], 60)}' of '{self.header}'"


def read_duration(clinical: ClinicalTable, name: str, rules: Rules, status: Floats | None = None) -> TableColumn:
    """The time from one date to the earliest of others, in the study's unit. As `ClinicalTable.read` otherwise.

    With the `status` of a time to event, the time of a patient who had an event ends at that event's date.
    """
    settings, variable, table = clinical.settings(name), rules.variable, clinical.table
    assert settings.start
    if (per_day := conversion("days", variable.unit or "")) is None:
        raise InputError(
            f"The site file derives '{name}' from dates, so the study must declare it as a time. Under "
            f'[variables."{name}"] in the study, give unit = "days", "weeks", "months" or "years".'
        )
    events = Events(table.ungrouped) if table.ungrouped else None
    start, *ends = columns = [
        _read_column(clinical, events, name, own, rules) for own in (settings.start, *settings.ends)
    ]
    _refuse_open_origin(clinical, columns)
    end_days = np.array([end.days for end in ends])
    invalid = {index: problem for column in reversed(columns) for index, problem in column.invalid.items()}
    if status is not None:
        end_days, conflicts = _ends_by_status(ends, end_days, status)
        if len(conflicts := {at: own for at, own in conflicts.items() if at not in invalid}) >= _SHARED_FAULT:
            raise InputError(
                f"{table.place(min(conflicts))}: {conflicts[min(conflicts)]}. In all, the status and the dates of "
                f"{len(conflicts)} patients disagree. Correct them, or the entry '{name}' under [columns] in the site "
                "file."
            )
        invalid |= conflicts
    earliest = np.nan_to_num(end_days, nan=np.inf).argmin(axis=0)
    days = np.fmin.reduce(end_days) - start.days
    days[list(invalid)] = np.nan

    lowest, highest = variable.range or (0, _LONGEST_LIFE_DAYS * per_day)

    def is_plausible(days: Floats) -> Bools:
        """To within a day, since an 18th birthday can come after 17.999 years of 365.25 days."""
        return (days >= max(lowest / per_day - 1, 0)) & (days <= highest / per_day + 1)

    def period(index: int) -> str:
        return f"from {start.show(index)} to {ends[earliest[index]].show(index)}"

    open_end = np.array([end.open_century for end in ends])[earliest, np.arange(len(days))]
    doubtful = start.open_century & is_plausible(days + _CENTURY_DAYS) | open_end & is_plausible(days - _CENTURY_DAYS)
    if doubtful.any():
        index = int(doubtful.argmax())
        raise InputError(
            f"{table.place(index)}: the century of a two-digit year cannot be told, {period(index)}. Write the years "
            f'in full or, under [columns."{name}"] in the site file, give the first year that they can mean, as in '
            "earliest_year = 1925."
        )
    outside = f"is outside the range {lowest:g} to {highest:g} {variable.unit}"
    for index in np.flatnonzero(np.isfinite(days) & ~is_plausible(days)).tolist():
        invalid[index] = f"the time {period(index)} {'ends before it starts' if days[index] < 0 else outside}"
        days[index] = np.nan

    valid = int(np.isfinite(days).sum())
    if invalid and are_many(len(invalid), len(invalid) + valid):
        raise InputError(
            f"{table.place(min(invalid))}: {invalid[min(invalid)]}. In all, {len(invalid)} of {len(invalid) + valid} "
            f"times cannot be used. Correct the dates, or the entry '{name}' under [columns] in the site file."
        )
    if not valid and not rules.may_be_empty:
        raise InputError(
            f"{table.source}: no patient has both dates of '{name}'. Fill them in, or correct the site file."
        )
    return TableColumn(f"{start.header}' to '{' or '.join(end.header for end in ends)}", days * per_day, invalid)


def _ends_by_status(ends: list[_DateColumn], days: Floats, status: Floats) -> tuple[Floats, dict[int, str]]:
    """The dates that can end each patient's time, and the patients whose dates contradict their status.

    A column dates a kind of event if hardly anyone whose status rules that event out has a date in it. Otherwise a
    last visit would stand in for the later day of death, or for an event whose date is missing.
    """
    chosen, dated, conflicts = days.copy(), np.isfinite(days), {}
    unused = np.ones(len(ends), bool)
    for cause, ruled_out in ((EVENT, np.isin(status, (CENSORED, COMPETING))), (COMPETING, status == CENSORED)):
        has_it = status == cause
        with_it, without = dated[:, has_it].sum(axis=1), dated[:, ruled_out].sum(axis=1)
        own = unused & (with_it >= _NEARLY_ALL * (with_it + without)) & (2 * without < ruled_out.sum()) & (with_it > 0)
        has_date = dated[own].any(axis=0)
        if 2 * has_date[has_it].sum() <= has_it.sum():
            continue
        unused &= ~own
        chosen[np.ix_(~own, has_it)] = np.nan
        usual = np.bincount(np.nanargmin(chosen[:, has_it & has_date], axis=0)).argmax()
        for index in np.flatnonzero(has_it & ~has_date).tolist():
            conflicts[index] = f"the status says {_STATUSES[cause]}, but '{ends[usual].header}' has no date"
        end = np.fmin.reduce(chosen)
        came_first = ruled_out & (days[usual] <= end) | (status == EVENT) & ~has_it & (days[usual] < end)
        for index in np.flatnonzero(came_first).tolist():
            conflicts[index] = f"the status says {_STATUSES[int(status[index])]}, despite {ends[usual].show(index)}"
    return chosen, conflicts


def _read_column(clinical: ClinicalTable, events: Events | None, variable: str, name: str, rules: Rules) -> _DateColumn:
    file = clinical.table.ungrouped or clinical.table
    header, own = clinical.header(name), clinical.settings(name)
    settings = DateSettings.combined(file.settings, clinical.settings(variable), own)
    try:
        cells = file.cells(header)
    except InputError as error:
        raise InputError(f"{error} Correct the entry '{variable}' under [columns] in the site file.") from None
    for row in file.broken:
        cells[row] = ""

    def show(text: str) -> str:
        return f"'{shortened(text, 60)}' in row {file.row_numbers[cells.index(text)]}"

    try:
        dates = read_dates(dict.fromkeys(cells), settings, show, date.today())
    except ValueError as error:
        raise clinical.fault(name, str(error)) from None
    if events:
        cells = _one_for_each_patient(clinical, events, name, cells, dates)
    invalid = {
        index: f"'{shortened(cell, 60)}' of '{header}' {dates.problems[cell]}"
        for index, cell in enumerate(cells if dates.problems else ())
        if cell in dates.problems
    }
    days = np.array([dates.days.get(cell, np.nan) for cell in cells], np.float64)
    # Leaving out everyone with one code, or with a date of an event, would change the cohort and not just trim it.
    is_shared = rules.decides_outcome and max(Counter(invalid.values()).values(), default=0) >= _SHARED_FAULT
    if is_shared or (len(invalid) >= 3 and are_many(len(invalid), len(invalid) + int(np.isfinite(days).sum()))):
        raise InputError(
            f"{clinical.table.place(min(invalid))}: {invalid[min(invalid)]}. In all, {len(invalid)} dates of that "
            "column cannot be used. Correct them, or list what means 'not known' in missing, in the site file."
        )
    return _DateColumn(
        name,
        header,
        cells,
        days,
        invalid,
        open_century=np.fromiter(map(dates.open_century.__contains__, cells), np.bool_, len(cells)),
        open_origin=bool(dates.serials) and settings.serial_dates is None,
        has_calendar_dates=len(dates.days) > (0 if settings.serial_dates else len(dates.serials)),
    )


def _one_for_each_patient(
    clinical: ClinicalTable, events: Events, name: str, cells: list[str], dates: Dates
) -> list[str]:
    """Entries are compared as days. One that cannot be read may be the latest or the earliest, so it is chosen."""
    settings = clinical.settings(name)
    unreadable = date.max if settings.instance == "highest" else date.min
    days = dates.days | dict.fromkeys(dates.problems, unreadable.toordinal())
    try:
        rows = events.choose([str(days.get(cell, "")) for cell in cells], settings, bool, one_event=False)
    except ValueError as error:
        raise clinical.fault(
            name,
            f'{error} under [columns."{name}"] in the site file. '
            'There, instance = "highest" takes the latest date, and "lowest" the earliest.',
        ) from None
    return ["" if row is None or at in clinical.table.broken else cells[row] for at, row in enumerate(rows)]


def _refuse_open_origin(clinical: ClinicalTable, columns: list[_DateColumn]) -> None:
    """Between two day counts, the day that they count from does not matter."""
    counted = next((column for column in columns if column.open_origin), None)
    if counted and any(column.has_calendar_dates for column in columns):
        raise clinical.fault(
            counted.name,
            "it has numbers in place of dates, and the day that they count from cannot be told. Format them as dates "
            'or, if they are from Excel or LibreOffice, give serial_dates = "1900" under [table] in the site file '
            '("1904" for a workbook with the 1904 date system).',
        )
