"""Tests of a final regression against smaller ones, and each predictor's effect by itself."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fedntcp_common.models.model_file import Covariance
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.comparisons import Reduction, alone, reductions
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.procedures.totals import FitError
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import FitDetails
from fedntcp_server.results.models import EffectTest, TestKind, UnivariableEffect
from fedntcp_server.training.inference import covariance_of, standard_errors
from fedntcp_server.training.likelihood import Fitter
from fedntcp_server.training.trainer import attempt


def likelihood_ratio(kind: TestKind, of: str | None, gain: float, df: int) -> EffectTest:
    chi2 = max(2 * gain, 0)
    return EffectTest(kind=kind, of=of, method="likelihood ratio", chi2=chi2, df=df, p_value=chdtrc(df, chi2))


@dataclass(frozen=True)
class _Tested:
    fit: RegressionFit
    covariance: Covariance | None
    by_wald: bool
    """With Firth's correction or imputed values, twice the gain in log-likelihood is no chi-squared."""

    def test(
        self, kind: TestKind, of: str | None, dropped: tuple[str, ...], smaller: RegressionFit | None
    ) -> EffectTest | None:
        if not self.by_wald:
            if smaller is None:
                return None
            return likelihood_ratio(kind, of, self.fit.log_likelihood - smaller.log_likelihood, len(dropped))
        if not self.covariance:
            return None
        index = [self.covariance.parameters.index(term) for term in dropped]
        fitted, fixed = self.fit.equation().coefficients, self.fit.fixed_coefficients()
        values = np.array([fitted[term] - fixed.get(term, 0) for term in dropped])
        chi2 = values @ np.linalg.solve(np.array(self.covariance.matrix)[np.ix_(index, index)], values)
        return likelihood_ratio(kind, of, chi2 / 2, len(dropped)).model_copy(update={"method": "Wald"})


class _Finals(dict[str, tuple[RegressionSpec, _Tested, FitDetails]]):
    """The final fits that have ended, by their model's name."""


async def add_tests(
    spec: RegressionSpec,
    fitter: Fitter,
    fit: RegressionFit,
    covariance: Covariance | None,
    details: FitDetails,
    consortium: Consortium,
) -> None:
    """Penalised fits, and those with a row for each gland, have none."""
    if fit.start.ridge or spec.lasso or fit.scaling.inputs.glands > 1:
        return
    tested, finals = (
        _Tested(fit, covariance, spec.firth or bool(details.missing_information)),
        consortium.shared(_Finals),
    )

    async def test(reduction: Reduction) -> EffectTest | None:
        smaller = None if tested.by_wald else await attempt(fitter(fit.scaling.without(reduction.dropped), "test"))
        return tested.test(*reduction, None if isinstance(smaller, FitError) else smaller)

    found = await together(map(test, reductions(spec, consortium.study.all_variables, fit.start.terms)))
    details.tests = [own for own in found if own]
    name = fit.start.model
    finals[name] = spec, tested, details
    for other in finals:
        _compare(finals, name, other)
        _compare(finals, other, name)


def _compare(finals: _Finals, name: str, smaller_name: str) -> None:
    """One cohort serves all models. A selection would have chosen the terms that are tested."""
    (spec, larger, details), (other, smaller, _) = finals[name], finals[smaller_name]
    terms, fewer = larger.fit.scaling.inputs, smaller.fit.scaling.inputs
    alike = (larger.fit.form, spec.offset, spec.firth) == (smaller.fit.form, other.offset, other.firth)
    nested = set(fewer.terms) < set(terms.terms) and set(fewer.predictors) <= set(terms.predictors)
    if alike and nested and not (spec.selects or other.selects):
        test = larger.test("nested model", smaller_name, terms.without(fewer.terms).terms, smaller.fit)
        details.tests += [test] if test else []


async def univariable_effects(spec: RegressionSpec, fitter: Fitter, consortium: Consortium) -> list[UnivariableEffect]:
    """In all training patients, and with no offset and no penalty but Firth's."""
    term_checks = fitter.design.term_checks
    each = await alone(spec, consortium.study.all_variables, term_checks)
    scaling = await term_checks.screened(fitter.part, term_checks.usable.inputs)
    empty, fits = await both(
        attempt(fitter(scaling.only(()), "univariable")),
        together(attempt(fitter(scaling.only(terms), "univariable")) for terms in each.values() if terms),
    )
    fit_of = dict(zip((name for name, terms in each.items() if terms), fits, strict=True))

    async def effect(name: str, terms: tuple[str, ...]) -> UnivariableEffect:
        if not isinstance(fit := fit_of.get(name), RegressionFit):
            reason = f"No estimate: {fit}." if fit else "Withheld: it would show a small count of events or non-events."
            return UnivariableEffect(predictor=name, reason=reason)
        covariance, imputed = await covariance_of(consortium, fit)
        errors, tested = standard_errors(fit, covariance), _Tested(fit, covariance, spec.firth or bool(imputed))
        return UnivariableEffect(
            predictor=name,
            coefficients=fit.equation().coefficients,
            standard_errors={term: errors[term] for term in terms},
            test=tested.test("univariable", name, terms, None if isinstance(empty, FitError) else empty),
            reason=None if covariance else "No standard errors: a site's share of them rests on too few patients.",
        )

    return await together(effect(*own) for own in each.items())
