"""Federated results on real multi-centre data against R's on the pooled rows."""

import json

import pandas as pd
import pytest
from scipy import stats

from federations import logistic, run, unrounded

COHORTS = ["heart_uci", "hn_quebec", "ist_stroke"]
EXACT = ["n", "events", "brier", "log_loss", "oe_ratio", "citl", "citl_se", "slope", "slope_se"]


def predictors(fit):
    return [name for name in fit["coefficients"] if name != "(Intercept)"]


def study_of(shared_data, name, folder, site_extra=""):
    table = pd.read_csv(shared_data / "outcomes" / name / "cohort.csv")
    expected = json.loads((shared_data / "outcomes" / name / "expected.json").read_text())
    body = "leave_one_site_out = true\n" + "".join(
        logistic(model, predictors(expected[key])) for model, key in (("full", "model"), ("small", "smaller_model"))
    )
    return run(folder, table, body, site_extra)[0], expected, table


@pytest.fixture(scope="module", params=COHORTS)
def case(request, shared_data, tmp_path_factory):
    with unrounded():
        return study_of(shared_data, request.param, tmp_path_factory.mktemp(request.param))


def assert_site_matches(ours, theirs):
    for key in [*EXACT, "auc"]:
        assert ours[key] == pytest.approx(theirs[key], abs=1e-6), key
    assert ours["auc_se"] == pytest.approx(theirs["auc_variance"] ** 0.5, abs=1e-6)
    assert ours["confusion"] in (None, theirs["confusion_at_0.5"])


def test_coefficients_and_standard_errors(case):
    results, expected, _ = case
    for model, key in (("full", "model"), ("small", "smaller_model")):
        for field in ("coefficients", "standard_errors"):
            theirs = {name.replace("(Intercept)", "intercept"): value for name, value in expected[key][field].items()}
            assert results["models"][model][field] == pytest.approx(theirs, abs=1e-6)
        assert results["models"][model]["log_likelihood"] == pytest.approx(expected[key]["log_likelihood"], abs=1e-6)


def test_each_site(case):
    results, expected, _ = case
    for site, theirs in expected["per_site"].items():
        assert_site_matches(results["models"]["full"]["apparent"]["sites"][site], theirs)


def test_leave_one_site_out(case):
    results, expected, _ = case
    for site, theirs in expected["leave_one_site_out"].items():
        assert_site_matches(results["models"]["full"]["held_out"]["sites"][site], theirs["held_out"])


def test_pooled(case):
    results, expected, _ = case
    ours, theirs = results["models"]["full"]["apparent"]["pooled"], expected["pooled"]
    for key in EXACT:  # the pooled information comes from a histogram
        assert ours[key] == pytest.approx(theirs[key], abs=1e-6, rel=1e-3 if key.endswith("_se") else 0), key
    assert ours["auc"] == pytest.approx(theirs["auc"], abs=0.002)
    assert ours["auc_se"] == pytest.approx(theirs["auc_variance"] ** 0.5, rel=0.03)
    assert ours["confusion"] == theirs["confusion_at_0.5"]
    curve = pd.DataFrame(ours["decision_curve"]).set_index("threshold")
    drawn = [point for point in theirs["net_benefit"] if point["threshold"] in curve.index]
    assert drawn
    for point in drawn:
        assert curve.model[point["threshold"]] == pytest.approx(point["model"], abs=0.015)
    smaller = results["models"]["small"]["apparent"]["pooled"]
    assert smaller["auc"] == pytest.approx(expected["paired_delong"]["pooled"]["auc_smaller"], abs=0.002)


@pytest.mark.parametrize("name", COHORTS)
def test_released_metrics_lie_within_a_quarter_of_a_standard_error(shared_data, tmp_path, name):
    results, expected, _ = study_of(shared_data, name, tmp_path)
    model = results["models"]["full"]
    pairs = [(model["apparent"]["pooled"], expected["pooled"])]
    for site, theirs in expected["per_site"].items():
        held_out = expected["leave_one_site_out"][site]["held_out"]
        pairs += [(model["apparent"]["sites"][site], theirs), (model["held_out"]["sites"][site], held_out)]
    for ours, theirs in pairs:
        for key in ("auc", "brier", "log_loss", "oe_ratio", "citl", "slope"):
            low, high = ours[f"{key}_ci"]
            assert abs(ours[key] - theirs[key]) < (high - low) / 3.92 / 4, key
            assert len(f"{ours[key]:.12f}".rstrip("0").partition(".")[2]) <= 4, key
    theirs = {
        name.replace("(Intercept)", "intercept"): value for name, value in expected["model"]["coefficients"].items()
    }
    assert model["coefficients"] == pytest.approx(theirs, abs=1e-6)


def test_meta_analysis(case):
    results, expected, _ = case
    for name, theirs in expected["meta_analysis"].items():
        ours = results["models"]["full"]["held_out"]["meta"][name]
        for key in ("estimate", "se", "tau2", "ci", "q"):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-5), (name, key)
        assert ours["i2_percent"] / 100 == pytest.approx(theirs["i2_percent"] / 100, abs=1e-5)
        assert ours["prediction_interval"] == pytest.approx(theirs["prediction_interval_df_k_minus_2"], abs=1e-5)


def test_paired_delong(case):
    results, expected, _ = case
    [ours] = [comparison for comparison in results["comparisons"] if comparison["stage"] == "apparent"]
    for site, theirs in expected["paired_delong"]["per_site"].items():
        assert ours["sites"][site]["z"] == pytest.approx(theirs["z"], abs=1e-5)
        assert ours["sites"][site]["p_value"] == pytest.approx(theirs["p_value"], abs=1e-5)
    assert ours["pooled"]["z"] == pytest.approx(expected["paired_delong"]["pooled"]["z"], rel=0.05)


def test_cohort_table_against_scipy(case):
    results, _, table = case
    for row in results["cohort"]["rows"]:
        without, with_event = (table[row["variable"]][table.outcome == value] for value in (0, 1))
        if row["levels"]:
            counts = pd.crosstab(table.outcome, table[row["variable"]])
            assert [row["non_events"]["counts"], row["events"]["counts"]] == counts.to_numpy().tolist()
            assert row["p_value"] == pytest.approx(stats.chi2_contingency(counts, correction=False).pvalue)
        else:
            assert (row["events"]["mean"], row["events"]["sd"]) == pytest.approx((with_event.mean(), with_event.std()))
            assert row["spearman"] == pytest.approx(stats.spearmanr(table[row["variable"]], table.outcome)[0], abs=0.02)
            z = stats.norm.isf(stats.mannwhitneyu(with_event, without, use_continuity=False).pvalue / 2)
            assert stats.norm.isf(row["p_value"] / 2) == pytest.approx(z, abs=0.05)
        t = stats.ttest_ind(with_event, without).statistic
        assert row["cohens_d"] == pytest.approx(t * (1 / len(with_event) + 1 / len(without)) ** 0.5)
    correlations = results["cohort"]["correlations"]
    theirs = table[correlations["variables"]].corr("spearman").to_numpy()
    assert abs(theirs - correlations["spearman"]).max() < 0.02


def test_small_sites_decline_and_the_study_completes(shared_data, tmp_path):
    results, _, table = study_of(shared_data, "indo_rct", tmp_path)
    events = table.groupby("site").outcome.sum()
    for site, count in events.items():
        assert results["sites"][site]["status"] == ("full" if count >= 5 else "declined")
        metrics = results["models"]["full"]["apparent"]["sites"][site]
        assert metrics["auc"] is not None if count >= 5 else "fewer than 5 events" in metrics["reasons"]["auc"]
    assert results["models"]["full"]["n"] == table.site.isin(events.index[events >= 5]).sum()


def test_a_site_with_two_events_can_add_to_training(shared_data, tmp_path):
    results, _, table = study_of(shared_data, "indo_rct", tmp_path, "[privacy]\nallow_inferable_counts = true\n")
    sites = table.groupby("site").outcome.agg(["size", "sum"])
    [two_events], [three_patients] = sites.index[sites["sum"] == 2], sites.index[sites["size"] == 3]
    assert results["sites"][three_patients]["status"] == "declined"
    assert results["sites"][two_events]["status"] == "withheld"
    assert results["models"]["full"]["n"] == len(table) - 3
    for stage in ("apparent", "held_out"):
        metrics = results["models"]["full"][stage]["sites"][two_events]
        assert {value for key, value in metrics.items() if key != "reasons"} == {None}
    assert results["sites"][two_events]["n"] is None
