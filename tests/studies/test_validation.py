"""Validation of fixed models, against the pooled rows and against the truth."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import fedntcp
from federations import fixed, logistic, made_up_cohort, run, write_sites, write_study
from fedntcp_server.validation.meta_analysis import random_effects

SIZES = {"a": 300, "b": 250, "c": 400}


def test_ten_fixed_models_take_at_most_twelve_rounds(tmp_path):
    models = "".join(fixed(tmp_path, f"m{i}", -8 + i, 0.02 * (1 + i) ** 1.5, -0.015 * i) for i in range(10))
    results, link = run(tmp_path, made_up_cohort(SIZES), 'subgroups = ["smoker"]\n' + models)
    assert len(link.sent) == results["rounds"] <= 12
    assert len(results["comparisons"]) == 45
    assert all(model["external"]["pooled"]["slope"] for model in results["models"].values())


def test_results_do_not_depend_on_the_order_of_sites(tmp_path):
    sites = list(write_sites(tmp_path, made_up_cohort(SIZES)).values())
    body = "leave_one_site_out = true\n[cross_validation]\n" + logistic("m", ["dose", "age"]) + logistic("n", ["dose"])
    study = write_study(tmp_path, body)
    results = [fedntcp.simulate(study, order, tmp_path / out) for order, out in ((sites, "x"), (sites[::-1], "y"))]
    assert results[0].model_dump(exclude={"finished"}) == results[1].model_dump(exclude={"finished"})


def test_subgroups_equal_the_pooled_rows_or_are_withheld_whole(tmp_path, exact):
    table = made_up_cohort(SIZES)
    results, _ = run(tmp_path, table, 'subgroups = ["smoker", "age>=62", "age>=80"]\n' + fixed(tmp_path, "m", -3, 0.1))
    subgroups = results["models"]["m"]["external"]["subgroups"]
    for metrics, rows in (
        (subgroups["smoker"]["1"], table[table.smoker == 1]),
        (subgroups["age>=62"]["no"], table[table.age < 62]),
    ):
        assert metrics["brier"] == pytest.approx(brier_score_loss(rows.outcome, expit(-3 + 0.1 * rows.dose)))
        assert metrics["auc"] == pytest.approx(roc_auc_score(rows.outcome, rows.dose), abs=0.002)
    assert [metrics["n"] for metrics in subgroups["age>=80"].values()] == [None, None]


def test_recalibration_is_fitted_on_some_sites_and_judged_on_others(tmp_path, exact):
    table = made_up_cohort(SIZES)
    body = 'external_sites = ["c"]\nleave_one_site_out = true\n' + fixed(tmp_path, "none", -4, 0.2)
    body += "".join(
        fixed(tmp_path, way, -4, 0.2, extra=f'recalibrate = "{way}"') for way in ("intercept", "platt", "isotonic")
    )
    results, link = run(tmp_path, table, body)
    table["logit"] = -4 + 0.2 * table.dose
    released = next(replies for request, replies in link.answers() if request.kind == "group_site")

    def recalibrated(way, sites, logits):
        rows = table[table.site.isin(sites)]
        if way == "intercept":
            return expit(logits + optimize.brentq(lambda a: np.sum(rows.outcome - expit(rows.logit + a)), -9, 9))
        if way == "platt":
            fit = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky").fit(rows[["logit"]], rows.outcome)
            return fit.predict_proba(logits.to_frame())[:, 1]
        groups = pd.DataFrame([dict(group) for site in sites for group in released[site].groups])
        groups["level"] = IsotonicRegression().fit_transform(
            groups.mean_risk, groups.events / groups.patients, sample_weight=groups.patients
        )
        centres = groups.groupby("level").apply(lambda own: np.average(own.mean_risk, weights=own.patients))
        return np.interp(expit(logits), centres, centres.index)

    for way in ("intercept", "platt", "isotonic"):
        for stage, site, fitted_on in (("external", "c", ["a", "b"]), ("held_out", "a", ["b"])):
            rows, metrics = table[table.site == site], results["models"][way][stage]["sites"][site]
            assert metrics["brier"] == pytest.approx(
                brier_score_loss(rows.outcome, recalibrated(way, fitted_on, rows.logit))
            )
            assert metrics["brier"] < results["models"]["none"][stage]["sites"][site]["brier"]


def test_cautions_name_a_site_effect_and_few_events(tmp_path, exact):
    table = made_up_cohort({"a": 60, "b": 60})
    body = logistic("m", ["dose", "age", "smoker", "square(age)", "square(dose)", "age>=60", "dose>=30"])
    even, _ = run(tmp_path, table, body, out="even")
    table["outcome"] = [1] * 52 + [0] * 8 + [1] * 7 + [0] * 53
    uneven, _ = run(tmp_path, table, body, out="uneven")
    assert Counter(caution["topic"] for caution in even["cautions"]) == {"few events": 2}
    assert "site effect" in {caution["topic"] for caution in uneven["cautions"]}
    expected = stats.contingency.association(pd.crosstab(table.site, table.outcome))
    assert uneven["pools"]["training"]["site_effect_cramers_v"] == pytest.approx(expected)


def test_shift_between_training_and_external_sites(tmp_path, exact):
    table = made_up_cohort(SIZES)
    table.loc[table.site == "c", "dose"] += 8
    results, _ = run(tmp_path, table, 'external_sites = ["c"]\n' + logistic("m", ["dose", "smoker"]))

    def difference(first, second):
        return (first.mean() - second.mean()) / np.sqrt((first.var() + second.var()) / 2)

    for row in results["cohort"]["rows"]:
        values = table.set_index("site")[row["variable"]]
        assert row["external_shift"] == pytest.approx(difference(values["c"], values[["a", "b"]]))
        assert row["shift"]["a"] == pytest.approx(difference(values["a"], values["b"]))


def test_every_null_has_a_reason_beside_it(tmp_path):
    table = made_up_cohort({"a": 14, "b": 200, "c": 3})
    table.loc[table.site == "a", "outcome"] = (table.dose[:14].rank() > 7).astype(int)
    results, _ = run(tmp_path, table, fixed(tmp_path, "m", -3, 0.1) + fixed(tmp_path, "flat", 0, 0))
    assert results["models"]["m"]["external"]["sites"]["a"]["auc"] == 1
    assert results["models"]["flat"]["external"]["pooled"]["auc"] == 0.5
    for model in results["models"].values():
        for metrics in (model["external"]["pooled"], *model["external"]["sites"].values()):
            for key, value in metrics.items():
                assert value is not None or {key, key.removesuffix("_se").removesuffix("_ci")} & set(metrics["reasons"])
    assert "NaN" not in json.dumps(results)


def test_meta_analysis_intervals_cover_the_truth():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(1500):
        errors = rng.uniform(0.15, 0.3, 8)
        values = rng.normal(1, np.hypot(errors, 0.25))
        low, high = random_effects(dict(zip("abcdefgh", zip(values, errors, strict=True), strict=True))).ci
        covered.append(low < 1 < high)
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize("slope", [1e-5, 0.1, 8])
def test_pooled_metrics_do_not_depend_on_the_scale_of_the_risks(tmp_path, exact, slope):
    table = made_up_cohort(SIZES)
    results, _ = run(tmp_path, table, fixed(tmp_path, "m", -1 - 30 * slope, slope))
    pooled = results["models"]["m"]["external"]["pooled"]
    assert pooled["auc"] == pytest.approx(roc_auc_score(table.outcome, table.dose), abs=0.001)
    theirs = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky").fit(table[["dose"]], table.outcome)
    assert pooled["slope"] == pytest.approx(theirs.coef_.item() / slope, rel=1e-5)


def test_there_is_no_pooled_auc_from_bins_that_are_too_coarse(tmp_path):
    table = made_up_cohort({"a": 70, "b": 70}, intercept=-0.3)
    results, _ = run(tmp_path, table, "[privacy]\nmin_count = 25\n" + fixed(tmp_path, "m", -3, 0.1))
    assert "bins of 25" in results["models"]["m"]["external"]["pooled"]["reasons"]["auc"]


@pytest.mark.parametrize("outlier", [9876, 1e9])
def test_an_outlier_does_not_upset_spearman(tmp_path, exact, outlier):
    table = made_up_cohort(SIZES)
    table["ratio"] = np.r_[outlier, table.dose[1:] / 30]
    results, _ = run(tmp_path, table, 'describe = ["ratio"]\n' + fixed(tmp_path, "m", -3, 0.1))
    assert results["cohort"]["rows"][-1]["spearman"] == pytest.approx(
        stats.spearmanr(table.ratio, table.outcome)[0], abs=0.005
    )
