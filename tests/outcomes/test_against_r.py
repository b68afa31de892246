"""Time-to-event and ordinal studies of public cohorts, beside R's answers."""

import json

import numpy as np
import pytest
from scipy.special import logit

from federations import command, model, run, timed, unrounded, write_sites, write_study
from outcomes.simulated import published, slopes


def renamed(values):
    return {name.replace("(Intercept)", "intercept"): value for name, value in values.items()}


def assert_fit(fit, coefficients, errors):
    assert fit["coefficients"] == pytest.approx(renamed(coefficients), abs=1e-6)
    assert fit["standard_errors"] == pytest.approx(renamed(errors), abs=1e-6)


@pytest.mark.parametrize("name", ["thyroid", "hn_quebec", "breast"])
def test_cox_and_weibull_equal_r(name, tmp_path, reference, cohort):
    known = reference["survival"][name]
    body = "leave_one_site_out = true" + "".join(model(kind, kind, known["predictors"]) for kind in ("cox", "weibull"))
    with unrounded():
        results, _ = run(
            tmp_path, cohort(known["file"]), body, outcome=timed(known["time"], known["event"], known["horizon"])
        )
    cox, weibull = known["cox_stratified"]["efron"], known["weibull"]
    assert_fit(results["models"]["cox"], cox["coefficients"], cox["se"])
    assert results["models"]["cox"]["log_likelihood"] == pytest.approx(cox["loglik"], abs=1e-6)
    fit = results["models"]["weibull"]
    assert_fit(
        fit,
        weibull["coefficients"] | {"log_shape": weibull["log_shape"]},
        weibull["se"] | {"log_shape": weibull["log_shape_se"]},
    )
    assert fit["log_likelihood"] == pytest.approx(weibull["loglik"], abs=1e-6)
    for site, without in known["leave_one_site_out"].items():
        own, theirs = fit["held_out"]["sites"][site], without["weibull"]["metrics"]
        assert (own["n"], own["events"]) == (theirs["n"], theirs["events_by_horizon"])
        pairs = {"auc": "auc", "brier": "brier", "oe_ratio": "oe", "slope": "slope", "slope_se": "slope_se"}
        pairs |= {"c_index": "harrell_c", "c_index_se": "harrell_c_se", "observed_risk": "observed_km"}
        assert {key: own[key] for key in pairs} == pytest.approx({k: theirs[v] for k, v in pairs.items()}, abs=1e-5)
        assert own["auc_se"] == pytest.approx(theirs["auc_se"], rel=0.13)


def test_proportional_hazards_are_tested_as_by_cox_zph(tmp_path, cohort, exact):
    """R 4.5's cox.zph(fit, transform = function(t) t / (t + 1095)), of the fit stratified by site."""
    terms = {"age": 0.081667954, "male": 0.497135626, "t3_t4": 0.214752474, "log_volume_cc": 0.026358198}
    body = "leave_one_site_out = true" + model("a", "cox", terms)
    results, _ = run(tmp_path, cohort("hn_quebec_times.csv"), body, outcome=timed("os_days", "death", 1095))
    test = results["models"]["a"]["assumption"]
    assert test["terms"] == {term: float(f"{p:.2g}") for term, p in terms.items()}
    assert test["p_value"] == pytest.approx(0.080353448, abs=1e-6)


def test_a_published_cox_model_at_each_site_equals_r(tmp_path, reference, cohort):
    known = reference["survival"]["hn_quebec"]
    without = {site: own["cox_breslow"] for site, own in known["leave_one_site_out"].items()}
    body = "".join(
        published(
            tmp_path,
            site,
            f'kind = "cox"\nhorizon = 1095\ncumulative_hazard = {own["baseline_cumulative_hazard"]}\n'
            + slopes(own["coefficients"]),
        )
        for site, own in without.items()
    )
    with unrounded():
        results, _ = run(tmp_path, cohort(known["file"]), body, outcome=timed("os_days", "death", 1095))
    for site, own in without.items():
        found, theirs = results["models"][site]["external"]["sites"][site], own["metrics"]
        assert [found[key] for key in ("auc", "brier", "oe_ratio")] == pytest.approx(
            [theirs[key] for key in ("auc", "brier", "oe")], abs=1e-6
        )


def test_a_published_logistic_model_is_judged_at_the_horizon(tmp_path, reference, cohort):
    equation = 'kind = "logistic"\nintercept = 0.011\n' + slopes({"thyroid_dmean": 0.062, "thyroid_cc": -0.19})
    with unrounded():
        body = published(tmp_path, "boomsma", equation)
        results, _ = run(tmp_path, cohort("thyroid_riht.csv"), body, outcome=timed("g1_years", "g1_event", 2))
    for site, theirs in reference["thyroid_published"]["boomsma"].items():
        found = results["models"]["boomsma"]["external"]["sites"][site]
        assert [found[key] for key in ("auc", "brier", "oe_ratio", "slope")] == pytest.approx(
            [theirs[key] for key in ("auc", "brier", "oe", "slope")], abs=1e-6
        )


@pytest.mark.parametrize("name", ["stroke", "heart"])
def test_proportional_odds_equal_r(name, tmp_path, reference, cohort):
    known = reference["proportional_odds"][name]
    body = "leave_one_site_out = true" + model("a", "ordinal", known["coefficients"])
    table = cohort(known["file"])
    results, _ = run(tmp_path, table, body, outcome='{ column = "grade", ordinal = true, min_grade = 2 }')
    fit = results["models"]["a"]
    assert_fit(fit, known["coefficients"], known["se"])
    assert fit["thresholds"] == pytest.approx(list(known["thresholds"].values()), abs=1e-6)
    assert fit["threshold_standard_errors"] == pytest.approx(list(known["threshold_se"].values()), abs=1e-6)
    assert fit["log_likelihood"] == pytest.approx(known["loglik"], abs=1e-6)
    grades = table.dropna(subset=["grade", *known["coefficients"]]).grade
    stage = fit["held_out"]
    events = {int(grade): own["pooled"]["events"] for grade, own in (stage["grades"] | {"2": stage}).items()}
    assert events == {grade: (grades >= grade).sum() for grade in range(1, int(grades.max()) + 1)}


def test_cause_specific_models_equal_r(tmp_path, reference, cohort):
    known = reference["competing_risks"]["hn_quebec"]
    with unrounded():
        body = "leave_one_site_out = true" + model("a", "cox", known["predictors"])
        results, _ = run(tmp_path, cohort(known["file"]), body, outcome=timed("lr_days", "lr_status", 1095))
    fit, causes = results["models"]["a"], known["cause_specific_efron"]
    assert_fit(fit, causes["cause_1"]["coefficients"], causes["cause_1"]["se"])
    assert_fit(fit["competing"], causes["cause_2"]["coefficients"], causes["cause_2"]["se"])
    for site, curve in results["incidence"]["training"]["sites"].items():
        theirs = known["aalen_johansen"][site]
        assert curve["risk"][-1] == pytest.approx(theirs["cause_1"], abs=1e-9)
        half = np.diff(logit(curve["risk_ci"][-1])).item() / 2
        assert half / 1.959964 * theirs["cause_1"] * (1 - theirs["cause_1"]) == pytest.approx(
            theirs["cause_1_se"], rel=1e-4
        )


def simulated(folder, table, body, outcome):
    sites = write_sites(folder, table)
    done = command("simulate", write_study(folder, body, outcome=outcome), *sites.values(), "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "out/results.json").read_text())["models"]["a"]["external"]["pooled"]


def assert_within_a_quarter_se(metrics, **printed):
    for name, value in printed.items():
        low, high = metrics[f"{name}_ci"]
        assert abs(metrics[name] - value) < (high - low) / 3.92 / 4, name


def test_mclernon_from_the_printed_model(tmp_path, cohort):
    table = cohort("breast_rotterdam_gbsg.csv").query("site == 'gbsg'")
    low, middle, high = (np.maximum(table.nodes_capped - knot, 0) ** 3 for knot in (0, 1, 9))
    table = table.assign(nodes_spline=(low - middle * 9 / 8 + high / 8) / 81)
    printed = {"size_20_50": 0.34184, "size_over_50": 0.57355, "nodes_capped": 0.30397, "nodes_spline": -0.81117}
    equation = 'kind = "cox"\nhorizon = 5\nbaseline_survival = 0.804\n' + slopes(printed | {"grade3": 0.36171})
    metrics = simulated(tmp_path, table, published(tmp_path, "a", equation), timed("time_years", "event", 5))
    assert_within_a_quarter_se(metrics, oe_ratio=1.017, slope=1.056, auc=0.68)


def test_van_geloven_from_our_own_fit(tmp_path, cohort):
    body = 'external_sites = ["validation"]' + model("a", "cox", ["age", "size_cm", "node_positive", "hr_negative"])
    metrics = simulated(tmp_path, cohort("breast_competing_risks.csv"), body, timed("time_years", "status", 5))
    assert_within_a_quarter_se(metrics, oe_ratio=0.81, auc=0.71)
