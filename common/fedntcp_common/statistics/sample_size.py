"""Riley's criteria: the patients that it takes to develop a model, and the precision of a validation.

The formulas are those of the R packages pmsampsize and pmvalsampsize. Where those simulate a linear predictor, it is
integrated here, as normal with one variance among the patients with the outcome and among those without.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedntcp_common.statistics.arrays import Floats

ASSUMED_R2_SHARE = 0.15
"""Riley's advice where nothing is known of a model: it explains this share of what the Cox-Snell R² can reach."""
SHRINKAGE = 0.9
MARGIN = 0.05
"""For the optimism of Nagelkerke's R², and for the error of the overall risk."""
TARGET_WIDTHS = {"oe_ratio": 0.2, "auc": 0.1, "slope": 0.2}
"""Of the 95% intervals of a precise validation."""

_Z = 1.96


@dataclass(frozen=True)
class DevelopmentSize:
    """The patients that each criterion needs."""

    shrinkage: int
    """For an expected calibration slope of 0.9 or more."""
    optimism: int
    overall_risk: int

    @property
    def patients(self) -> int:
        return max(self.shrinkage, self.optimism, self.overall_risk)


def development_size(
    parameters: int, risk: float, *, r2: float | None = None, events_per_patient: float | None = None
) -> DevelopmentSize:
    """The patients that it takes to develop a model.

    Args:
        parameters: The candidate terms, without the intercept.
        risk: The share of patients with the outcome; for a time to event, the risk at the horizon.
        r2: The expected Cox-Snell R². By default, 15% of the largest possible.
        events_per_patient: For a time to event only: all events during follow-up, over the patients.

    >>> development_size(24, 0.174, r2=0.288)
    DevelopmentSize(shrinkage=623, optimism=662, overall_risk=221)
    """
    shrinkage, optimism = _patients_per_parameter(risk, r2, events_per_patient)
    if events_per_patient is None:
        overall = (_Z / MARGIN) ** 2 * risk * (1 - risk)
    else:  # With a constant hazard, the lower end of the interval is the farther one, unless it cannot be so far.
        hazard, other = -math.log1p(-risk), risk - MARGIN if risk > MARGIN else risk + MARGIN
        overall = (_Z * hazard / (hazard + math.log1p(-other))) ** 2 / events_per_patient
    return DevelopmentSize(math.ceil(parameters * shrinkage), math.ceil(parameters * optimism), math.ceil(overall))


def parameters_supported(
    patients: int, risk: float, *, r2: float | None = None, events_per_patient: float | None = None
) -> int:
    """The most candidate terms that meet the two criteria against overfitting. See `development_size`."""
    return math.floor(patients / max(_patients_per_parameter(risk, r2, events_per_patient)))


def largest_r2(risk: float, events_per_patient: float | None = None) -> float:
    """The Cox-Snell R² of a perfect model."""
    _require_share(risk, "risk")
    if events_per_patient is None:
        return -math.expm1(2 * (risk * math.log(risk) + (1 - risk) * math.log1p(-risk)))
    if not 0 < events_per_patient <= 1:
        raise ValueError(f"events_per_patient must be above 0 and at most 1, not {events_per_patient}")
    return -math.expm1(2 * events_per_patient * (math.log(events_per_patient) - 1))


def r2_from_auc(auc: float, risk: float) -> float:
    """The Cox-Snell R² of a calibrated model of a binary outcome."""
    logits, weights = _linear_predictor(auc, risk)
    risks = 1 / (1 + np.exp(-logits))
    log_likelihood = weights @ (risks * logits - np.logaddexp(0, logits))
    return 1 - (1 - largest_r2(risk)) * math.exp(-2 * log_likelihood)


def validation_widths(patients: float, risk: float, auc: float) -> dict[str, float]:
    """The expected widths of the 95% intervals of `oe_ratio`, `auc` and `slope`, for a calibrated model.

    For a time to event, give the risk at the horizon, and as `patients` the events by then over that risk.

    >>> {name: round(width, 2) for name, width in validation_widths(500, 0.2, 0.75).items()}
    {'oe_ratio': 0.35, 'auc': 0.11, 'slope': 0.53}
    """
    logits, weights = _linear_predictor(auc, risk)
    information = weights / (2 + 2 * np.cosh(logits))
    spread = information @ (logits - information @ logits / information.sum()) ** 2
    pairs = 1 + (patients / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))  # Newcombe's variance
    return {
        "oe_ratio": 2 * math.sinh(_Z * math.sqrt((1 - risk) / (patients * risk))),
        "auc": 2 * _Z * math.sqrt(auc * (1 - auc) * pairs / (risk * (1 - risk))) / patients,
        "slope": 2 * _Z / math.sqrt(patients * spread),
    }


def validation_size(risk: float, auc: float, widths: dict[str, float] = TARGET_WIDTHS) -> dict[str, int]:
    """For each metric in `widths`, the fewest patients whose interval is no wider."""

    def fewest(name: str) -> int:
        low, high = math.ceil(1 / risk), 2**40
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if validation_widths(middle, risk, auc)[name] <= widths[name] else (middle + 1, high)
            )
        return low

    return {name: fewest(name) for name in widths}


def _patients_per_parameter(risk: float, r2: float | None, events_per_patient: float | None) -> tuple[float, float]:
    largest = largest_r2(risk, events_per_patient)
    r2 = ASSUMED_R2_SHARE * largest if r2 is None else r2
    if not 0 < r2 < min(SHRINKAGE, largest):
        raise ValueError(f"r2 must lie between 0 and {min(SHRINKAGE, largest):.3f} for this outcome, not {r2}")
    first, second = (1 / ((own - 1) * math.log1p(-r2 / own)) for own in (SHRINKAGE, r2 / (r2 + MARGIN * largest)))
    return first, second


def _linear_predictor(auc: float, risk: float) -> tuple[Floats, Floats]:
    """Its values and their weights."""
    _require_share(risk, "risk")
    if not 0.5 < auc < 1:
        raise ValueError(f"auc must lie between 0.5 and 1, not {auc}")
    sd, steps = math.sqrt(2) * NormalDist().inv_cdf(auc), np.linspace(-8, 8, 321)
    density = np.exp(-(steps**2) / 2)
    logits = math.log(risk / (1 - risk)) + np.r_[sd * steps - sd**2 / 2, sd * steps + sd**2 / 2]
    return logits, np.r_[(1 - risk) * density, risk * density] / density.sum()


def _require_share(value: float, name: str) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}")
