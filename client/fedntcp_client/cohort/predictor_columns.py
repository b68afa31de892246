"""Predictors that the clinical table holds, dose metrics among them."""

from itertools import product

import numpy as np

from fedntcp_client.cohort.durations import read_duration
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.units import conversion
from fedntcp_common.dosimetry.features import Metric, parse_feature
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.outcomes.endpoint import as_endpoint
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor, Variable

_HIGHEST = {"Gy": 300.0, "%": 100.0, "cc": 100_000.0, "fraction": 1.0}
_CONVENTIONS = {"eqd2": "EQD2", "physical": "physical dose"}


def metric_of(predictor: Predictor) -> Metric | None:
    try:
        feature = parse_feature(predictor.name)
    except ValueError:
        return None
    return feature.metric if feature else None


def read_predictor(clinical: ClinicalTable, site: SiteFile, needs: DataNeeds, predictor: Predictor) -> TableColumn:
    name, metric = predictor.name, metric_of(predictor)
    declared = needs.variables.get(name, Variable())
    optional = predictor in needs.optional
    if not clinical.has(name):
        _explain_absent_metric(clinical, name)
    for source in as_endpoint(needs.outcome).columns if needs.outcome else ():
        # The date that follow-up starts from says nothing about the outcome, and may also end an age.
        for own in product(clinical.settings(source).ends or [source], _sources(clinical, name)):
            if clinical.same_cells(*own):
                raise clinical.fault(
                    own[1], f"it gives both the outcome and the predictor '{name}'. Use it for only one."
                )
    if metric is None:
        return _read(clinical, name, Rules(declared, may_be_empty=optional))
    if metric.depends_on_dose:
        _check_convention(clinical, site, predictor, needs.features.alpha_beta_gy)
    if declared.levels or conversion(declared.unit or metric.unit, metric.unit) != 1:
        raise InputError(f"The study's [variables] redefine '{name}', which is always a number in {metric.unit}.")
    remedy = f'The metric is in {metric.unit}. For another unit, such as cGy, give unit under [columns."{name}"].'
    variable = Variable(unit=metric.unit, range=declared.range or (0, _HIGHEST[metric.unit]))
    return _read(clinical, name, Rules(variable, remedy, may_be_empty=optional, has_default_range=not declared.range))


def _sources(clinical: ClinicalTable, name: str) -> tuple[str, ...]:
    settings = clinical.settings(name)
    return (settings.start, *settings.ends) if settings.start else (name,)


def _read(clinical: ClinicalTable, name: str, rules: Rules) -> TableColumn:
    if clinical.settings(name).start:
        return read_duration(clinical, name, rules)
    column = clinical.read(name, rules)
    in_percent = conversion(rules.variable.unit or "", "%") == 1
    if in_percent and clinical.settings(name).unit is None and 0 < np.nanmax(np.abs(column.values), initial=0) <= 1:
        raise clinical.fault(
            name,
            "no value is above 1, so these may be fractions where the study wants a percentage. "
            f'Under [columns."{name}"] in the site file, give unit = "fraction" or unit = "%".',
        )
    return column


def _explain_absent_metric(clinical: ClinicalTable, name: str) -> None:
    source = clinical.table.source
    try:
        feature = parse_feature(name)
    except ValueError as error:
        raise InputError(f"The predictor '{name}' is no column of {source}, and has an {error}") from None
    if feature:
        raise InputError(
            f"{source}: no column '{name}', and the site file has no images to compute it from. "
            f"{suggest(name, filter(None, clinical.table.header))} Add images, or map the column under [columns]."
        )


def _check_convention(clinical: ClinicalTable, site: SiteFile, predictor: Predictor, alpha_beta_gy: float) -> None:
    own = clinical.settings(predictor.name)
    stated = own if own.dose else site.table
    if stated.dose is None:
        raise clinical.fault(
            predictor.name,
            f'a dose metric must be declared physical or EQD2. Under [columns."{predictor.name}"] in the site file, '
            'or [table] for all columns, add dose = "physical", or dose = "eqd2" and alpha_beta_gy.',
        )
    if predictor.dose and stated.dose != predictor.dose:
        raise clinical.fault(
            predictor.name,
            f"it holds {_CONVENTIONS[stated.dose]}, but the model uses {_CONVENTIONS[predictor.dose]}, and a metric "
            "cannot be converted without the dose grid. Change the model's dose, or supply that metric or images.",
        )
    if stated.dose == "eqd2" and stated.alpha_beta_gy != alpha_beta_gy:
        raise clinical.fault(
            predictor.name,
            f"it holds EQD2 with alpha/beta = {stated.alpha_beta_gy:g} Gy, but the study uses {alpha_beta_gy:g} Gy. "
            "Compute the column again, or supply images in its place.",
        )
