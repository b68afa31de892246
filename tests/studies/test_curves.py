"""Smoothed ROC and decision curves, against the truth in a million simulated patients."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from federations import fixed, logistic, made_up_cohort, run
from fedntcp_server import report

MODELS = {"calibrated": (0.72, 0.1, -0.085), "too_extreme": (-5.5, 0.2, 0.0), "too_low": (-4.0, 0.07, 0.0)}


def risks_of(table, name):
    intercept, dose, age = MODELS[name]
    return expit(intercept + dose * table.dose + age * table.age).to_numpy()


def net_benefit(table, name):
    """At each hundredth."""
    thresholds = np.arange(1, 100) / 100
    above = np.searchsorted(thresholds, risks_of(table, name), side="right")
    tp, fp = (np.cumsum(np.bincount(above[table.outcome == y], minlength=100)[::-1])[::-1][1:] for y in (1, 0))
    return pd.Series((tp - fp * thresholds / (1 - thresholds)) / len(table), thresholds)


@pytest.fixture(scope="module")
def truth():
    table = made_up_cohort({"all": 1_000_000}, seed=10**6)
    return {name: net_benefit(table, name) for name in MODELS}


def study(folder):
    return "".join(fixed(folder, name, *coefficients) for name, coefficients in MODELS.items())


def test_every_calibration_curve_has_both_others_within_the_risks_that_occur(tmp_path):
    table = made_up_cohort({"a": 40, "b": 76, "c": 120})
    body = 'subgroups = ["smoker"]\nleave_one_site_out = true\n[cross_validation]\n' + study(tmp_path)
    results, _ = run(tmp_path, table, body + logistic("own", ["dose", "age"]))
    for name, model in results["models"].items():
        for stage in filter(None, map(model.get, ("held_out", "cross_validated", "apparent"))):
            for place, own in (
                {"pooled": stage["pooled"]} | stage["sites"] | stage["subgroups"].get("smoker", {})
            ).items():
                roc, curve = own["roc"], own["decision_curve"]
                assert own["calibration_curve"] and roc["smoothed"] and curve["smoothed"]
                assert np.trapezoid(roc["sensitivity"], roc["false_positive_rate"]) == pytest.approx(
                    own["auc"], abs=0.01
                )
                assert np.all(np.diff([curve["lower"], curve["model"], curve["upper"]], axis=0) >= 0)
                if name in MODELS:
                    risks = risks_of(table[table.site == place] if place in "abc" else table, name)
                    drawn = [*curve["threshold"], *own["calibration_curve"]["predicted"]]
                    assert risks.min() - 0.03 < min(drawn) and max(drawn) < risks.max() + 0.03


def test_a_harmful_model_is_drawn_as_harmful(tmp_path, truth):
    results, _ = run(tmp_path, made_up_cohort({"a": 2000, "b": 2000}), study(tmp_path))
    for name, model in results["models"].items():
        curve = pd.DataFrame(model["external"]["pooled"]["decision_curve"]).set_index("threshold")
        assert (curve.model - truth[name][curve.index]).abs().le(curve.upper - curve.lower).all()
    drawn = results["models"]["too_extreme"]["external"]["pooled"]["decision_curve"]
    assert truth["too_extreme"][0.85] < -0.04 and drawn["upper"][drawn["threshold"].index(0.85)] < 0


@pytest.mark.slow
def test_the_band_covers_the_true_net_benefit_about_95_percent_of_the_time(tmp_path, monkeypatch, truth):
    monkeypatch.setattr(report, "write_report", lambda results, out: None)
    body, covered = study(tmp_path), defaultdict(list)
    for seed in range(400):
        results, _ = run(tmp_path, made_up_cohort({"80": 80, "120": 120, "200": 200}, seed), body)
        for name, model in results["models"].items():
            for size, own in ({"400": model["external"]["pooled"]} | model["external"]["sites"]).items():
                curve = pd.DataFrame(own["decision_curve"]).set_index("threshold")
                curve = curve[curve.index.isin(truth[name].index)]
                covered[name, size] += list(truth[name][curve.index].between(curve.lower, curve.upper))
    coverage = {key: round(float(np.mean(hits)), 3) for key, hits in covered.items()}
    print(coverage)
    assert len(coverage) == 12
    assert {key: value for key, value in coverage.items() if not 0.93 <= value <= 0.97} == {}
