"""What is said of a final regression: its standard errors, and a test of its assumption."""

import numpy as np
from scipy.special import chdtrc

from fedntcp_common.models.model_file import Covariance
from fedntcp_common.procedures.forms import CoxForm, OrdinalForm
from fedntcp_common.procedures.regression import Design, RegressionFit
from fedntcp_common.protocol.requests.likelihood import Trend
from fedntcp_common.statistics.arrays import Floats
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.federation import Federation
from fedntcp_server.results import AssumptionTest, CompetingFit, FitDetails
from fedntcp_server.training.hazards import SharedFits
from fedntcp_server.training.imputation import added_covariance


async def describe(
    consortium: Consortium, fit: RegressionFit, design: Design, shared: SharedFits, details: FitDetails
) -> Covariance | None:
    """Fills in the details, and returns the covariance for the saved model."""
    covariance, details.missing_information = await covariance_of(consortium, fit)
    errors = standard_errors(fit, covariance)
    if isinstance(fit.form, OrdinalForm):
        details.thresholds = (-fit.own).tolist()
        details.threshold_standard_errors = [errors.pop(name) for name in list(errors)[: fit.form.own]]
    details.standard_errors = errors
    if reason := _why_no_errors(fit):
        details.reasons["standard_errors"] = reason
    elif fit.form.assumption and fit.start.terms:
        details.assumption = await _trend_test(consortium.federation, fit, fit.form.assumption)
    if competing := shared.competing:
        details.competing = CompetingFit(
            coefficients=competing.equation().reported_coefficients(),
            standard_errors=standard_errors(competing, (await covariance_of(consortium, competing))[0]),
            ridge=competing.start.ridge,
        )
    if covariance and isinstance(fit.form, CoxForm):
        matrix = _with_baseline(fit, np.array(covariance.matrix), design, shared.baseline_variance)
        return Covariance(parameters=("intercept", *covariance.parameters), matrix=tuple(map(tuple, matrix.tolist())))
    return covariance


def _with_baseline(fit: RegressionFit, covariance: Floats, design: Design, variance: float) -> Floats:
    """The baseline is independent of the slopes at the mean of the patients with an event, which is approximated."""
    scaling = fit.scaling
    shift = design.correlations_of(fit.start.terms) @ fit.fit.coefficients * (1 - scaling.events / scaling.patients)
    transform = np.vstack([-(scaling.means + shift * scaling.scales), np.eye(len(shift))])
    return np.asarray(transform @ covariance @ transform.T + np.diag(np.r_[variance, 0 * shift]))


def _why_no_errors(fit: RegressionFit) -> str | None:
    if fit.start.ridge or fit.start.lasso:
        return "Penalised coefficients are biased, so standard errors would mislead."
    if fit.scaling.inputs.glands > 1:
        return "A patient's two glands share one outcome, so the rows are not independent."
    if fit.fit.newton.covariance is None and fit.fit.coefficients.size:
        return "The information matrix is withheld: a site's share of it rests on too few patients."
    return None


async def covariance_of(
    consortium: Consortium, fit: RegressionFit
) -> tuple[Covariance | None, dict[str, float] | None]:
    """Of the reported parameters. With the share of each variance that is due to imputation, if any is."""
    (names, derivatives), within = fit.reporting(), fit.fit.newton.covariance
    if within is None or _why_no_errors(fit):
        return None, None
    between = await added_covariance(consortium, fit, within)
    total, added = (derivatives @ own @ derivatives.T for own in (within + between, between))
    shares = (added.diagonal() / total.diagonal()).round(2).tolist()
    covariance = Covariance(parameters=tuple(names), matrix=tuple(map(tuple, total.tolist())))
    return covariance, dict(zip(names, shares, strict=True)) if between.any() else None


def standard_errors(fit: RegressionFit, covariance: Covariance | None) -> dict[str, float | None]:
    if covariance is None:
        return dict.fromkeys(fit.reporting()[0])
    return dict(zip(covariance.parameters, np.sqrt(np.diag(covariance.matrix)).tolist(), strict=True))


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
