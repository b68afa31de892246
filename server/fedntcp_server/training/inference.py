"""What is said of a final regression: its standard errors, and a test of its assumption."""

import numpy as np
from scipy.special import chdtrc

from fedntcp_common.procedures.forms import OrdinalForm
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.protocol.requests.likelihood import Trend
from fedntcp_server.federation.federation import Federation
from fedntcp_server.results import AssumptionTest, CompetingFit, FitDetails


async def describe(
    federation: Federation, fit: RegressionFit, competing: RegressionFit | None, details: FitDetails
) -> None:
    details.log_likelihood = fit.log_likelihood
    errors, reason = _standard_errors(fit)
    if isinstance(fit.form, OrdinalForm):
        details.thresholds = (-fit.own).tolist()
        details.threshold_standard_errors = [errors.pop(name) for name in list(errors)[: fit.form.own]]
    details.standard_errors = errors
    if reason:
        details.reasons["standard_errors"] = reason
    elif fit.form.assumption and fit.start.terms:
        details.assumption = await _trend_test(federation, fit, fit.form.assumption)
    if competing:
        details.competing = CompetingFit(
            coefficients=competing.equation().reported_coefficients(),
            standard_errors=_standard_errors(competing)[0],
            ridge=competing.start.ridge,
        )


def _standard_errors(fit: RegressionFit) -> tuple[dict[str, float | None], str | None]:
    """All are null if there is a reason."""
    names, covariance = fit.covariance()
    if fit.start.ridge:
        return dict.fromkeys(names), "Penalised coefficients are biased, so standard errors would mislead."
    if fit.scaling.inputs.glands > 1:
        return dict.fromkeys(names), "A patient's two glands share one outcome, so the rows are not independent."
    if covariance is None:
        return (
            dict.fromkeys(names),
            "The information matrix is withheld: a site's share of it rests on too few patients.",
        )
    return dict(zip(names, np.sqrt(covariance.diagonal()).tolist(), strict=True)), None


async def _trend_test(federation: Federation, fit: RegressionFit, assumption: str) -> AssumptionTest | None:
    """A score test. None where no trend can be told from the slopes, as with only two grades."""
    start, columns, covariance = fit.start, len(fit.fit.coefficients), fit.fit.newton.covariance
    if covariance is None or (isinstance(fit.form, OrdinalForm) and fit.form.own < 2):
        return None
    sums = await federation.total(Trend(part=start.part, model=start.model, columns=columns, terms=len(start.terms)))
    between, within = np.split(sums.information, [columns], axis=1)
    variance = within - between @ covariance @ between.T
    if np.linalg.eigvalsh(variance)[0] < 1e-9 * within.diagonal().max():
        return None
    return AssumptionTest(
        name=assumption,
        p_value=chdtrc(len(start.terms), sums.score @ np.linalg.solve(variance, sums.score)),
        terms=dict(zip(start.terms, chdtrc(1, sums.score**2 / variance.diagonal()).tolist(), strict=True)),
    )
