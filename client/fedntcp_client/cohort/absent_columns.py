"""The variables that a site does not have at all."""

from dataclasses import replace
from difflib import get_close_matches

from fedntcp_client.cohort.dvh_columns import organs_with_columns
from fedntcp_client.cohort.predictor_columns import metric_of, read_predictor
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor


def absent_columns(clinical: ClinicalTable, site: SiteFile, needs: DataNeeds) -> tuple[str, ...]:
    """Their names. Raises InputError if the study cannot do without one."""
    wanted = dict.fromkeys((*map(Predictor, needs.outcome_columns), *needs.criteria_predictors, *needs.predictors))
    absent = [own for own in wanted if _is_absent(clinical, site, own)]
    needed = [own for own in absent if not (needs.is_survey or _is_imputed(own, clinical, needs))]
    try:
        clinical.require(own.name for own in needed if not metric_of(own))
        for own in needed:
            read_predictor(clinical, site, replace(needs, outcome=None), own)
    except InputError as error:
        raise InputError(f"{error} {_ways_in(needed, needs)}".strip()) from None
    for own in absent:
        near = "".join(f" Is it '{header}'?" for header in get_close_matches(own.name, clinical.table.header, 1))
        clinical.notes.append(
            f"There is no column '{own.name}', so it counts as never recorded.{near} If it has another name here, "
            "give that under [columns] in the site file."
        )
    return tuple(own.name for own in absent)


def is_from_images(clinical: ClinicalTable, site: SiteFile, predictor: Predictor) -> bool:
    return bool(site.images and metric_of(predictor)) and not clinical.has(predictor.name)


def _is_absent(clinical: ClinicalTable, site: SiteFile, predictor: Predictor) -> bool:
    if clinical.has(predictor.name) or is_from_images(clinical, site, predictor):
        return False
    feature = parse_feature(predictor.name) if metric_of(predictor) else None
    return not (feature and feature.metric.kind != "cluster" and organs_with_columns(clinical, feature.structure))


def _is_imputed(absent: Predictor, clinical: ClinicalTable, needs: DataNeeds) -> bool:
    """Not if another header looks like it: the site's own values would then be replaced by guesses."""
    if absent not in needs.imputed or absent in needs.criteria_predictors or metric_of(absent):
        return False
    taken = {normalised_name(clinical.header(own.name)) for own in needs.predictors}
    name, others = normalised_name(absent.name), set(map(normalised_name, clinical.table.header)) - taken
    return not (get_close_matches(name, others, 1, 0.75) or any(own.startswith(name) for own in others))


def _ways_in(absent: list[Predictor], needs: DataNeeds) -> str:
    if not needs.outcome or any(
        own.name in needs.outcome_columns or own in needs.criteria_predictors for own in absent
    ):
        return ""
    if set(absent) <= set(needs.imputed):
        return "If this site never recorded it, add an empty column, and it will be imputed."
    if needs.optional.issuperset(absent):
        return "If this site never recorded it, add an empty column: no model uses it."
    return 'If this site never recorded it, ask for missing = "impute" in the study, or for models without it.'
