"""Follow-up times, and the outcome of a time-to-event study."""

from dataclasses import replace

import numpy as np

from fedntcp_client.cohort.durations import read_duration
from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.tables.units import conversion
from fedntcp_common.io.errors import InputError
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.outcomes.observed import CENSORED, COMPETING, Times
from fedntcp_common.outcomes.time_units import months_in
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.variables.declarations import Variable

_LONGEST_FOLLOW_UP_MONTHS = 600
_RARE_FOLLOW_UP_MONTHS = 300
_ENOUGH_FOR_A_PATTERN = 5
_OTHER_UNIT = 6
"""Follow-up so many times longer or shorter than the horizon may be in another unit."""


def read_times(
    clinical: ClinicalTable, endpoint: Endpoint, variables: dict[str, Variable], screening: Screening
) -> Times:
    """For each row of the table. The rows without a time and a status are excluded."""
    assert endpoint.time and endpoint.event and endpoint.horizon
    unit = endpoint.time_unit(variables)
    status = _read_status(clinical, endpoint.event, variables.get(endpoint.event, Variable()))
    declared = variables.get(endpoint.time, Variable())
    time = _read_time(clinical, endpoint.time, declared, unit, may_be_empty=False, status=status.values)
    _refuse_gaps_by_outcome(clinical, endpoint, time.values, status.values)
    for column in (time, status):
        screening.exclude_invalid(column)
        screening.exclude_empty(column, ExclusionReason.MISSING_OUTCOME)
    for index in np.flatnonzero(time.values == 0).tolist():
        screening.exclude(index, ExclusionReason.SHORT_FOLLOW_UP, f"the time in column '{time.header}' is zero")
    _refuse_other_unit(clinical, endpoint.time, time.values[time.values > 0], endpoint.horizon, unit)
    # A converted or derived time can miss the horizon that it sits on.
    times = np.where(np.isclose(time.values, endpoint.horizon, 1e-9, 0), endpoint.horizon, time.values)
    return Times.of(times, np.nan_to_num(status.values).astype(np.int64), endpoint.horizon)


def read_months(
    clinical: ClinicalTable, name: str, variables: dict[str, Variable], screening: Screening, *, may_be_empty: bool
) -> TableColumn:
    """To the nearest tenth, so that 365 days and 52 weeks are 12 months."""
    declared = variables.get(name, Variable())
    unit = declared.unit or "months"
    if declared.levels or (to_months := conversion(unit, "months")) is None:
        raise InputError(f"The study's [variables.{name}] must be a time, in days, weeks, months or years.")
    column = _read_time(clinical, name, declared, unit, may_be_empty=may_be_empty)
    screening.exclude_invalid(column)
    return replace(column, values=np.round(column.values * to_months, 1))


def _read_time(
    clinical: ClinicalTable,
    name: str,
    declared: Variable,
    unit: str | None,
    *,
    may_be_empty: bool,
    status: Floats | None = None,
) -> TableColumn:
    longest = _LONGEST_FOLLOW_UP_MONTHS / (conversion(unit or "days", "months") or 1)
    remedy = (
        f'It must be a time in {unit}. For another unit, give unit under [columns."{name}"] in the site file.'
        if unit
        else "It must be a time, in the unit of the study's horizon."
    )
    variable = Variable(unit=unit, range=declared.range or (0, longest))
    rules = Rules(
        variable, remedy, decides_outcome=True, may_be_empty=may_be_empty, has_default_range=not declared.range
    )
    return read_duration(clinical, name, rules, status) if clinical.settings(name).start else clinical.read(name, rules)


def _read_status(clinical: ClinicalTable, name: str, declared: Variable) -> TableColumn:
    meaning = "0 is censored, 1 the event and 2 a competing event"
    place = f'under [columns."{name}"] in the site file'
    rules = Rules(
        declared if declared.levels else Variable(range=(CENSORED, COMPETING)),
        f"In a status, {meaning}. For other codes, give codes or missing {place}.",
        whole_numbers=True,
        decides_outcome=True,
    )
    column = clinical.read(name, rules)
    says_so = declared.levels or declared.range or clinical.settings(name).codes
    if COMPETING in column.values and CENSORED not in column.values and not says_so:
        raise clinical.fault(
            name,
            f"it has no 0, but {meaning}. If 1 is censored and 2 the event, give codes = {{ 1 = 0, 2 = 1 }} {place}. "
            "If nobody is censored, give codes = { 1 = 1, 2 = 2 }.",
        )
    return column


def _refuse_gaps_by_outcome(clinical: ClinicalTable, endpoint: Endpoint, time: Floats, status: Floats) -> None:
    """A column that is filled in only at an event would leave a cohort in which nearly everyone has one."""
    assert endpoint.time and endpoint.event
    censored, others = np.isnan(time[status == CENSORED]), np.isnan(time[status > CENSORED])
    if censored.sum() >= _ENOUGH_FOR_A_PATTERN and others.size and censored.mean() - others.mean() > 0.5:
        raise clinical.fault(
            endpoint.time,
            f"{censored.sum()} of the {censored.size} censored patients have no time, and leaving them out would raise "
            "the risk. Give them the time, or the date, of their last contact.",
        )
    blank = np.isnan(status) & ~np.isnan(time)
    if blank.sum() >= _ENOUGH_FOR_A_PATTERN and others.size and not censored.size:
        raise clinical.fault(
            endpoint.event, f"{blank.sum()} patients have no status, and none has 0. Write 0 for the censored patients."
        )


def _refuse_other_unit(clinical: ClinicalTable, name: str, times: Floats, horizon: float, unit: str | None) -> None:
    """Nothing else would notice one hospital's months beside the others' years."""
    settings, place = clinical.settings(name), f'under [columns."{name}"] in the site file'
    if not times.size or (unit and (settings.unit or settings.start)):
        return
    median, long = np.quantile(times, [0.5, 0.9])
    found = f"its median is {median:g} and its longest {times.max():g}"
    too_short = _OTHER_UNIT * times.max() <= horizon
    if unit and (too_short or long * months_in(unit) > _RARE_FOLLOW_UP_MONTHS):
        raise clinical.fault(name, f'{found}, which is unlikely in {unit}. Say what it is in, as unit = "..." {place}.')
    if not unit and (settings.unit or too_short or median >= _OTHER_UNIT * horizon or long >= 12 * horizon):
        found = f"the site file gives its unit as {settings.unit}" if settings.unit else found
        raise clinical.fault(
            name,
            f"{found}, but the study's horizon of {horizon:g} has no unit. Ask for one in the study, under "
            f'[variables."{name}"]. If this column has another, give it {place}.',
        )
