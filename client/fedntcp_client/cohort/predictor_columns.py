"""Predictors that the clinical table holds, dose metrics among them."""

from itertools import product

import numpy as np

from fedntcp_client.cohort.durations import read_duration
from fedntcp_client.cohort.dvh_columns import metric_from_columns, organs_with_columns
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.dvhs.table_dvhs import read_table_dvhs
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.dvh_headers import advise_on_dvh
from fedntcp_client.intake.tables.units import conversion
from fedntcp_common.dosimetry.features import Feature, Metric, parse_feature
from fedntcp_common.dosimetry.roi_names import is_derived
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.outcomes.endpoint import as_endpoint
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor, Variable

_HIGHEST = {"Gy": 300.0, "%": 100.0, "cc": 100_000.0, "fraction": 1.0}


def metric_of(predictor: Predictor) -> Metric | None:
    return feature.metric if (feature := _feature(predictor)) else None


def _feature(predictor: Predictor) -> Feature | None:
    try:
        return parse_feature(predictor.name)
    except ValueError:
        return None


def read_predictor(clinical: ClinicalTable, site: SiteFile, needs: DataNeeds, predictor: Predictor) -> TableColumn:
    name, feature = predictor.name, _feature(predictor)
    declared = needs.variables.get(name, Variable())
    optional = predictor in needs.optional or predictor in needs.imputed
    if feature and (declared.levels or conversion(declared.unit or feature.metric.unit, feature.metric.unit) != 1):
        raise InputError(
            f"The study's [variables] redefine '{name}', which is always a number in {feature.metric.unit}."
        )
    if feature and _is_from_dvh(clinical, feature, predictor):
        column = metric_from_columns(clinical, feature, predictor.dose, needs.features.alpha_beta_gy)
        return _within(column, name, declared)
    if not clinical.has(name):
        _explain_absent_metric(clinical, name)
    for source in as_endpoint(needs.outcome).columns if needs.outcome else ():
        # The date that follow-up starts from says nothing about the outcome, and may also end an age.
        for own in product(clinical.settings(source).ends or [source], _sources(clinical, name)):
            if clinical.same_cells(*own):
                raise clinical.fault(
                    own[1], f"it gives both the outcome and the predictor '{name}'. Use it for only one."
                )
    if feature is None:
        return _read(clinical, name, Rules(declared, may_be_empty=optional))
    metric = feature.metric
    if metric.depends_on_dose:
        clinical.require_dose(name, predictor.dose, needs.features.alpha_beta_gy)
    remedy = f'The metric is in {metric.unit}. For another unit, such as cGy, give unit under [columns."{name}"].'
    variable = Variable(unit=metric.unit, range=declared.range or (0, _HIGHEST[metric.unit]))
    if name in clinical.dvh_columns(feature.structure).values() and _is_whole_dvh(clinical, feature.structure):
        return clinical.read(name, Rules(variable, remedy, may_be_empty=optional))
    return _read(clinical, name, Rules(variable, remedy, may_be_empty=optional, has_default_range=not declared.range))


def _is_from_dvh(clinical: ClinicalTable, feature: Feature, predictor: Predictor) -> bool:
    """A metric's own column comes first, unless it is in physical dose and the DVH can give the EQD2."""
    if feature.metric.kind == "cluster" or not organs_with_columns(clinical, feature.structure):
        return False
    in_physical_dose = feature.metric.depends_on_dose and clinical.stated_dose(predictor.name).dose == "physical"
    return not clinical.has(predictor.name) or (in_physical_dose and predictor.dose == "eqd2")


def _is_whole_dvh(clinical: ClinicalTable, structure: str) -> bool:
    """Then its other columns show that a 99 is no code, and that values under 1 are no fractions."""
    try:
        dvhs = read_table_dvhs(clinical, structure)
    except InputError:
        return False
    return not any(isinstance(dvh, str) or (dvh and dvh.known_to_gy < np.inf) for dvh in dvhs)


def _within(column: TableColumn, name: str, declared: Variable) -> TableColumn:
    lowest, highest = declared.range or (-np.inf, np.inf)
    for row in np.flatnonzero((column.values < lowest) | (column.values > highest)).tolist():
        column.invalid[row] = f"{name} is {column.values[row]:g}, outside the range {lowest:g} to {highest:g}"
        column.values[row] = np.nan
    return column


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
        headers = [own for own in clinical.table.header if own and not is_derived(own.rpartition(".")[0] or own)]
        raise InputError(
            f"{source}: no column '{name}', and the site file has no images to compute it from. "
            f"{suggest(name, headers)} Add images, or map the column under [columns]. "
            + advise_on_dvh(feature.structure, clinical.table.header)
        )
