"""Riley's criteria against the worked examples of his R packages, and against simulated validations."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from fedntcp_common.statistics.sample_size import (
    development_size,
    parameters_supported,
    r2_from_auc,
    validation_size,
    validation_widths,
)


@pytest.mark.parametrize(
    ("r2", "parameters", "risk", "expected"),
    [(0.288, 24, 0.174, (623, 668, 221)), (0.55, 24, 0.174, (255, 532, 221)), (0.288, 24, 0.25, (623, 583, 289))],
)
def test_a_binary_outcome_needs_what_pmsampsize_says(r2, parameters, risk, expected):
    size = development_size(parameters, risk, r2=r2)
    assert (size.shrinkage, size.overall_risk) == expected[::2]
    assert size.optimism == pytest.approx(expected[1], rel=0.015)  # its tests date from when it rounded this step


@pytest.mark.parametrize(
    ("r2", "parameters", "rate", "expected"),
    [(0.051, 25, 0.065, (4286, 866)), (0.065, 25, 0.065, (3335, 859)), (0.051, 25, 0.1, (4286, 731))],
)
def test_a_time_to_event_needs_what_pmsampsize_says(r2, parameters, rate, expected):
    risk = 1 - math.exp(-2 * rate)
    size = development_size(parameters, risk, r2=r2, events_per_patient=2.07 * rate)
    assert size.patients == size.shrinkage == expected[0]
    assert size.optimism == pytest.approx(expected[1], rel=0.015)
    lowest = rate - 1.96 * math.sqrt(rate / (2.07 * size.overall_risk))
    assert risk - (1 - math.exp(-2 * lowest)) == pytest.approx(0.05, abs=3e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_parameters_supported_are_the_most_that_meet_the_criteria(seed):
    rng = np.random.default_rng(seed)
    patients, risk = int(rng.integers(30, 9000)), rng.uniform(0.01, 0.9)
    options = {"events_per_patient": rng.uniform(0.05, 1)} if seed % 2 else {}
    most = parameters_supported(patients, risk, **options)
    sizes = (development_size(count, risk, **options) for count in (most, most + 1))
    assert [max(size.shrinkage, size.optimism) <= patients for size in sizes] == [True, False]


def test_a_validation_needs_what_pmvalsampsize_and_sampsizeval_say():
    assert validation_size(0.018, 0.8, {"oe_ratio": 1, "auc": 0.1}) == pytest.approx(
        {"oe_ratio": 905, "auc": 4252}, rel=0.002
    )
    # Theirs is a closed form that approximates this integral.
    assert validation_size(0.057, 0.77, {"slope": 3.92 * 0.15})["slope"] == pytest.approx(934, rel=0.04)


def test_the_widths_and_the_r2_are_those_of_simulated_validations():
    rng, patients, risk, auc = np.random.default_rng(0), 1500, 0.2, 0.75
    sd, found = 2**0.5 * stats.norm.ppf(auc), []
    for _ in range(300):
        outcome = rng.random(patients) < risk
        logits = math.log(risk / (1 - risk)) + sd**2 * (outcome - 0.5) + rng.normal(0, sd, patients)
        risks = 1 / (1 + np.exp(-logits))
        slope = LogisticRegression(C=1e9).fit(logits[:, None], outcome).coef_.item()
        r2 = 1 - math.exp(2 * (log_loss(outcome, risks) - log_loss(outcome, np.full(patients, risk))))
        found.append((outcome.mean() / risk, roc_auc_score(outcome, risks), slope, r2))
    widths = list(validation_widths(patients, risk, auc).values())
    assert widths == pytest.approx(3.92 * np.std(found, axis=0)[:3], rel=0.12)
    assert r2_from_auc(auc, risk) == pytest.approx(np.mean(found, axis=0)[3], abs=0.003)


@pytest.mark.parametrize(
    "call",
    [
        lambda: development_size(3, 0),
        lambda: development_size(3, 0.02, r2=0.5),
        lambda: development_size(3, 0.2, events_per_patient=0),
        lambda: validation_widths(100, 0.2, 0.5),
    ],
)
def test_impossible_assumptions_are_refused(call):
    with pytest.raises(ValueError, match="must"):
        call()
