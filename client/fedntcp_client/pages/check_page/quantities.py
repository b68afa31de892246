"""The values that the page lists for each patient: the columns of its table, and the rows of its summary."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.pages.check_page.flags import FlagKind
from fedntcp_client.pages.check_page.patients import Patient
from fedntcp_common.outcomes.endpoint import as_endpoint
from fedntcp_common.outcomes.observed import CENSORED, Grades, Outcomes, Times
from fedntcp_common.outcomes.time_units import time_in_words
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.terms import levels_of

_MOST_STUDY_COLUMNS = 12
_MOST_DECIMALS = {"Gy": 2, "cc": 2, "%": 1, "fraction": 3}


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    values: Floats
    """For each patient of the page, and NaN where there is none."""
    levels: Sequence[str] = ()
    of_study: bool = False
    in_table: bool = True
    flagged_as: tuple[FlagKind, str] | None = None
    """The kind and the structure of the flags that are about it."""

    @cached_property
    def _decimals(self) -> int:
        """Up to four digits for a usual value, without zeros that all values end in."""
        known = np.abs(self.values[np.isfinite(self.values) & (self.values != 0)])
        most = max(0, 3 - math.floor(math.log10(np.median(known)))) if len(known) else 0
        most = min(most, _MOST_DECIMALS.get(self.unit.rpartition(" ")[2], 9))
        return next((digits for digits in range(most) if np.array_equal(known.round(digits), known)), most)

    def text(self, value: float) -> str:
        if math.isnan(value):
            return ""
        return self.levels[int(value)] if self.levels else f"{value:.{self._decimals}f}"

    @cached_property
    def texts(self) -> list[str]:
        return list(map(self.text, self.values.tolist()))


def quantities_of(patients: list[Patient], cohort: Cohort | None, needs: DataNeeds | None) -> list[Quantity]:
    of_study = list(_of_study(patients, cohort, needs)) if cohort and needs else []
    if len(of_study) > _MOST_STUDY_COLUMNS:  # cluster sizes come by the 60, and would crowd out the rest
        listed = [index for index, own in enumerate(of_study) if not own.unit.endswith("fraction")][
            :_MOST_STUDY_COLUMNS
        ]
        of_study = [replace(own, in_table=index in listed) for index, own in enumerate(of_study)]
    has_doses = any(own.in_table and own.unit.endswith("Gy") for own in of_study)
    found = [*_of_courses(patients), *of_study, *_of_organs(patients, doses_in_table=not has_doses)]
    return [quantity for quantity in found if np.isfinite(quantity.values).any()]


def _of_study(patients: list[Patient], cohort: Cohort, needs: DataNeeds) -> Iterator[Quantity]:
    """The very numbers that the models get."""
    row_of = {patient: row for row, patient in enumerate(cohort.patient_ids)}
    rows = np.array([row_of.get(patient.id, -1) for patient in patients], np.int64)
    if cohort.outcomes:
        for own in _of_outcome(cohort.outcomes, needs):
            yield replace(own, values=np.append(own.values, np.nan)[rows], of_study=True)
    for predictor, values in cohort.columns.items():
        declared, metric = needs.variables.get(predictor.name, Variable()), metric_of(predictor)
        unit = metric.unit if metric else declared.unit or ""
        if metric and metric.depends_on_dose:
            unit = f"{'physical' if predictor.dose == 'physical' else 'EQD2'}, {unit}"
        levels = [declared.level_labels.get(level, level) for level in levels_of(predictor.name, needs.variables) or ()]
        yield Quantity(declared.label or predictor.name, unit, np.append(values, np.nan)[rows], levels, of_study=True)


def _of_outcome(outcomes: Outcomes, needs: DataNeeds) -> Iterator[Quantity]:
    """For each patient of the cohort."""
    assert needs.outcome
    endpoint, name, had = as_endpoint(needs.outcome), "Outcome", outcomes.event.astype(float)
    if isinstance(outcomes, Times):
        unit = endpoint.time_unit(needs.variables)
        yield Quantity("Time", unit or "", outcomes.time)
        yield Quantity("Event status", "", outcomes.status.astype(float), ("censored", "event", "competing event"))
        name = f"Event by {time_in_words(outcomes.horizon, unit)}"
        had[(outcomes.status == CENSORED) & (outcomes.time < outcomes.horizon)] = 2
    elif isinstance(outcomes, Grades):
        grades = endpoint.grades(needs.variables)
        names = [endpoint.grade_name(grade, needs.variables) for grade in grades]
        yield Quantity("Grade", "", (outcomes.lowest - grades[0]).astype(float), names)
    yield Quantity(name, "", had, ("no", "yes", "unknown"))


def _of_courses(patients: list[Patient]) -> Iterator[Quantity]:
    courses = [patient.seen and patient.seen.course for patient in patients]
    yield Quantity("Fractions", "", _field(courses, "fractions"), flagged_as=(FlagKind.FRACTIONS, ""))
    yield Quantity("Highest dose", "physical, Gy", _field(courses, "peak_gy"), flagged_as=(FlagKind.HIGHEST_DOSE, ""))


def _of_organs(patients: list[Patient], *, doses_in_table: bool) -> Iterator[Quantity]:
    organs = [{view.structure: view for view in patient.seen.organs} if patient.seen else {} for patient in patients]
    for structure in dict.fromkeys(structure for own in sorted(organs, key=len, reverse=True) for structure in own):
        views = [own.get(structure) for own in organs]
        yield Quantity(f"{structure} volume", "cc", _field(views, "volume_cc"), flagged_as=(FlagKind.VOLUME, structure))
        name, flagged_as = f"{structure} mean dose", (FlagKind.MEAN_DOSE, structure)
        eqd2_gy = _field(views, "mean_eqd2_gy")
        in_table = doses_in_table and not np.isfinite(eqd2_gy).any()
        yield Quantity(name, "physical, Gy", _field(views, "mean_gy"), in_table=in_table, flagged_as=flagged_as)
        if doses_in_table:
            yield Quantity(name, "EQD2, Gy", eqd2_gy)


def _field(records: Sequence[object], name: str) -> Floats:
    return np.array([getattr(record, name, None) for record in records], np.float64)
