"""Sums for fitting and tuning."""

from dataclasses import replace

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.training import (
    Loss,
    LossSums,
    Moments,
    MomentSums,
)
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.links import log_losses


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
def _loss(request: Loss, site: Participation) -> LossSums:
    rows = site.rows(request.part)
    weights = np.zeros(len(rows.index)) if None in site.unjudged else site.judged().weight[rows.index]
    losses = [
        (weights * log_losses(site.predicted(model, rows), site.outcome[rows.index])).sum() for model in request.models
    ]
    return LossSums(patients=len(rows.index) * (None not in site.unjudged), log_loss=np.array(losses))


def rests_on_few(weights: Floats, min_count: int) -> Bools:
    """Whether a moment with these weights (patients on the last axis) has an effective size below `min_count`."""
    return np.asarray(weights.sum(axis=-1) ** 2 < (min_count - 1e-4) * np.vecdot(weights, weights))
