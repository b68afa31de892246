"""Each patient's outcome under the study's endpoint, and who has none that can be trusted."""

from itertools import product

import numpy as np

from fedntcp_client.cohort.screening import Screening
from fedntcp_client.cohort.times import read_months, read_times
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules
from fedntcp_common.io.errors import InputError
from fedntcp_common.outcomes.endpoint import GRADE_RANGE, Endpoint
from fedntcp_common.outcomes.observed import Grades, Outcomes
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.variables.declarations import Variable

_ENOUGH_FOR_A_PATTERN = 5


def read_outcome(
    clinical: ClinicalTable, endpoint: Endpoint, variables: dict[str, Variable], screening: Screening
) -> Outcomes:
    """For each row of the table. The rows where it is not known are excluded."""
    if endpoint.time:
        return read_times(clinical, endpoint, variables, screening)
    try:
        thresholds = np.array([[endpoint.threshold(visit, variables)] for visit in endpoint.visits])
    except ValueError as error:
        raise InputError(f"The study's outcome: {error}") from None
    for visit in endpoint.visits:
        if clinical.settings(visit).start:
            raise InputError(f"The site file derives '{visit}' from dates, but it is an outcome. Name its column.")
    visits = [clinical.read(visit, _visit_rules(endpoint, visit, variables)) for visit in endpoint.visits]
    for column in visits:
        screening.exclude_invalid(column)
    grades = np.array([column.values for column in visits])
    recorded = np.isfinite(grades)
    _refuse_yes_no_as_grades(clinical, endpoint, grades, thresholds)
    event: Bools = np.asarray((grades >= thresholds).any(axis=0))
    screening.exclude_empty(visits[-1], ExclusionReason.MISSING_OUTCOME, among=~np.asarray(recorded.any(axis=0)))

    if endpoint.onset and endpoint.follow_up and endpoint.min_follow_up_months:
        _refuse_last_contact_as_onset(clinical, endpoint.onset, endpoint.follow_up)
        onset = read_months(clinical, endpoint.onset, variables, screening, may_be_empty=not event.any())
        screening.exclude_empty(onset, ExclusionReason.MISSING_OUTCOME, among=event)
        event &= onset.values <= endpoint.min_follow_up_months
    must_qualify = ~event if endpoint.keep_early_events else np.ones_like(event)

    for at, visit in enumerate(endpoint.visits):
        if visit in endpoint.required_visits:
            never_returned = ~np.asarray(recorded[at:].any(axis=0))
            screening.exclude_empty(visits[at], ExclusionReason.SHORT_FOLLOW_UP, among=must_qualify & never_returned)
            screening.exclude_empty(visits[at], ExclusionReason.MISSING_OUTCOME, among=must_qualify)

    if endpoint.follow_up and endpoint.min_follow_up_months:
        follow_up = read_months(clinical, endpoint.follow_up, variables, screening, may_be_empty=False)
        screening.exclude_empty(follow_up, ExclusionReason.MISSING_OUTCOME, among=must_qualify)
        months = follow_up.values
        short = must_qualify & (months < endpoint.min_follow_up_months)
        _refuse_time_to_event(clinical, endpoint.follow_up, short, event)
        for index in np.flatnonzero(short).tolist():
            detail = f"followed for {months[index]:g} months, of the {endpoint.min_follow_up_months:g} required"
            screening.exclude(index, ExclusionReason.SHORT_FOLLOW_UP, detail)
    worst = np.nan_to_num(np.fmax.reduce(grades)).astype(np.int64)
    return Grades(event, worst, worst) if endpoint.ordinal else Outcomes(event)


def _refuse_yes_no_as_grades(clinical: ClinicalTable, endpoint: Endpoint, grades: Floats, thresholds: Floats) -> None:
    """A column that already says whether the grade was reached would give no events at all."""
    if any(clinical.settings(visit).codes for visit in endpoint.visits) or thresholds.min() <= 1:
        return
    if (grades == 1).sum() >= _ENOUGH_FOR_A_PATTERN and np.nanmax(grades) == 1:
        raise clinical.fault(
            endpoint.visits[0],
            f"no grade is above 1, yet an event is grade {endpoint.min_grade} or worse. Under "
            f'[columns."{endpoint.visits[0]}"] in the site file, give codes that say which grades 0 and 1 stand for.',
        )


def _refuse_time_to_event(clinical: ClinicalTable, name: str, short: Bools, event: Bools) -> None:
    """In a table made for survival analysis, time stops at the event, and the rule would drop the early events."""
    lost_events = int((short & event).sum())
    if lost_events < _ENOUGH_FOR_A_PATTERN or event.all():
        return
    if short[event].mean() - short[~event].mean() > 0.5:
        raise clinical.fault(
            name,
            f"follow-up is too short for {lost_events} of the {event.sum()} patients with an event, and for few of the "
            "others, so it seems to stop at the event. Use the time to the last assessment, "
            "or set keep_early_events = true in the study's [outcome].",
        )


def _refuse_last_contact_as_onset(clinical: ClinicalTable, onset: str, follow_up: str) -> None:
    """An event whose date is not known would be put at the last contact, and might then count as none."""
    ends = clinical.settings(onset).ends
    if len(ends) > 1 and any(clinical.same_cells(*own) for own in product(ends, clinical.settings(follow_up).ends)):
        raise InputError(
            f"In the site file, '{onset}' can end at a date that also ends '{follow_up}'. It is the time to the event, "
            f'so list only dates of the event in to, under [columns."{onset}"].'
        )


def _visit_rules(endpoint: Endpoint, visit: str, variables: dict[str, Variable]) -> Rules:
    variable = variables.get(visit, Variable())
    if endpoint.min_grade is None and not endpoint.ordinal:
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
        whole_numbers, bounds = endpoint.ordinal or variable.range is None, variable.range or GRADE_RANGE
    return Rules(
        variable if variable.levels else Variable(unit=variable.unit, range=bounds),
        remedy,
        whole_numbers,
        decides_outcome=True,
        may_be_empty=len(endpoint.visits) > 1 and visit not in endpoint.required_visits,
    )
