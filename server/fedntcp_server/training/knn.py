"""Training kind "knn"."""

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.knn import KnnEquation, KnnSpec
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.training.learners import LearnerTrainer
from fedntcp_server.training.predictors import training_points
from fedntcp_server.training.trainer import Trainer, trainer_for


@trainer_for.register
async def _knn(spec: KnnSpec, consortium: Consortium) -> Trainer:
    async def fit(part: Part, inputs: Inputs, chosen: int | None) -> list[Fitted]:
        points = training_points(consortium, part, inputs)
        centres, scales = points.scaling()
        equation = KnnEquation(
            predictors=inputs.terms,
            centres=tuple(centres.tolist()),
            scales=tuple(scales.tolist()),
            neighbours=1,
            kernel="gaussian",
            centroids=(points.values - centres) / scales,
            votes=np.where(points.outcome, points.patients, -points.patients),
        )
        counts = spec.neighbours if chosen is None else [spec.neighbours[chosen]]
        most = max(len(points.block) // 2, 1)  # a vote of nearly all centroids is hardly about the patient
        return [
            Fitted(dose=inputs.dose, equation=equation.model_copy(update={"neighbours": min(count, most)}))
            for count in counts
        ]

    return LearnerTrainer(spec, consortium, [{"neighbours": count} for count in spec.neighbours], fit)
