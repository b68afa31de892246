"""The site's share of the pooled imputation model, and of what imputation adds to a fit's variance."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.likelihood import standardised
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Counts
from fedntcp_common.protocol.requests.imputation import (
    FewAreMissing,
    ImputationMoments,
    ImputationSums,
    ScoreSpread,
    SpreadSums,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.rounding import rounded

_COARSER_IN_A_GROUP = 4
_NOT_NEEDED = "it asked for sums for imputation that the study does not need"


@answer.register
def _imputation_moments(request: ImputationMoments, site: Participation) -> ImputationSums:
    if request != ImputationMoments.of(request.part, site.study.encoding):
        raise DepartureError(_NOT_NEEDED)
    if not site.run.parts.all_training.sites and (request.part.folds or request.part.sites != site.run.sites):
        raise DepartureError(_NOT_NEEDED)
    index = site.index(request.part)
    columns = site.imputer.own_columns(index)
    columns = _complete_cases(columns, site.min_count) if site.group else columns
    patients = columns.shape[1]
    has = np.array([_is_common(own, site.min_count) for own in columns[0].T])
    stacked = np.where(has, columns, 0).reshape(-1, len(has))
    means, covariance = np.zeros(len(has)), np.zeros((len(has),) * 2)
    if has.any():
        sds = stacked.std(axis=0)
        standardised = (stacked - stacked.mean(axis=0)) / np.where(sds > 0, sds, 1)
        correlations = standardised.T @ standardised / len(stacked)
        # Not every member adds to these sums. Finer ones, taken from the group's exact sums, would give the others'.
        error = (_COARSER_IN_A_GROUP if site.group else 1) / patients**0.5
        means = rounded(stacked.mean(axis=0), sds * error * (2 if site.group else 1))
        sds = rounded(sds, sds * error / 2**0.5)
        covariance = rounded(correlations, np.maximum(1 - correlations**2, 0.01) * error) * np.outer(sds, sds)
    weights = np.outer(has, has) * 2.0 ** round(np.log2(max(patients, 1))) * site.weight_in_means
    return ImputationSums(
        weights=weights,
        means=weights * means[:, None],
        products=weights * (covariance + np.outer(means, means)),
        not_binary=(~np.isin(np.nan_to_num(columns[0]), (0, 1))).any(axis=0),
    )


def _complete_cases(columns: Floats, min_count: int) -> Floats:
    """If there are enough. In a group, no member may have the values that it takes to impute a variable by itself."""
    recorded = ~np.isnan(columns[0])
    complete = recorded[:, recorded.sum(axis=0) >= min_count].all(axis=1)
    return columns[:, complete] if complete.sum() >= min_count else columns


def _is_common(values: Floats, min_count: int) -> bool:
    """Complete, and with no few patients who differ from the rest."""
    if len(values) < min_count or np.isnan(values).any():
        return False
    return not 0 < len(values) - np.unique_counts(values).counts.max() < min_count


@answer.register
def _few_are_missing(request: FewAreMissing, site: Participation) -> Counts:
    if (request.part, request.predictors) != (site.run.parts.all_training, site.imputer.missing.shape[1]):
        raise DepartureError(_NOT_NEEDED)
    return Counts(cells=site.imputer.missing.sum(axis=0)[:, None])


@answer.register
def _score_spread(request: ScoreSpread, site: Participation) -> SpreadSums:
    fit, imputer = site.fits.ended(request.fit), site.imputer
    if not fit.fit.with_information or (request.part, request.columns) != (fit.start.part, len(fit.fit.coefficients)):
        raise DepartureError(_NOT_NEEDED)
    if not imputer.is_needed or fit.scaling.inputs.glands > 1:
        return SpreadSums(covariance=np.zeros((request.columns,) * 2))
    own, scores = fit.fit.coefficients[: fit.form.own], []
    for design, linear in standardised(fit, site):
        found = site.likelihood(fit.form).gradients(own[None], linear[None], np.ones((1, len(design)), bool))
        scores.append(np.r_[found.own[0], found.by_patient[0] @ design])
    return SpreadSums(covariance=np.atleast_2d(np.cov(np.array(scores) - scores[0], rowvar=False)))
