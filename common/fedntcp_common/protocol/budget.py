"""The most requests of each kind that a study can need of one site. A site answers no more, and no other kind."""

from collections import Counter

from fedntcp_common.models.base import times, trusting_models
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.protocol.requests.cohort_table import MAX_MERGES
from fedntcp_common.protocol.requests.risk_groups import POOLED_GROUP_COUNTS
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.statistics.ranks import MAX_ZOOMS
from fedntcp_common.study.study_file import Study
from fedntcp_common.variables.terms import levels_of

MAX_RUNS = 3
"""Under one approval, each among other sites: the study, and two restarts without a site that went missing."""

_PER_POOLED_MEASURE = {
    "score_totals": 3,
    "groups_are_small": 1,
    "histogram": 3 * (1 + MAX_ZOOMS),
    "count_scores": 1,
    "rank_folds": 1,
    "concordance": 1,
    "calibration_residuals": 3,
}
_PER_STAGE = {
    "score": 2,
    "measure_site": 1,
    "threshold_is_releasable": 1,
    "group_site": 1,
    "groups_are_small": 6 + len(POOLED_GROUP_COUNTS),
    "group_totals": 1,
}
_PER_DESCRIBED_VARIABLE = {
    "levels_are_releasable": 1 + MAX_MERGES,
    "count_levels_at_site": 1,
    "levels_are_small": 5 * (1 + MAX_MERGES),
    "which_levels_are_small": 5 * MAX_MERGES,
    "sets_are_close": 1 + 2 * MAX_MERGES,
    "count_levels": 3,
    "spread_is_sparse": 5,
    "spread_is_releasable": 1,
    "describe_at_site": 1,
    "sum_values": 4,
    "count_bins": 1,
    "histogram": 2 + MAX_ZOOMS,
}
_PER_OPTIONAL_VARIABLE = {"sets_are_close": 7, "missing_are_close": 2}
_PER_STUDY = {"count_outcomes": 2, "describe_ranks": 1, "cuts_are_nested": 1, "cuts_are_close": 1, "gaps_are_small": 1}
_PER_RECALIBRATION = {"score": 1, "recalibration_totals": 1, "likelihood": MAX_STEPS, "group_site": 1}
_PER_NETWORK = Counter(score=2)


def request_budget(study: Study, site: str, sites: int) -> Counter[str]:
    """For one run among `sites` sites. Joining is free: its reply is fixed at approval."""
    trains = study.trains_at(site)
    if study.segmentation is not None:  # twice what one run takes, as for any network
        training = times(trains, {"organ_volumes": 1, "network_speed": 1, "contour_step": study.segmentation.rounds})
        return times(2, training + Counter(judge_contours=1))
    models = len(study.models)
    stages = 1 + study.leave_one_site_out + bool(study.folding) if trains else 1
    stages *= 1 + len(study.endpoint.other_grades(study.all_variables))
    subgroups = sum(len(levels_of(name, study.all_variables)) or 2 for name in study.subgroups)
    networks = sum(inputs.maps is not None for inputs in study.inputs)

    budget = Counter(_PER_STUDY)
    if study.contours:
        budget["count_automatic"] = 1
    budget += times(len(study.needs.predictors), _PER_DESCRIBED_VARIABLE)
    optional = len(study.needs.optional) + len(study.needs.imputed)
    budget += times(optional, _PER_OPTIONAL_VARIABLE) + Counter(describe_ranks=optional * (optional + 1) // 2)
    budget += times(models * stages, _PER_STAGE) + times(models * (stages + subgroups), _PER_POOLED_MEASURE)
    budget += times(stages * models * (models - 1) // 2, {"compare_concordance": 1, "compare_at_site": 1})
    budget += times(len(study.subgroups), {"levels_are_small": 3, "sets_are_close": 1 + len(study.subgroups)})
    budget += times(networks, _PER_NETWORK)
    budget += times(bool(study.needs.imputed), {"imputation_moments": 1})
    if study.endpoint.horizon:  # curves for the pool, the site and three risk groups, and checks of the rest
        budget += times(models * (stages + subgroups), {"horizon_totals": 1})
        budget += times(1 + models, {"events_are_few": 10, "incidence": 3})
    if trains:
        folds = study.folding.folds * study.folding.repeats if study.folding else 0
        repeats = study.folding.repeats if study.folding and study.folding.repeats > 1 else 0
        budget += times(models * repeats, {"groups_are_small": 1, "group_totals": 1})
        if study.leave_one_site_out:  # the network that left this site out
            budget += times(networks, _PER_NETWORK)
        if study.external_sites and not trusting_models(study.models):
            budget["vouch"] = models
        if study.centroid_inputs:
            budget["centroids"] = 1
        fits = 1 + folds + (sites - 1 if study.leave_one_site_out else 0)
        for spec in study.models.values():
            inputs = spec.inputs(study.all_variables)
            terms = len(inputs.terms)
            per_fit = spec.requests_per_fit(terms, study.inner_folds)
            per_fit += times(bool(study.needs.imputed), {"imputation_moments": 1 + study.inner_folds})
            budget += times(bool(study.needs.imputed), {"few_are_missing": 2, "score_spread": 2})
            if study.needs.imputed and isinstance(spec, RegressionSpec) and spec.univariable:
                budget += times(len(spec.names), {"few_are_missing": 1, "score_spread": 1})
            if study.endpoint.horizon and isinstance(spec, PublishedSpec) and spec.learns:
                budget["weighted_spread"] += 1
            if inputs.maps:
                per_fit += _PER_NETWORK
            if spec.ends_in_recalibration:
                per_fit = times(1 + study.inner_folds, per_fit) + Counter(_PER_RECALIBRATION)
            budget += times(fits, per_fit) + spec.requests_per_study(terms)
    return budget
