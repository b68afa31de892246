"""Centroids and sums for NCA, support vector machines, nearest neighbours and random forests."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.blocks import similar_blocks
from fedntcp_client.participation import Participation
from fedntcp_common.protocol.learning import (
    BlockCentroids,
    Centroids,
    MarginStep,
    MarginSums,
    ScoreMoments,
    ScoreMomentSums,
)


@answer.register
def _centroids(request: Centroids, site: Participation) -> BlockCentroids:
    values = np.hstack([site.columns.matrix(inputs) for inputs in site.study.centroid_inputs])
    blocks = similar_blocks(values, site.shard_of_patient, site.min_count)
    return BlockCentroids(
        means=np.array([values[block].mean(axis=0) for block in blocks]).reshape(len(blocks), values.shape[1]),
        sizes=np.array([len(block) for block in blocks], np.int64),
        shards=site.shard_of_patient[[block[0] for block in blocks]],
        shard_outcomes=site.shards.outcome,
        fold_seed=site.shards.seed.hex(),
    )


@answer.register
def _margin_step(request: MarginStep, site: Participation) -> MarginSums:
    rows = site.rows(request.part)
    features = request.basis.features(rows, request.dose, np.float32)
    glands = request.basis.inputs(request.dose).glands
    sign = np.tile(np.where(site.outcome[rows.index], np.float32(1), np.float32(-1)), glands)
    shortfall = np.maximum(1 - sign * (request.weights @ features.T), 0)
    gradient = (shortfall * sign) @ features * np.float32(-2 / glands)
    # Only the patients inside the margin count, so a gradient could be the sum of a few patients' rows.
    gradient[rests_on_few(shortfall.reshape(len(shortfall), glands, -1).sum(axis=1), site.min_count)] = 0
    return MarginSums(loss=np.square(shortfall).sum(axis=1, dtype=float) / glands, gradient=gradient)


@answer.register
def _score_moments(request: ScoreMoments, site: Participation) -> ScoreMomentSums:
    rows = site.rows(request.part)
    outcome = site.outcome[rows.index]
    scores = np.array([model.logit(rows) for model in request.models])
    return ScoreMomentSums(
        patients=len(outcome),
        events=outcome.sum(),
        sums=scores.sum(axis=1),
        squares=np.square(scores).sum(axis=1),
        event_sums=scores[:, outcome].sum(axis=1),
    )
