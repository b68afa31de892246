"""Training the kinds that give a score: one inner cross-validation on real patients tunes and calibrates them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.learners import LearnerSpec
from fedntcp_common.procedures.scaling import training_scaling
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.classifiers import ScoreMoments, ScoreMomentSums
from fedntcp_common.protocol.requests.scoring import Scorer
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.batching import Task, both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.scoring import score
from fedntcp_server.results import Candidate, FitDetails, Tuning
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.recalibration import linear_recalibration
from fedntcp_server.training.trainer import Trained, attempt, name_of

NOISE = 0.5
"""About the relative standard error of the difference of two Brier scores, times the root of the patients."""


@dataclass(frozen=True)
class LearnerTrainer:
    spec: LearnerSpec
    consortium: Consortium
    candidates: list[Candidate]
    fit: Callable[[Part, Inputs, int | None], Task[list[Fitted]]]
    """Fits the candidate with this index or, for an inner fold, all of them."""

    async def __call__(self, part: Part) -> Trained:
        consortium, name = self.consortium, name_of(self.spec, self.consortium)
        counts = await training_scaling(consortium.federation, Inputs(terms=(), dose=self.spec.dose), part)
        choice = choose_predictors(self.spec, consortium, part)

        async def inner(training: Part, held_out: Part) -> tuple[list[Fitted], Part, ScoreMomentSums]:
            models = await self.fit(training, choice.again(training), None)
            return (
                models,
                held_out,
                await consortium.federation.total(ScoreMoments(part=held_out, models=tuple(models))),
            )

        tried = await together(attempt(inner(*fold)) for fold in part.split(consortium.study.inner_folds))
        folds = [fold for fold in tried if not isinstance(fold, FitError)]
        tuning = _best(self.candidates, [sums for _, _, sums in folds])
        scorers = [Scorer(part=held_out, model=models[tuning.chosen]) for models, held_out, _ in folds]
        [model], scores = await both(
            self.fit(part, choice.inputs, tuning.chosen),
            score(consortium.federation, part, scorers, name, "recalibration"),
        )
        platt, _ = await linear_recalibration(consortium, name, part, scores)
        details = FitDetails(n=counts.patients, events=counts.events, nca=choice.nca, tuning=tuning)
        details.left_out = list(choice.inputs.without(model.equation.terms()).terms)
        return Trained(model.recalibrated(platt), details)


def _best(candidates: list[Candidate], folds: Sequence[ScoreMomentSums]) -> Tuning:
    """By the Brier score after a linear calibration, which needs no further round and ignores the scores' scale.

    The first candidate within noise of the best is chosen, so grids list the simplest first.
    """
    patients, events, sums, squares, event_sums = (
        np.sum([getattr(fold, name) for fold in folds], axis=0) for name in ScoreMomentSums.model_fields
    )
    if not 0 < events < patients:
        raise FitError("there are too few events or non-events for an inner cross-validation. Add sites or patients")
    rate = events / patients
    covariance = np.maximum(event_sums - rate * sums, 0) / patients
    variance = np.maximum(squares / patients - (sums / patients) ** 2, 1e-12)
    brier = rate * (1 - rate) - covariance**2 / variance
    chosen = np.argmax(brier <= brier.min() * (1 + NOISE / patients**0.5))
    return Tuning(candidates=candidates, measure="Brier score", loss=brier.tolist(), chosen=int(chosen))
