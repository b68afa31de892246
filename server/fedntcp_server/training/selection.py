"""Choosing predictors: Spearman pre-selection, and forward stepwise regression."""

from collections.abc import Container

import numpy as np
from scipy.special import chdtrc

from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Column, RankTable
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.variables.terms import factors_of, parse_term
from fedntcp_server.federation.batching import both, by_key
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.spearman import spearman
from fedntcp_server.results import SelectionStep
from fedntcp_server.training.likelihood import Fitter
from fedntcp_server.training.trainer import attempt


async def uncorrelated(
    federation: Federation,
    part: Part,
    ranks: dict[str, RankTable | Column],
    patients: int,
    limit: float,
    first: Container[str] = (),
) -> list[str]:
    """Keep the term closest to the outcome, drop all that correlate with it above the limit, and repeat.

    Only the kept terms' correlations are asked for, so the matrix that the sites disclose stays small. Those
    in `first` come first, and none of them is dropped.
    """
    closeness = np.abs((await spearman(federation, part, list(ranks.values()))).with_outcome)
    names = list(ranks)
    # Rounded, so that the study's order settles a tie; a constant has NaN and is dropped.
    candidates = [names[index] for index in np.argsort(-closeness.round(9), kind="stable") if closeness[index] >= 0]
    candidates.sort(key=lambda name: name not in first)
    kept: list[str] = []
    while candidates and PATIENTS_PER_COLUMN * (len(kept) + 1) <= patients:
        kept.append(candidates[0])
        rows = (await spearman(federation, part, [ranks[name] for name in candidates], (0,), patients)).rows
        candidates = [
            name for name, rho in zip(candidates[1:], rows[0, 1:], strict=True) if name in first or abs(rho) <= limit
        ]
    return kept


async def forward_stepwise(
    fitter: Fitter, scaling: Scaling, candidates: dict[str, tuple[str, ...]], spec: RegressionSpec
) -> tuple[RegressionFit, list[SelectionStep]]:
    """A predictor enters with all its terms, by the likelihood-ratio test or by AIC.

    An interaction waits until the predictors that it is made of have entered.
    """
    kept = tuple(term for name, own in candidates.items() if name in spec.kept for term in own)
    candidates = {name: own for name, own in candidates.items() if name not in spec.kept}
    lower = {name: _parts_of(name, candidates) for name in candidates}

    async def extended(after: RegressionFit | None) -> dict[str, RegressionFit]:
        before = after.start.terms if after else ()
        trials = await by_key(
            {
                name: attempt(fitter(scaling.only(before + own), "selection", after=after))
                for name, own in candidates.items()
                if set(before).issuperset(lower[name])
            }
        )
        return {name: trial for name, trial in trials.items() if isinstance(trial, RegressionFit)}

    if kept:
        fits = await extended(fit := await fitter(scaling.only(kept), "selection"))
    else:
        fit, fits = await both(fitter(scaling.only(()), "selection"), extended(None))
    steps: list[SelectionStep] = []
    while fits:
        options = [
            SelectionStep(
                predictor=name,
                p_value=chdtrc(len(candidates[name]), max(0, 2 * (trial.log_likelihood - fit.log_likelihood))),
                aic=_aic(trial),
            )
            for name, trial in fits.items()
        ]
        best = min(options, key=lambda step: (step.p_value if spec.stepwise == "p" else 0, step.aic), default=None)
        if best is None or not (best.p_value < spec.p_enter if spec.stepwise == "p" else best.aic < _aic(fit)):
            break
        waiting = [name for name in candidates if not set(fit.start.terms).issuperset(lower[name])]
        fit = fits[best.predictor]
        steps.append(best)
        candidates = {name: candidates[name] for name in (*fits, *waiting) if name != best.predictor}
        fits = await extended(fit)
    return fit, steps


def _parts_of(name: str, candidates: dict[str, tuple[str, ...]]) -> set[str]:
    """The terms of the other candidates that are made of only some of this one's variables."""
    if not parse_term(candidates[name][0]).times:
        return set()
    variables = {other: {own.name for own in factors_of(terms)} for other, terms in candidates.items()}
    return {term for other, terms in candidates.items() if variables[other] < variables[name] for term in terms}


def _aic(fit: RegressionFit) -> float:
    return 2 * len(fit.fit.coefficients) - 2 * fit.log_likelihood
