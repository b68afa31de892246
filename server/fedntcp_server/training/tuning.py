"""Choosing among candidate settings by cross-validation inside a training set."""

from collections.abc import Callable

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.training import Loss
from fedntcp_common.statistics.arrays import Floats
from fedntcp_server.federation.batching import Task, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Candidate, Tuning
from fedntcp_server.training.trainer import attempt


async def tune(
    consortium: Consortium,
    name: str,
    part: Part,
    candidates: list[Candidate],
    fit_all: Callable[[Part], Task[list[Fitted | None]]],
) -> Tuning:
    """`fit_all` fits every candidate, giving None for one that fails. The lowest log loss wins."""
    consortium.require_follow_up(part, "choose among the listed settings")

    async def losses(training: Part, held_out: Part) -> tuple[Floats, float]:
        models = await fit_all(training)
        fitted = tuple(model for model in models if model)
        sums = await consortium.federation.total(Loss(part=held_out, model=name, models=fitted))
        total = np.full(len(models), np.inf)
        total[[model is not None for model in models]] = sums.log_loss
        return total, sums.patients

    tried = await together(attempt(losses(*fold)) for fold in part.split(consortium.study.inner_folds))
    folds = [fold for fold in tried if not isinstance(fold, FitError)]
    patients = sum(count for _, count in folds)
    mean = np.sum([total for total, _ in folds], axis=0) / patients if patients else np.full(len(candidates), np.inf)
    if not np.isfinite(mean).any():
        raise FitError(
            "no candidate setting can be fitted in the inner folds. Give a single value in place of the list"
        )
    log_loss = [float(loss) if np.isfinite(loss) else None for loss in mean]
    return Tuning(candidates=candidates, loss=log_loss, chosen=int(mean.argmin()))
