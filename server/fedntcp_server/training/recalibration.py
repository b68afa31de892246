"""Recalibration as the last step of training, so that every validation judges it on patients who did not fit it."""

import numpy as np

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.recalibration import IsotonicRecalibration, LinearRecalibration, Recalibration
from fedntcp_common.procedures.fit import maximise
from fedntcp_common.procedures.recalibration import recalibrating_of
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import RecalibrationStart, WeightedSpread
from fedntcp_common.protocol.requests.risk_groups import Group, GroupSite
from fedntcp_common.protocol.requests.scoring import Scorer
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import NoMaximumError
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.scoring import score
from fedntcp_server.results import FitDetails
from fedntcp_server.results.models import Update
from fedntcp_server.training.trainer import Trained, Trainer, attempt, name_of


async def recalibrating(train: Trainer, spec: ModelSpec, fixed: bool, consortium: Consortium) -> Trainer:
    """A model that learns is recalibrated on its predictions in an inner cross-validation; a fixed one needs none."""
    model = name_of(spec, consortium)
    consortium.require_follow_up(consortium.all_training, "recalibrate the model")
    if spec.recalibrate == "isotonic":
        return await _isotonic(train, model, consortium)

    async def train_and_recalibrate(part: Part) -> Trained:
        consortium.require_follow_up(part, "recalibrate the model")
        folds = [] if fixed else part.split(consortium.study.inner_folds)
        trained, inner = await both(train(part), together(attempt(train(training)) for training, _ in folds))
        pairs = [(part, trained)] if fixed else [(fold[1], fit) for fold, fit in zip(folds, inner, strict=True)]
        scorers = [Scorer(part=scored, model=fit.model) for scored, fit in pairs if isinstance(fit, Trained)]
        if not scorers:
            raise FitError("no inner fold can be fitted, so there is nothing to recalibrate on. Remove 'recalibrate'")
        scores = await score(consortium.federation, part, scorers, model, "recalibration")
        step, counts = await linear_recalibration(consortium, model, part, scores)
        return Trained(trained.model.recalibrated(step), counts if fixed else trained.details)

    return train_and_recalibrate


async def linear_recalibration(
    consortium: Consortium, model: str, part: Part, scores: str
) -> tuple[LinearRecalibration, FitDetails]:
    """On the scores that the sites keep for it. The details count the patients."""
    federation, start = consortium.federation, RecalibrationStart(model=model, part=part, scores=scores)
    scored = await recalibrating_of(federation, start, consortium.study.models[model])
    try:
        fit = await maximise(federation, consortium.all_training, start, scored.begin())
    except NoMaximumError:
        raise FitError(
            "the model separates the outcomes perfectly, so it cannot be recalibrated. Remove 'recalibrate'"
        ) from None
    step, details, basis = scored.result(fit), FitDetails(n=scored.patients, events=scored.events), scored.basis
    if not scored.learned and part == consortium.all_training:
        own, covariance = slice(basis.columns), fit.newton.covariance
        if covariance is None:
            details.reasons["update"] = "No intervals: a site's share of them rests on too few patients."
        else:
            if consortium.study.endpoint.horizon:  # patients are weighted for censoring, so it takes a sandwich
                sums = (await federation.total(WeightedSpread(part=part, model=model))).products
                covariance = covariance @ np.array([sums[:2], sums[1:]])[own, own] @ covariance
            derivatives = np.array([[1, -basis.centre / basis.scale], [0, 1 / basis.scale]])[own, own]
            covariance = derivatives @ covariance @ derivatives.T
        details.update = described_update(step, covariance)
    return step, details


def described_update(step: Recalibration, covariance: Floats | None) -> Update:
    """`covariance` is that of the intercept, and of any slope."""
    assert isinstance(step, LinearRecalibration)
    update = Update(
        method="platt" if step.method == "platt" else "intercept", intercept=step.intercept, slope=step.slope
    )
    if covariance is not None:
        update.intercept_ci, *of_slope = (
            (value - reach, value + reach)
            for value, reach in zip(
                (step.intercept, step.slope), 1.959964 * np.sqrt(covariance.diagonal()), strict=False
            )
        )
        update.slope_ci = of_slope[0] if of_slope else None
    return update


async def _isotonic(train: Trainer, model: str, consortium: Consortium) -> Trainer:
    """Fitted to the groups that each site releases once. Groups remade for each fold could be subtracted."""
    everyone = consortium.reporting(consortium.judged(consortium.training))
    trained = await train(everyone)
    name = await score(consortium.federation, everyone, [Scorer(part=everyone, model=trained.model)], model, "isotonic")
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

    patients, rates, risks = np.array(
        [(group.patients, group.rate, group.mean_risk) for group in sorted(groups, key=lambda group: group.mean_risk)]
    ).T
    fit = isotonic_regression(rates, weights=patients)
    starts = fit.blocks[:-1]
    predicted = np.add.reduceat(risks * patients, starts) / fit.weights
    return IsotonicRecalibration(predicted=tuple(predicted.clip(1e-12, 1 - 1e-12)), observed=tuple(fit.x[starts]))
