"""Recalibration as the last step of training, so that every validation judges it on patients who did not fit it."""

from typing import Literal

import numpy as np

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.recalibration import IsotonicRecalibration, LinearRecalibration
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import Group, GroupSite
from fedntcp_common.protocol.requests.scoring import CalibrationStep, Scorer, Scores, ScoreSums, ScoreTotals
from fedntcp_common.statistics.calibration import bases
from fedntcp_common.statistics.links import logit
from fedntcp_common.statistics.newton import Newton, NoMaximumError
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.scoring import score
from fedntcp_server.results import FitDetails
from fedntcp_server.training.likelihood import maximise
from fedntcp_server.training.scaling import require_both_outcomes
from fedntcp_server.training.trainer import FitError, Trained, Trainer, attempt

LEARNED_RIDGE = 0.1
LEAST_SLOPE = 0.05
"""Both are for the slope per standard deviation of the scores."""


async def recalibrating(train: Trainer, spec: ModelSpec, fixed: bool, consortium: Consortium) -> Trainer:
    """A model that learns is recalibrated on its predictions in an inner cross-validation; a fixed one needs none."""
    if spec.recalibrate == "isotonic":
        return await _isotonic(train, consortium)

    async def train_and_recalibrate(part: Part) -> Trained:
        folds = [] if fixed else part.split(consortium.study.inner_folds)
        trained, inner = await both(train(part), together(attempt(train(training)) for training, _ in folds))
        pairs = [(part, trained)] if fixed else [(fold[1], fit) for fold, fit in zip(folds, inner, strict=True)]
        scorers = [Scorer(part=scored, model=fit.model) for scored, fit in pairs if isinstance(fit, Trained)]
        if not scorers:
            raise FitError("no inner fold can be fitted, so there is nothing to recalibrate on. Remove 'recalibrate'")
        name = await score(consortium.federation, part, scorers)
        step, sums = await linear_recalibration(consortium, name, part, spec.recalibrate == "platt", learned=not fixed)
        details = FitDetails(n=round(sums.patients), events=round(sums.events)) if fixed else trained.details
        return Trained(trained.model.recalibrated(step), details)

    return train_and_recalibrate


async def linear_recalibration(
    consortium: Consortium, name: str, part: Part, slope: bool, learned: bool
) -> tuple[LinearRecalibration, ScoreSums]:
    """Fit an intercept, and perhaps a slope, to the kept scores of the part.

    For a model that learned from these patients, the slope has a weak ridge, so that it exists under separation. Nor
    can it turn the model upside down, which noise in an inner cross-validation would otherwise do now and then.
    """
    sites, scores = Part(sites=part.sites), Scores(name=name)  # the scores already cover the part's patients alone
    sums = await consortium.federation.total(ScoreTotals(part=sites, scores=scores))
    require_both_outcomes(consortium, sums.patients, sums.events)
    basis = bases(sums.patients, sums.events, *sums.logit)[: 1 + slope][-1]
    rate = sums.events / sums.patients
    start = np.r_[logit(rate), 0][: basis.columns]
    penalty = np.array([0, LEARNED_RIDGE * learned])[: basis.columns]
    newton = Newton(start, np.eye(basis.columns) * sums.patients * rate * (1 - rate), penalty)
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
    level, factor = newton.coefficients[0], 1.0
    if basis.shape == "line":
        factor = newton.coefficients[1] / basis.scale
        if learned and newton.coefficients[1] < LEAST_SLOPE:
            level, factor = start[0], LEAST_SLOPE / basis.scale
    method: Literal["platt", "intercept"] = "platt" if slope else "intercept"
    return LinearRecalibration(method=method, intercept=level - factor * basis.centre, slope=factor), sums


async def _isotonic(train: Trainer, consortium: Consortium) -> Trainer:
    """Fitted to the groups that each site releases once. Groups remade for each fold could be subtracted."""
    everyone = consortium.reporting(consortium.training)
    trained = await train(everyone)
    name = await score(consortium.federation, everyone, [Scorer(part=everyone, model=trained.model)])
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
