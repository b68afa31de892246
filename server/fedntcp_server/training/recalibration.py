"""Recalibration as the last step of training, so that every validation judges it on patients who did not fit it."""

import numpy as np

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.recalibration import IsotonicRecalibration, LinearRecalibration
from fedntcp_common.protocol.grouping import Group, GroupSite
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.scoring import CalibrationStep, Scorer, Scores, ScoreTotals
from fedntcp_common.statistics.calibration import bases
from fedntcp_common.statistics.newton import Newton, NoMaximumError
from fedntcp_server.batching import together
from fedntcp_server.consortium import Consortium
from fedntcp_server.scoring import score
from fedntcp_server.training.likelihood import maximise
from fedntcp_server.training.trainer import FitError, Trained, Trainer


async def recalibrating(train: Trainer, spec: ModelSpec, fixed: bool, consortium: Consortium) -> Trainer:
    """A model that learns is recalibrated on its predictions in an inner cross-validation; a fixed one needs none."""
    if spec.recalibrate == "isotonic":
        return await _isotonic(train, consortium)

    async def train_and_recalibrate(part: Part) -> Trained:
        folds = [] if fixed else part.split(consortium.study.inner_folds)
        trained, *inner = await together(train(training) for training in (part, *(fold[0] for fold in folds)))
        scorers = [Scorer(part=fold[1], model=fit.model) for fold, fit in zip(folds, inner, strict=True)]
        name = await score(consortium.federation, scorers or [Scorer(part=part, model=trained.model)])
        step = await linear_recalibration(consortium, Scores(name=name), part, slope=spec.recalibrate == "platt")
        return Trained(trained.model.recalibrated(step), trained.details)

    return train_and_recalibrate


async def linear_recalibration(consortium: Consortium, scores: Scores, part: Part, slope: bool) -> LinearRecalibration:
    sites = Part(sites=part.sites)  # the scores already cover the part's patients alone
    sums = await consortium.federation.total(ScoreTotals(part=sites, scores=scores))
    if min(sums.events, sums.patients - sums.events) < consortium.min_count:
        raise FitError(
            f"recalibration needs {consortium.min_count} events and as many non-events. Add sites or patients"
        )
    basis = bases(sums.patients, sums.events, *sums.logit)[: 1 + slope][-1]
    newton = Newton(np.zeros(basis.columns), np.eye(basis.columns) * sums.patients / 4)
    try:
        await maximise(
            consortium.federation,
            newton,
            lambda at: CalibrationStep(part=sites, scores=scores, basis=basis, coefficients=at),
        )
    except NoMaximumError:
        raise FitError(
            "the model separates the outcomes perfectly, so it cannot be recalibrated. Remove 'recalibrate'"
        ) from None
    factor = newton.coefficients[1] / basis.scale if basis.shape == "line" else 1.0
    intercept = newton.coefficients[0] - factor * basis.centre
    return LinearRecalibration(method="platt" if slope else "intercept", intercept=intercept, slope=factor)


async def _isotonic(train: Trainer, consortium: Consortium) -> Trainer:
    """Fitted to the groups that each site releases once. Groups remade for each fold could be subtracted."""
    everyone = consortium.reporting(consortium.training)
    trained = await train(everyone)
    name = await score(consortium.federation, [Scorer(part=everyone, model=trained.model)])
    released = await consortium.federation.each(GroupSite(part=everyone, name=name))

    async def recalibrate(part: Part) -> Trained:
        if part.folds:
            raise FitError(
                "isotonic recalibration uses whole sites' groups. Judge it by leave_one_site_out or external_sites"
            )
        groups = [group for site in part.sites if site in released for group in released[site].groups]
        if len(groups) < 3:
            raise FitError('isotonic recalibration needs three or more released groups. Use recalibrate = "platt"')
        return Trained(trained.model.recalibrated(_isotonic_fit(groups)), trained.details)

    return recalibrate


def _isotonic_fit(groups: list[Group]) -> IsotonicRecalibration:
    from scipy.optimize import isotonic_regression

    patients, events, risks = np.array(
        [(group.patients, group.events, group.mean_risk) for group in sorted(groups, key=lambda group: group.mean_risk)]
    ).T
    fit = isotonic_regression(events / patients, weights=patients)
    starts = fit.blocks[:-1]
    predicted = np.add.reduceat(risks * patients, starts) / fit.weights
    return IsotonicRecalibration(predicted=tuple(predicted.clip(1e-12, 1 - 1e-12)), observed=tuple(fit.x[starts]))
