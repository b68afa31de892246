"""Training kind "logistic"."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedntcp_common.models.base import Inputs
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.logistic import LogisticSpec
from fedntcp_common.protocol.ranking import Column, Steps
from fedntcp_common.protocol.request import Part
from fedntcp_common.terms import expand
from fedntcp_server.batching import both, by_key, together
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import Candidate, FitDetails
from fedntcp_server.sparseness import may_sum_products
from fedntcp_server.spearman import ranks_of
from fedntcp_server.training.likelihood import Correlations, LogisticFit, correlations_of, fit_logistic
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.scaling import training_scaling
from fedntcp_server.training.selection import forward_stepwise, uncorrelated
from fedntcp_server.training.trainer import Trained, Trainer, attempt, trainer_for
from fedntcp_server.training.tuning import tune


@trainer_for.register
async def _logistic(spec: LogisticSpec, consortium: Consortium) -> Trainer:
    variables = consortium.study.all_variables
    candidates = {name: expand(name, variables) for name in spec.names}
    everyone = Part(sites=consortium.training)
    scaling = await training_scaling(consortium, spec.inputs(variables), everyone)
    moments = dict(zip(scaling.inputs.terms, zip(scaling.means, scaling.scales, strict=True), strict=True))
    # One outcome-free map from value to rank serves every fold: a fold's own histogram would disclose shards.
    ranks = {
        name: ranks_of(consortium.federation, everyone, Column(term=term, dose=spec.dose), *moments[term])
        for name, (term, *others) in candidates.items()
        if spec.max_correlation and not others
    }
    return _LogisticTrainer(
        spec, consortium, candidates, *await both(by_key(ranks), correlations_of(consortium, scaling))
    )


@dataclass(frozen=True)
class _LogisticTrainer:
    spec: LogisticSpec
    consortium: Consortium
    candidates: dict[str, tuple[str, ...]]
    ranks: dict[str, Steps | Column]
    correlations: Correlations

    async def __call__(self, part: Part) -> Trained:
        spec, federation = self.spec, self.consortium.federation
        choice = choose_predictors(spec, self.consortium, part)
        scaling = await training_scaling(self.consortium, choice.inputs, part)
        details = FitDetails(n=scaling.patients, events=scaling.events, nca=choice.nca)
        candidates = self.candidates
        if self.ranks and spec.max_correlation:
            kept = await uncorrelated(federation, part, self.ranks, scaling.patients, spec.max_correlation)
            candidates = {name: terms for name, terms in candidates.items() if name in kept or name not in self.ranks}
            details.preselected = list(candidates)
            scaling = scaling.only(tuple(term for terms in candidates.values() for term in terms))
        ridge = spec.ridge[0]
        if len(spec.ridge) > 1:
            settings: list[Candidate] = [{"ridge": value} for value in spec.ridge]
            fit_all = partial(self._fit_each_ridge, choice.again if spec.nca else lambda inner: scaling.inputs)
            details.tuning = await tune(self.consortium, part, scaling.patients, settings, fit_all)
            ridge = spec.ridge[details.tuning.chosen]
        fit = None
        if spec.stepwise:
            fit, details.steps = await forward_stepwise(federation, part, scaling, self.correlations, candidates, spec)
            scaling = fit.scaling
        information = await may_sum_products(self.consortium, part, scaling.inputs, scaling.patients)
        if information or not fit:
            fit = await fit_logistic(
                federation, part, scaling, self.correlations, ridge=ridge, start=fit, information=information
            )
        _describe(fit, ridge, details)
        return Trained(fit.model(), details)

    async def _fit_each_ridge(self, inputs: Callable[[Part], Inputs], part: Part) -> list[Fitted | None]:
        scaling = await training_scaling(self.consortium, inputs(part), part)
        federation = self.consortium.federation
        fits = await together(
            attempt(fit_logistic(federation, part, scaling, self.correlations, ridge=ridge))
            for ridge in self.spec.ridge
        )
        return [fit.model() if isinstance(fit, LogisticFit) else None for fit in fits]


def _describe(fit: LogisticFit, ridge: float, details: FitDetails) -> None:
    details.log_likelihood = fit.log_likelihood
    names = ("intercept", *fit.scaling.inputs.terms)
    per_gland = fit.scaling.inputs.glands > 1
    errors = None if ridge or per_gland else fit.standard_errors()
    details.standard_errors = dict(zip(names, errors, strict=True)) if errors else dict.fromkeys(names)
    if ridge:
        details.reasons["standard_errors"] = "Penalised coefficients are biased, so standard errors would mislead."
    elif per_gland:
        details.reasons["standard_errors"] = (
            "A patient's two glands share one outcome, so the rows are not independent."
        )
    elif not errors:
        details.reasons["standard_errors"] = (
            "The information matrix is withheld: a term, or a site's share of it, rests on too few patients."
        )
