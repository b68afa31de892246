"""Each model's risk under each of a patient's alternative plans, and the difference from the first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.intake.dicom.dose_types import ProtonRule
from fedntcp_client.intake.exports.sources import SETTLE, Sources
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.cached_work import map_cached
from fedntcp_client.intake.images.extraction import reading_of
from fedntcp_client.intake.images.image_matching import match_ids
from fedntcp_client.prediction.alternatives import Alternative, PlanRequest, find_alternatives, unused_plans
from fedntcp_client.prediction.courses import Course, added_elsewhere, course_of, same_dose, unequal_doses
from fedntcp_client.prediction.model_needs import depends_on_dose, needs_of, uses_dose
from fedntcp_client.prediction.patient_data import Given, PatientData, patient_data
from fedntcp_client.prediction.plan_doses import PlanDose, measure_plans
from fedntcp_client.prediction.predictions import in_words
from fedntcp_client.prediction.scoring import by_grade, cohort_rows, horizon_of, imputed_names, score
from fedntcp_client.prediction.stated_values import stated_values
from fedntcp_client.prediction.unusual_values import flags_of
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.published import find_model
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor


class Row(NamedTuple):
    """Of the CSV file."""

    patient_id: str
    model: str
    plan: str
    risk: float = math.nan
    risk_lower: float = math.nan
    risk_upper: float = math.nan
    difference: float = math.nan
    difference_lower: float = math.nan
    difference_upper: float = math.nan
    compared_with: str = ""
    grade_or_worse: int | None = None
    horizon: str = ""
    imputed: str = ""
    flags: str = ""
    problems: str = ""

    @property
    def title(self) -> str:
        grade = "" if self.grade_or_worse is None else f", grade {self.grade_or_worse} or worse"
        return self.model + grade + (self.horizon and f", by {self.horizon}")

    @property
    def risks(self) -> tuple[float, float, float]:
        return self.risk, self.risk_lower, self.risk_upper

    @property
    def differences(self) -> tuple[float, float, float]:
        return self.difference, self.difference_lower, self.difference_upper


@dataclass
class PatientPlan:
    """One patient's alternative."""

    key: str
    patient_id: str
    alternative: Alternative
    course: Course | None = None
    problem: str = ""
    flag: str = ""
    """These two hold for every model."""
    dvhs: dict[str, DifferentialDvh] = field(default_factory=dict)
    """In physical dose, by structure."""
    values: dict[tuple[str, Predictor], float] = field(default_factory=dict)
    """As each model saw them, by its name."""

    def sources(self, protons: ProtonRule) -> Sources:
        return self.alternative.sources(self.key, protons)


@dataclass(frozen=True)
class Comparison:
    data: PatientData
    models: dict[str, ModelFile]
    labels: list[str]
    plans: list[PatientPlan]
    rows: list[Row]


def compare(model_names: Sequence[str], given: Given, request: PlanRequest, progress: Progress | None) -> Comparison:
    models = _models(model_names)
    with patient_data(given, list(models.values())) as data:
        if not data.site.images:
            raise InputError(
                "Plans are compared from their exports. Name a folder of them, or a site file with images."
            )
        paths = [data.site.images] if data.has_site_file else given.paths
        alternatives = find_alternatives(request, paths, data.site.imaging, data.site.cache)
        spelled = {key: patient for own in reversed(alternatives) for key, patient in own.ids.items()}
        plans = [
            PatientPlan(key, spelled[key], own)
            for key in sorted(spelled, key=spelled.__getitem__)
            for own in alternatives
            if key in own.choices
        ]
        if not plans:
            raise InputError(f"{request.table}: names no plan. Put each plan's name in the column of its alternative.")
        needs = {name: _split(name, model, data) for name, model in models.items()}
        cohorts = {name: data.cohort(models[name], None, own.clinical) for name, own in needs.items()}
        _check_courses(plans, data, needs[next(iter(needs))].dose, request.whole_courses, progress)
        doses = _measure({name: own.dose for name, own in needs.items()}, plans, data, progress)
        labels = [own.label for own in alternatives]
        rows = [
            row
            for name, model in models.items()
            for row in _rows(name, model, needs[name].dose, cohorts[name], plans, doses[name], data, labels[0])
        ]
    return Comparison(data, models, labels, plans, sorted(rows, key=lambda row: row.patient_id))


def _models(names: Sequence[str]) -> dict[str, ModelFile]:
    """By the name of the file or folder, or as they were given where two are called the same."""
    if not names:
        raise InputError("Name at least one model. `fedntcp models` lists the published ones.")
    names = list(dict.fromkeys(names))
    short = [Path(name.removesuffix("model.toml")).resolve().name.removesuffix(".toml") for name in names]
    labels = short if len(set(short)) == len(short) else names
    return {label: find_model(name, Path()) for label, name in zip(labels, names, strict=True)}


class _Needs(NamedTuple):
    clinical: DataNeeds
    dose: DataNeeds


def _split(name: str, model: ModelFile, data: PatientData) -> _Needs:
    """A table's doses are those of one plan, so every dose comes from the exports."""
    needs, stated = needs_of(model), stated_values(model, data.given.values)
    if model.output != "risk":
        raise InputError(f"{name}: gives scores that rank patients, so a difference is not one of risk. Leave it out.")
    if not uses_dose(model):
        raise InputError(f"{name}: uses no dose metric, so it gives every plan the same risk. Leave it out.")
    for predictor in filter(depends_on_dose, stated):
        raise InputError(f"{predictor.name} differs between plans, so it cannot be set. It comes from the exports.")
    measured = tuple(
        own
        for own in needs.predictors
        if depends_on_dose(own) or (metric_of(own) and own not in stated and not data.clinical.has(own.name))
    )
    others = tuple(own for own in needs.predictors if own not in measured)
    clinical = replace(needs, predictors=others, maps=(), dvhs=(), contours=None)
    return _Needs(clinical, replace(needs, predictors=measured))


def _protons(needs: DataNeeds, data: PatientData) -> ProtonRule:
    return ProtonRule(needs.features.proton_dose, data.site.imaging.proton_rbe)


def _check_courses(
    plans: list[PatientPlan], data: PatientData, needs: DataNeeds, are_whole: bool, progress: Progress | None
) -> None:
    """A patient whose plans may not be alternatives gets no risk under any."""
    protons = _protons(needs, data)
    sources = [replace(plan.sources(protons), patient_id=str(number)) for number, plan in enumerate(plans)]
    with open_cache(data.site.cache) as cache:
        for number, course in map_cached(course_of, reading_of(data.site.imaging), sources, cache, progress):
            if isinstance(course, Course):
                plans[int(number)].course = course
            else:
                plans[int(number)].problem = course.cause
    by_patient: dict[str, list[int]] = {}
    for at, plan in enumerate(plans):
        by_patient.setdefault(plan.key, []).append(at)
    for key, places in by_patient.items():
        alternatives = [plans[at].alternative for at in places]
        chosen = {plans[at].alternative.label: sources[at] for at in places}
        courses = {plans[at].alternative.label: own for at in places if (own := plans[at].course)}
        dicom = (own.export.dicom.get(own.ids.get(key, "")) for own in alternatives)
        doubt = added_elsewhere(chosen, [dose for own in dicom if own for dose in own.doses]) or unequal_doses(courses)
        problem = same_dose(chosen) or ("" if are_whole else doubt)
        unused = ", ".join(unused_plans(key, alternatives, protons))
        for at in places:
            plans[at].problem = plans[at].problem or problem
            plans[at].flag = f"Not used: {unused}. If that is a phase, join it with +." if unused else ""


def _measure(
    needs: Mapping[str, DataNeeds], plans: list[PatientPlan], data: PatientData, progress: Progress | None
) -> dict[str, list[PlanDose]]:
    doses: dict[str, list[PlanDose]] = {}
    for name, own in needs.items():
        if name not in doses:
            alike = {k: v for k, v in needs.items() if (v.features, v.contours) == (own.features, own.contours)}
            sources = [plan.sources(_protons(own, data)) for plan in plans]
            found = measure_plans([*alike.values()], sources, reading_of(data.site.imaging), data.site.cache, progress)
            doses |= dict.fromkeys(alike, found)
            for plan, dose in zip(plans, found, strict=True):
                plan.dvhs = {key.structure: dvh for key, dvh in dose.dvhs.items() if key.dose == "physical"} | plan.dvhs
    return doses


def _rows(
    name: str,
    model: ModelFile,
    needs: DataNeeds,
    clinical: Cohort,
    plans: list[PatientPlan],
    doses: list[PlanDose],
    data: PatientData,
    first: str,
) -> Iterator[Row]:
    table, spelled = data.clinical.table, [plan.patient_id for plan in plans]
    pairs = match_ids(table.ids, spelled, ignore_leading_zeros=data.site.table.ignore_leading_zeros).pairs
    row_of = {pairs[patient]: row for row, patient in enumerate(clinical.patient_ids) if patient in pairs}
    excluded = {pairs.get(own.patient_id, own.patient_id): in_words(own) for own in clinical.exclusions}
    problems = []
    for plan, dose in zip(plans, doses, strict=True):
        causes = [plan.problem, *(() if dose.meets(needs) else dict.fromkeys(dose.problems))]
        if plan.patient_id not in row_of:
            causes.append(excluded.get(plan.patient_id, f"{table.source} has no row with this ID."))
        problems.append(_in_our_terms(" ".join(filter(None, causes))))
    scored = [at for at, dose in enumerate(doses) if dose.meets(needs) and not problems[at]]
    cohort = cohort_rows(clinical, np.array([row_of[spelled[at]] for at in scored], np.int64))
    cohort = replace(
        cohort,
        columns=cohort.columns | {own: np.array([doses[at].values[own] for at in scored]) for own in needs.predictors},
        maps={own: tuple(doses[at].maps[own] for at in scored) for own in needs.maps},
        dvhs={own: DifferentialDvh.stacked([doses[at].dvhs[own] for at in scored]) for own in needs.dvhs},
    )
    firsts = {spelled[at]: row for row, at in enumerate(scored) if plans[at].alternative.label == first}
    reference = np.array([firsts.get(spelled[at], row) for row, at in enumerate(scored)], np.int64)
    imputed, flags, row_at = imputed_names(cohort), flags_of(model, cohort), {at: row for row, at in enumerate(scored)}
    for at, row in row_at.items():
        plans[at].values |= {(name, predictor): values[row] for predictor, values in cohort.columns.items()}
    grades: list[tuple[int | None, ModelFile]] = [*by_grade(model).items()]
    for grade, own in grades or [(None, model)]:
        scores = score(own, cohort, Path(table.source), reference)
        for at, plan in enumerate(plans):
            label = plan.alternative.label
            found = Row(plan.patient_id, name, label, flags=plan.flag, problems=problems[at])
            if at in row_at:
                row = row_at[at]
                found = Row(
                    plan.patient_id, name, label, *scores.risks[row].tolist(), *scores.differences[row].tolist()
                )
                found = found._replace(imputed=imputed[row], flags=f"{flags[row]} {plan.flag}".strip())
                if plan.patient_id not in firsts:
                    found = found._replace(problems=f"There is no risk under '{first}' to compare with.")
            compared_with = "" if label == first else first
            yield found._replace(compared_with=compared_with, grade_or_worse=grade, horizon=horizon_of(model))


def _in_our_terms(problem: str) -> str:
    """The readers advise on the one treatment that was given, which the per-patient table settles."""
    for old, new in (
        (f"nder plan {SETTLE}, name the one that was given", "nder --plan or in the table of plans, name one"),
        (f"under plan {SETTLE}", "under --plan or in the table of plans"),
        (f"under fractions {SETTLE}", "under --fractions LABEL=N or in the table of plans"),
        ("Add a column fractions to the clinical table (or give --fractions)", "Give --fractions N"),
    ):
        problem = problem.replace(old, new)
    return problem
