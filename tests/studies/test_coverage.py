"""The 95% intervals of real federated runs, against the truth in a million simulated patients."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from federations import fixed, made_up_cohort, run
from fedntcp_server import report

MODELS = {"first": (0.4, 0.13, -0.07), "second": (-3.0, 0.1, 0.0)}


def logits(table, name):
    intercept, dose, age = MODELS[name]
    return intercept + dose * table.dose + age * table.age


def truth():
    table = made_up_cohort({"all": 1_000_000}, seed=10**6)
    y, x = table.outcome, logits(table, "first")
    risk = expit(x)
    auc = sk.roc_auc_score(y, x)
    return {
        "auc": auc,
        "difference": auc - sk.roc_auc_score(y, logits(table, "second")),
        "brier": sk.brier_score_loss(y, risk),
        "log_loss": sk.log_loss(y, risk),
        "oe_ratio": y.sum() / risk.sum(),
        "citl": optimize.brentq(lambda shift: np.sum(y - expit(x + shift)), -5, 5),
        "slope": LogisticRegression(C=np.inf, tol=1e-8).fit(x.to_frame(), y).coef_.item(),
        "accuracy": sk.accuracy_score(y, x >= 0),
        "sensitivity": sk.recall_score(y, x >= 0),
        "specificity": sk.recall_score(y, x >= 0, pos_label=0),
        "precision": sk.precision_score(y, x >= 0),
        "f1": sk.f1_score(y, x >= 0),
    }


@pytest.mark.slow
def test_intervals_cover_the_truth_93_to_97_percent_of_the_time(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda results, out: None)
    body = "".join(fixed(tmp_path, name, *coefficients) for name, coefficients in MODELS.items())
    true, covered = truth(), defaultdict(list)
    for seed in range(1200):
        results, _ = run(tmp_path, made_up_cohort({"a": 250, "b": 200}, seed), body)
        stage, [comparison] = results["models"]["first"]["external"], results["comparisons"]
        places = [("pooled", stage["pooled"], comparison["pooled"])]
        places += [("site", stage["sites"][site], comparison["sites"][site]) for site in "ab"]
        for place, metrics, test in places:
            for name, value in true.items():
                if interval := test["ci"] if name == "difference" else metrics[f"{name}_ci"]:
                    covered[place, name].append(interval[0] <= value <= interval[1])
    assert min(map(len, covered.values())) > 1100
    coverage = {key: round(float(np.mean(hits)), 3) for key, hits in covered.items()}
    print(coverage)
    assert len(coverage) == 24
    assert {key: value for key, value in coverage.items() if not 0.93 <= value <= 0.97} == {}
