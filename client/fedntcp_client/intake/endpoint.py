"""Each patient's outcome under the study's endpoint, and who has none that can be trusted."""

import numpy as np

from fedntcp_client.intake.clinical_table import ClinicalTable, Column, Rules
from fedntcp_client.intake.screening import Screening
from fedntcp_common.arrays import Bools, Floats
from fedntcp_common.errors import InputError
from fedntcp_common.exclusions import ExclusionReason
from fedntcp_common.variables import GRADE_RANGE, Endpoint, Variable

_MONTHS = Variable(unit="months", range=(0, 600))


def read_outcome(
    clinical: ClinicalTable, endpoint: Endpoint, variables: dict[str, Variable], screening: Screening
) -> Bools:
    """Whether each row of the table had an event. The rows where that is not known are excluded."""
    try:
        thresholds = np.array([[endpoint.threshold(visit, variables)] for visit in endpoint.visits])
    except ValueError as error:
        raise InputError(f"The study's outcome: {error}") from None
    visits = [clinical.read(visit, _visit_rules(endpoint, visit, variables)) for visit in endpoint.visits]
    for column in visits:
        screening.exclude_invalid(column)
    grades = np.array([column.values for column in visits])
    recorded = np.isfinite(grades)
    event: Bools = np.asarray((grades >= thresholds).any(axis=0))
    screening.exclude_empty(visits[-1], ExclusionReason.MISSING_OUTCOME, among=~np.asarray(recorded.any(axis=0)))

    if endpoint.onset and endpoint.min_follow_up_months:
        onset = _read_months(clinical, endpoint.onset, screening, may_be_empty=not event.any())
        screening.exclude_empty(onset, ExclusionReason.MISSING_OUTCOME, among=event)
        event &= _to_tenths(onset.values) <= endpoint.min_follow_up_months
    must_qualify = ~event if endpoint.keep_early_events else np.ones_like(event)

    for at, visit in enumerate(endpoint.visits):
        if visit in endpoint.required_visits:
            never_returned = ~np.asarray(recorded[at:].any(axis=0))
            screening.exclude_empty(visits[at], ExclusionReason.SHORT_FOLLOW_UP, among=must_qualify & never_returned)
            screening.exclude_empty(visits[at], ExclusionReason.MISSING_OUTCOME, among=must_qualify)

    if endpoint.follow_up and endpoint.min_follow_up_months:
        follow_up = _read_months(clinical, endpoint.follow_up, screening, may_be_empty=False)
        screening.exclude_empty(follow_up, ExclusionReason.MISSING_OUTCOME, among=must_qualify)
        months = _to_tenths(follow_up.values)
        for index in np.flatnonzero(must_qualify & (months < endpoint.min_follow_up_months)).tolist():
            detail = f"followed for {months[index]:g} months, of the {endpoint.min_follow_up_months:g} required"
            screening.exclude(index, ExclusionReason.SHORT_FOLLOW_UP, detail)
    return event


def _visit_rules(endpoint: Endpoint, visit: str, variables: dict[str, Variable]) -> Rules:
    variable = variables.get(visit, Variable())
    if endpoint.min_grade is None:
        remedy = (
            "An outcome is 0 or 1. For grades, give min_grade in the study's [outcome]; "
            f'for other codes, give codes or missing under [columns."{visit}"] in the site file.'
        )
        whole_numbers, bounds = True, (0.0, 1.0)
    else:
        remedy = (
            f'Give codes or missing under [columns."{visit}"] in the site file, '
            f"or declare the scale in the study, under [variables.{visit}]."
        )
        whole_numbers, bounds = variable.range is None, variable.range or GRADE_RANGE
    return Rules(
        variable if variable.levels else Variable(unit=variable.unit, range=bounds),
        remedy,
        whole_numbers,
        decides_outcome=True,
        may_be_empty=len(endpoint.visits) > 1 and visit not in endpoint.required_visits,
    )


def _read_months(clinical: ClinicalTable, name: str, screening: Screening, *, may_be_empty: bool) -> Column:
    column = clinical.read(name, Rules(_MONTHS, decides_outcome=True, may_be_empty=may_be_empty))
    screening.exclude_invalid(column)
    return column


def _to_tenths(months: Floats) -> Floats:
    """So that 365 days and 52 weeks are 12 months."""
    return np.round(months, 1)
