"""Training the regressions: logistic, Cox, Weibull and ordinal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.regression import FALLBACK_RIDGE, NO_PENALTY, Penalty, RegressionSpec
from fedntcp_common.procedures.regression import Design, RegressionFit, design_of
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.term_checks import TermChecks
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Column, RankTable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.spearman import ranks_of
from fedntcp_server.results import Candidate, FitDetails
from fedntcp_server.training.effect_tests import add_tests, univariable_effects
from fedntcp_server.training.hazards import SharedFits, shared_hazards
from fedntcp_server.training.imputation import share_moments
from fedntcp_server.training.inference import describe
from fedntcp_server.training.knots import with_knots_placed
from fedntcp_server.training.likelihood import Fitter
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.relations import aliased_terms
from fedntcp_server.training.selection import forward_stepwise, uncorrelated
from fedntcp_server.training.term_checks import require_terms, term_checks_of
from fedntcp_server.training.trainer import Trained, Trainer, attempt, name_of, trainer_for
from fedntcp_server.training.tuning import tune


@trainer_for.register
async def _regression(spec: RegressionSpec, consortium: Consortium) -> Trainer:
    return await regression_trainer(name_of(spec, consortium), await with_knots_placed(spec, consortium), consortium)


async def regression_trainer(
    model: str, spec: RegressionSpec, consortium: Consortium, with_tests: bool = True
) -> "_RegressionTrainer":
    variables = consortium.study.all_variables
    candidates = spec.terms_by_predictor(variables)
    term_checks = await term_checks_of(consortium, spec.inputs(variables))
    usable = term_checks.usable
    require_terms(consortium, usable.inputs, term_checks.overall.inputs)
    moments = dict(zip(usable.inputs.terms, zip(usable.means, usable.scales, strict=True), strict=True))
    # One outcome-free map from value to rank serves every fold: a fold's own histogram would disclose shards.
    ranks = {
        name: ranks_of(
            consortium.federation,
            consortium.all_training,
            Column(term=term, dose=spec.dose, imputed=bool(consortium.study.needs.imputed)),
            *moments[term],
        )
        for name, (term, *others) in candidates.items()
        if spec.max_correlation and not others and term in moments and not parse_term(term).is_composite
    }
    ranked, design = await both(by_key(ranks), design_of(model, spec, variables, term_checks))
    shared = await shared_hazards(spec, design, consortium)
    return _RegressionTrainer(spec, consortium, term_checks, candidates, ranked, design, shared, with_tests)


@dataclass(frozen=True)
class _RegressionTrainer:
    spec: RegressionSpec
    consortium: Consortium
    term_checks: TermChecks
    candidates: dict[str, tuple[str, ...]]
    ranks: dict[str, RankTable | Column]
    design: Design
    shared: SharedFits
    with_tests: bool

    async def __call__(self, part: Part) -> Trained:
        spec, federation = self.spec, self.consortium.federation
        choice = choose_predictors(spec, self.consortium, part)
        scaling, fitter = await self._prepared(part, choice.inputs)
        usable = set(scaling.inputs.terms)
        details = FitDetails(n=scaling.patients, events=scaling.events, nca=choice.nca)
        details.left_out = list(choice.inputs.without(usable).terms)
        candidates = {
            name: own for name, terms in self.candidates.items() if (own := tuple(t for t in terms if t in usable))
        }
        if spec.max_correlation and (ranks := {name: self.ranks[name] for name in candidates if name in self.ranks}):
            kept = await uncorrelated(federation, part, ranks, scaling.patients, spec.max_correlation, spec.kept)
            candidates = {
                name: terms for name, terms in candidates.items() if name in (*kept, *spec.kept) or name not in ranks
            }
            details.preselected = list(candidates)
            scaling = scaling.only(tuple(term for terms in candidates.values() for term in terms))
        penalty = spec.penalties[0]
        if len(spec.penalties) > 1:
            key = "lasso" if spec.lasso else "ridge"
            settings: list[Candidate] = [{key: value} for value in spec.lasso or spec.ridge]
            fit_all = partial(self._fit_each_penalty, choice.again if spec.nca else lambda inner: scaling.inputs)
            details.tuning = await tune(self.consortium, self.design.model, part, settings, fit_all)
            penalty = spec.penalties[details.tuning.chosen]
        fit = covariance = None
        if spec.stepwise:
            fit, details.steps = await forward_stepwise(fitter, scaling, candidates, spec)
            scaling = fit.scaling
        if part != self.consortium.all_training:
            fit = await self._for_validation(fitter, scaling, penalty, fit, details)
        else:
            fit = await fitter(scaling, "final", **penalty._asdict(), after=fit)
            covariance = await describe(self.consortium, fit, self.design, self.shared, details)
            if self.with_tests:
                await add_tests(spec, fitter, fit, covariance, details, self.consortium)
            if spec.univariable:
                details.univariable = await univariable_effects(spec, fitter, self.consortium)
        details.log_likelihood, details.lasso = fit.log_likelihood, penalty.lasso or None
        details.offset = fit.fixed_coefficients() or None
        return Trained(
            await self.shared.hazards.model(federation, fit), details, fit.start.role == "fallback", covariance
        )

    async def _prepared(self, part: Part, inputs: Inputs) -> tuple[Scaling, Fitter]:
        fitter = Fitter.of(self.design, self.consortium.study, part)
        return (
            await both(both(self.term_checks.screened(part, inputs), fitter), share_moments(self.consortium, part))
        )[0]

    async def _for_validation(
        self, fitter: Fitter, scaling: Scaling, penalty: Penalty, selected: RegressionFit | None, details: FitDetails
    ) -> RegressionFit:
        """A fold's patients can fail to determine a model that all the patients do. That must not cost its results."""
        if penalty != NO_PENALTY:
            return await fitter(scaling, "final", **penalty._asdict())
        determined = await self._determined(fitter.part, scaling, tuning=False)
        details.left_out += scaling.inputs.without(determined.inputs.terms).terms
        if selected and determined.inputs == scaling.inputs:
            return selected
        try:
            return await fitter(determined, "final")
        except FitError:
            return await fitter(determined, "fallback", ridge=FALLBACK_RIDGE)

    async def _determined(self, part: Part, scaling: Scaling, tuning: bool) -> Scaling:
        """Any term can be the same at all sites but one. In all folds but one, only a term with many ties can."""
        suspects = (
            scaling.inputs if part.sites != self.consortium.training else self.term_checks.with_ties(scaling.inputs)
        )
        aliased = await aliased_terms(
            self.consortium.federation, self.design.model, part, scaling.only(suspects.terms), tuning
        )
        return scaling.without(aliased)

    async def _fit_each_penalty(self, inputs: Callable[[Part], Inputs], part: Part) -> list[Fitted | None]:
        scaling, fitter = await self._prepared(part, inputs(part))
        determined = (
            scaling if NO_PENALTY not in self.spec.penalties else await self._determined(part, scaling, tuning=True)
        )

        async def model(penalty: Penalty) -> Fitted:
            fit = await fitter(scaling if any(penalty) else determined, "tuning", **penalty._asdict())
            return await self.shared.hazards.model(self.consortium.federation, fit)

        models = await together(attempt(model(own)) for own in self.spec.penalties)
        return [own if isinstance(own, Fitted) else None for own in models]
