"""Sums for fitting and tuning."""

from dataclasses import replace

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.training import (
    GradientSums,
    LikelihoodSums,
    LogisticGradients,
    LogisticStep,
    Loss,
    LossSums,
    Moments,
    MomentSums,
)
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.links import expit, log_losses
from fedntcp_common.statistics.newton import likelihood, log_likelihoods
from fedntcp_common.study.privacy import may_sum_products

_VALUES_AT_ONCE = 2**15  # few enough to stay in the processor's cache


@answer.register
def _moments(request: Moments, site: Participation) -> MomentSums:
    rows = site.rows(request.part)
    if request.outcome is not None:
        rows = replace(rows, index=rows.index[site.outcome[rows.index] == request.outcome])
    values, glands = rows.matrix(request.inputs), request.inputs.glands
    return MomentSums(
        patients=len(rows.index),
        events=site.outcome[rows.index].sum(),
        sums=values.sum(axis=0) / glands,
        squares=np.square(values).sum(axis=0) / glands,
    )


@answer.register
def _logistic_step(request: LogisticStep, site: Participation) -> LikelihoodSums:
    whole = not request.part.folds and set(request.part.sites) == site.pool
    if not (whole and may_sum_products(request.patients, len(request.inputs.terms))):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    rows = site.rows(request.part)
    design, outcome = rows.design(request.inputs, request.centres, request.scales), site.outcome[rows.index]
    return likelihood_sums(design, design @ request.coefficients, outcome, site.min_count)


@answer.register
def _logistic_gradients(request: LogisticGradients, site: Participation) -> GradientSums:
    """All fits share one design, centred on values of the site's own so that no digits are lost."""
    inputs, columns = request.inputs, request.columns
    origin = np.r_[0, site.columns.modes(inputs)[0][:, 0]]
    values = site.columns.matrix(inputs).reshape(inputs.glands, len(site.outcome), len(inputs.terms))
    fit, shift = np.cumsum(columns == 0) - 1, origin[columns] - request.centres
    coefficients = np.zeros((len(request.parts), len(origin)))
    coefficients[fit, columns] = own_scale = request.coefficients / request.scales
    coefficients[:, 0] += np.bincount(fit, own_scale * shift)

    totals, scores = np.zeros(len(coefficients)), np.zeros_like(coefficients)
    for patients, inside in site.memberships(request.parts, max(_VALUES_AT_ONCE // len(coefficients), 16)):
        outcome = site.outcome[patients]
        for gland in values[:, patients]:
            design = np.column_stack([np.ones(len(gland)), gland - origin[1:]])
            risks = expit(logits := coefficients @ design.T)
            totals += (log_likelihoods(logits, risks, outcome) * inside).sum(axis=1)
            scores += ((outcome - risks) * inside) @ design
    scores = (scores[fit, columns] + shift * scores[fit, 0]) / request.scales
    return GradientSums(log_likelihoods=totals / inputs.glands, scores=scores / inputs.glands)


@answer.register
def _loss(request: Loss, site: Participation) -> LossSums:
    rows = site.rows(request.part)
    losses = [log_losses(model.logit(rows), site.outcome[rows.index]).sum() for model in request.models]
    return LossSums(patients=len(rows.index), log_loss=np.array(losses))


def likelihood_sums(design: Floats, logits: Floats, outcome: Bools, min_count: int) -> LikelihoodSums:
    """`design` has a row for each patient, or for each gland; a patient's rows then count half each."""
    glands = len(design) // len(outcome) if len(outcome) else 1
    at = likelihood(design, logits, np.tile(outcome, glands) / glands, 1 / glands)
    assert at.information is not None
    risks = expit(logits)
    withheld = bool(rests_on_few((risks * (1 - risks)).reshape(glands, -1).sum(axis=0), min_count))
    return LikelihoodSums(
        log_likelihood=at.value, score=at.score, information=at.information * (not withheld), withheld=withheld
    )


def rests_on_few(weights: Floats, min_count: int) -> Bools:
    """Whether a moment with these weights (patients on the last axis) has an effective size below `min_count`."""
    return np.asarray(weights.sum(axis=-1) ** 2 < (min_count - 1e-4) * np.vecdot(weights, weights))
