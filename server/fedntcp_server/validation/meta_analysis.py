"""Random-effects meta-analysis of the sites' performance."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from fedntcp_common.statistics.arrays import Floats
from fedntcp_server.results import MetaAnalysis, MetaName, Metrics
from fedntcp_server.validation.intervals import Z, to_logit_scale


def meta_analyses(sites: Mapping[str, Metrics]) -> dict[MetaName, MetaAnalysis]:
    """Each takes the sites that have the value and its standard error."""
    items = sites.items()
    found: dict[MetaName, MetaAnalysis] = {
        "logit_auc": random_effects(
            {s: to_logit_scale(m.auc, m.auc_se) for s, m in items if m.auc and m.auc_se and m.auc_ci}
        ),
        "slope": random_effects({s: (m.slope, m.slope_se) for s, m in items if m.slope is not None and m.slope_se}),
        "citl": random_effects({s: (m.citl, m.citl_se) for s, m in items if m.citl is not None and m.citl_se}),
    }
    if any(m.observed_risk for m in sites.values()):
        ratios = {s: np.log([m.oe_ratio, m.oe_ratio_ci[1]]) for s, m in items if m.oe_ratio and m.oe_ratio_ci}
        found["log_oe_ratio"] = random_effects(
            {s: (own, (high - own) / Z) for s, (own, high) in ratios.items() if high > own}
        )
        found["logit_c_index"] = random_effects(
            {s: to_logit_scale(m.c_index, m.c_index_se) for s, m in items if m.c_index and m.c_index_se}
        )
    return found


def random_effects(estimates: Mapping[str, tuple[float, float]]) -> MetaAnalysis:
    """From each site's estimate and standard error: REML, with the Hartung-Knapp standard error, not truncated."""
    k = len(estimates)
    if k < 2:
        reasons = dict.fromkeys(("estimate", "tau2", "prediction_interval"), "Needs two or more sites with a value.")
        return MetaAnalysis(sites=list(estimates), reasons=reasons)
    values, errors = np.array(list(estimates.values())).T
    variances = errors**2
    tau2 = _reml(values, variances)
    weights = 1 / (variances + tau2)
    estimate = float(np.average(values, weights=weights))
    se = float(np.sqrt(np.average((values - estimate) ** 2, weights=weights) / (k - 1)))
    fixed = 1 / variances
    typical_variance = (k - 1) * fixed.sum() / (fixed.sum() ** 2 - fixed @ fixed)
    margin = float(stdtrit(k - 1, 0.975)) * se
    result = MetaAnalysis(
        sites=list(estimates),
        estimate=estimate,
        se=se,
        ci=(estimate - margin, estimate + margin),
        tau2=tau2,
        i2_percent=100 * tau2 / (tau2 + typical_variance),
        q=fixed @ (values - np.average(values, weights=fixed)) ** 2,
    )
    if k > 2:
        margin = float(stdtrit(k - 2, 0.975) * np.sqrt(tau2 + se**2))
        result.prediction_interval = (estimate - margin, estimate + margin)
    else:
        result.reasons["prediction_interval"] = "Needs three or more sites with a value."
    return result


def _reml(values: Floats, variances: Floats) -> float:
    """The restricted likelihood can have several peaks, so a grid finds the highest and finer grids close in on it."""
    grid = np.r_[0, np.geomspace(1e-4 * variances.min(), 10 * (np.ptp(values) ** 2 + variances.max()), 400)]
    for _ in range(6):
        weights = 1 / (variances + grid[:, None])
        means = weights @ values / weights.sum(axis=1)
        misfit = (weights * (values - means[:, None]) ** 2 - np.log(weights)).sum(axis=1) + np.log(weights.sum(axis=1))
        best = int(misfit.argmin())
        tau2 = float(grid[best])
        grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 41)
    return tau2 if tau2 > 1e-9 * variances.min() else 0.0
