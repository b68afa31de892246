"""Sums for fitting and tuning."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.participation import Participation
from fedntcp_common.arrays import Bools, Floats
from fedntcp_common.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.protocol.training import LikelihoodSums, LogisticStep, Loss, LossSums, Moments, MomentSums
from fedntcp_common.statistics.links import expit, log_losses
from fedntcp_common.statistics.newton import likelihood


@answer.register
def _moments(request: Moments, site: Participation) -> MomentSums:
    rows = site.rows(request.part)
    values, outcome = rows.matrix(request.inputs), site.outcome[rows.index]
    if request.outcome is not None:
        values, outcome = values[outcome == request.outcome], outcome[outcome == request.outcome]
    return MomentSums(
        patients=len(outcome), events=outcome.sum(), sums=values.sum(axis=0), squares=np.square(values).sum(axis=0)
    )


@answer.register
def _logistic_step(request: LogisticStep, site: Participation) -> LikelihoodSums:
    if request.information and request.patients < PATIENTS_PER_COLUMN * len(request.coefficients):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    rows = site.rows(request.part)
    design = np.ones((len(rows.index), len(request.coefficients)), order="F")
    design[:, 1:] = (rows.matrix(request.inputs) - request.centres) / request.scales
    logits = design @ request.coefficients
    return likelihood_sums(design, logits, site.outcome[rows.index], site.min_count, request.information)


@answer.register
def _loss(request: Loss, site: Participation) -> LossSums:
    rows = site.rows(request.part)
    losses = [log_losses(model.logit(rows), site.outcome[rows.index]).sum() for model in request.models]
    return LossSums(log_loss=np.array(losses))


def likelihood_sums(
    design: Floats, logits: Floats, outcome: Bools, min_count: int, information: bool
) -> LikelihoodSums:
    at = likelihood(design, logits, outcome)
    assert at.information is not None
    withheld = information and rests_on_few(expit(logits) * expit(-logits), min_count)
    return LikelihoodSums(
        log_likelihood=at.value,
        score=at.score,
        information=at.information * (not withheld) if information else np.zeros((0, 0)),
        withheld=withheld,
    )


def rests_on_few(weights: Floats, min_count: int) -> bool:
    """Whether a moment with these weights has an effective size below `min_count`."""
    return bool(weights.sum() ** 2 < (min_count - 1e-9) * (weights @ weights))
