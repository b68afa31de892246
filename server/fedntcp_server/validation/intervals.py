"""95% confidence intervals."""

import math

from fedntcp_common.statistics.links import expit, logit
from fedntcp_server.results import Interval

Z = 1.959963984540054


def wald(estimate: float, se: float) -> Interval:
    return estimate - Z * se, estimate + Z * se


def on_log_scale(estimate: float, se: float) -> Interval:
    """For a positive quantity. `se` is that of the estimate itself."""
    spread = math.exp(min(Z * se / estimate, 700)) if estimate > 0 else 1
    return estimate / spread, estimate * spread


def on_logit_scale(estimate: float, se: float) -> Interval:
    """For a quantity strictly between 0 and 1. `se` is that of the estimate itself."""
    low, high = expit(wald(*to_logit_scale(estimate, se)))
    return float(low), float(high)


def proportion_interval(estimate: float, se: float) -> Interval:
    return on_logit_scale(estimate, se) if 0 < estimate < 1 else (max(estimate - Z * se, 0), min(estimate + Z * se, 1))


def to_logit_scale(estimate: float, se: float) -> tuple[float, float]:
    return float(logit(estimate)), se / (estimate * (1 - estimate))


def wilson(successes: int, trials: int) -> Interval:
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return centre - half, centre + half


def two_sided_p(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))
