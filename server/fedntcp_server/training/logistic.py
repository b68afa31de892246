"""Training kind "logistic"."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.logistic import FALLBACK_RIDGE, LogisticSpec
from fedntcp_common.procedures.logistic import Design, LogisticFit, design_of
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.term_checks import TermChecks
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Column, RankTable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import expand
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.spearman import ranks_of
from fedntcp_server.results import Candidate, FitDetails
from fedntcp_server.training.likelihood import fit_logistic
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.relations import aliased_terms
from fedntcp_server.training.selection import forward_stepwise, uncorrelated
from fedntcp_server.training.term_checks import require_terms, term_checks_of
from fedntcp_server.training.trainer import Trained, Trainer, attempt, name_of, trainer_for
from fedntcp_server.training.tuning import tune


@trainer_for.register
async def _logistic(spec: LogisticSpec, consortium: Consortium) -> Trainer:
    variables = consortium.study.all_variables
    candidates = {name: expand(name, variables) for name in spec.names}
    term_checks = await term_checks_of(consortium, spec.inputs(variables))
    usable = term_checks.usable
    require_terms(consortium, usable.inputs, term_checks.overall.inputs)
    moments = dict(zip(usable.inputs.terms, zip(usable.means, usable.scales, strict=True), strict=True))
    # One outcome-free map from value to rank serves every fold: a fold's own histogram would disclose shards.
    ranks = {
        name: ranks_of(
            consortium.federation, consortium.all_training, Column(term=term, dose=spec.dose), *moments[term]
        )
        for name, (term, *others) in candidates.items()
        if spec.max_correlation and not others and term in moments
    }
    design = design_of(name_of(spec, consortium), term_checks)
    return _LogisticTrainer(spec, consortium, term_checks, candidates, *await both(by_key(ranks), design))


@dataclass(frozen=True)
class _LogisticTrainer:
    spec: LogisticSpec
    consortium: Consortium
    term_checks: TermChecks
    candidates: dict[str, tuple[str, ...]]
    ranks: dict[str, RankTable | Column]
    design: Design

    async def __call__(self, part: Part) -> Trained:
        spec, federation = self.spec, self.consortium.federation
        choice = choose_predictors(spec, self.consortium, part)
        scaling = await self.term_checks.screened(part, choice.inputs)
        usable = set(scaling.inputs.terms)
        details = FitDetails(n=scaling.patients, events=scaling.events, nca=choice.nca)
        details.left_out = list(choice.inputs.without(usable).terms)
        candidates = {
            name: own for name, terms in self.candidates.items() if (own := tuple(t for t in terms if t in usable))
        }
        if spec.max_correlation and (ranks := {name: self.ranks[name] for name in candidates if name in self.ranks}):
            kept = await uncorrelated(federation, part, ranks, scaling.patients, spec.max_correlation)
            candidates = {name: terms for name, terms in candidates.items() if name in kept or name not in ranks}
            details.preselected = list(candidates)
            scaling = scaling.only(tuple(term for terms in candidates.values() for term in terms))
        ridge = spec.ridge[0]
        if len(spec.ridge) > 1:
            settings: list[Candidate] = [{"ridge": value} for value in spec.ridge]
            fit_all = partial(self._fit_each_ridge, choice.again if spec.nca else lambda inner: scaling.inputs)
            details.tuning = await tune(self.consortium, self.design.model, part, settings, fit_all)
            ridge = spec.ridge[details.tuning.chosen]
        fit = None
        if spec.stepwise:
            fit, details.steps = await forward_stepwise(self.design, part, scaling, candidates, spec)
            scaling = fit.scaling
        if part != self.consortium.all_training:
            return await self._for_validation(part, scaling, ridge, fit, details)
        fit = await fit_logistic(self.design, part, scaling, "final", ridge=ridge, after=fit)
        _describe(fit, ridge, details)
        return Trained(fit.model(), details)

    async def _for_validation(
        self, part: Part, scaling: Scaling, ridge: float, selected: LogisticFit | None, details: FitDetails
    ) -> Trained:
        """A fold's patients can fail to determine a model that all the patients do. That must not cost its results."""
        fit = partial(fit_logistic, self.design, part)
        if ridge:
            return Trained((await fit(scaling, "final", ridge=ridge)).model(), details)
        determined = await self._determined(part, scaling, tuning=False)
        details.left_out += scaling.inputs.without(determined.inputs.terms).terms
        if selected and determined.inputs == scaling.inputs:
            return Trained(selected.model(), details)
        try:
            return Trained((await fit(determined, "final")).model(), details)
        except FitError:
            return Trained((await fit(determined, "fallback", ridge=FALLBACK_RIDGE)).model(), details, penalised=True)

    async def _determined(self, part: Part, scaling: Scaling, tuning: bool) -> Scaling:
        """Any term can be the same at all sites but one. In all folds but one, only a term with many ties can."""
        suspects = (
            scaling.inputs if part.sites != self.consortium.training else self.term_checks.with_ties(scaling.inputs)
        )
        aliased = await aliased_terms(
            self.consortium.federation, self.design.model, part, scaling.only(suspects.terms), tuning
        )
        return scaling.without(aliased)

    async def _fit_each_ridge(self, inputs: Callable[[Part], Inputs], part: Part) -> list[Fitted | None]:
        scaling = await self.term_checks.screened(part, inputs(part))
        determined = scaling if all(self.spec.ridge) else await self._determined(part, scaling, tuning=True)
        fits = await together(
            attempt(fit_logistic(self.design, part, scaling if ridge else determined, "tuning", ridge=ridge))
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
            "The information matrix is withheld: a site's share of it rests on too few patients."
        )
