"""Centroids and sums for NCA, support vector machines, nearest neighbours and random forests."""

import numpy as np

from fedntcp_client.answers.centroids import block_means
from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.cohort.shards import similar_blocks
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.classifiers import (
    BlockCentroids,
    Centroids,
    MarginStep,
    MarginSums,
    ScoreMoments,
    ScoreMomentSums,
)
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError


@answer.register
def _centroids(request: Centroids, site: Participation) -> BlockCentroids:
    study_inputs = site.study.centroid_inputs
    columns = [(term, inputs.dose) for inputs in study_inputs for term in inputs.terms]
    asked = [(term, inputs.dose) for inputs in request.inputs for term in inputs.terms]
    if not set(asked) <= set(columns):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    values = np.hstack([site.completed.matrix(inputs) for inputs in study_inputs])
    # From all the terms, so that a restart that asks for others gets the same blocks.
    blocks = similar_blocks(values, site.shard_of_patient, site.min_count)
    shards = site.shard_of_patient[[block[0] for block in blocks]]
    return BlockCentroids(
        means=block_means(values[:, [columns.index(column) for column in asked]], blocks, shards),
        sizes=np.array([len(block) for block in blocks], np.int64),
        shards=shards,
        shard_outcomes=site.shards.outcome,
        fold_seed=site.shards.seed.hex(),
    )


@answer.register
def _margin_step(request: MarginStep, site: Participation) -> MarginSums:
    rows = site.rows(request.part)
    features = request.basis.features(rows, request.dose, np.float32)
    glands = request.basis.inputs(request.dose).glands
    sign = np.tile(np.where(site.outcome[rows.index], np.float32(1), np.float32(-1)), glands)
    shortfall = np.maximum(1 - sign * (request.weights.astype(np.float32) @ features.T), 0)
    gradient = (shortfall * sign) @ features * np.float32(-2 / glands)
    # Only the patients inside the margin count, so a gradient could be the sum of a few patients' rows.
    by_patient = shortfall.reshape(len(shortfall), glands, -1).sum(axis=1)
    gradient[rests_on_few(by_patient, site.min_count_alone)] = 0
    note_sizes(np.count_nonzero(by_patient, axis=1).tolist())
    loss = np.square(shortfall).sum(axis=1, dtype=float) / glands
    return MarginSums(loss=loss.clip(max=request.unit), gradient=gradient.clip(-request.unit, request.unit))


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
