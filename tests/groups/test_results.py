"""A group gives the results that one site with all its members' patients would give."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from federations import fixed, logistic, made_up_cohort, model, run, timed, write_sites, write_study
from fedntcp.api.simulation import simulate
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study
from groups.grouped import PREDICTORS, SIZES, SMALL, as_one_site, groups, with_small_hospitals
from outcomes.simulated import GRADED, made_up_grades, made_up_times

GROUP = groups(small=SMALL)
BOTH_WAYS = "leave_one_site_out = true\n[cross_validation]\n"
MODEL = logistic("m", PREDICTORS)


def both_ways(folder, table, body, **options):
    """With the group, and with its patients at one site."""
    return (
        run(folder / "group", table, GROUP + body, **options)[0],
        run(folder / "one", as_one_site(table), body, **options)[0],
    )


def assert_close(metrics, expected, names=("auc", "brier", "oe_ratio", "citl", "slope")):
    """Within half a standard error."""
    assert (metrics["n"], metrics["events"]) == (expected["n"], expected["events"])
    for name in names:
        low, high = expected[f"{name}_ci"]
        assert metrics[name] == pytest.approx(expected[name], abs=(high - low) / 8), name


def test_a_group_trains_and_is_validated_as_one_site(tmp_path):
    body = BOTH_WAYS + MODEL + logistic("dose", ["dose"])
    grouped, single = both_ways(tmp_path, with_small_hospitals(), body)
    assert grouped["sites"]["small"] == single["sites"]["small"] | {"members": sorted(SMALL)}
    assert grouped["pools"] == single["pools"]
    ours, theirs = grouped["models"]["m"], single["models"]["m"]
    assert ours["coefficients"] == pytest.approx(theirs["coefficients"], rel=1e-7)
    assert ours["standard_errors"] == pytest.approx(theirs["standard_errors"], rel=1e-7)
    for stage in ("held_out", "apparent"):
        assert list(ours[stage]["sites"]) == ["north", "small", "south"]
        assert_close(ours[stage]["sites"]["small"], theirs[stage]["sites"]["small"])
        assert_close(ours[stage]["pooled"], theirs[stage]["pooled"])
    meta, expected = (fit["held_out"]["meta"]["logit_auc"] for fit in (ours, theirs))
    assert (meta["sites"], meta["estimate"]) == (expected["sites"], pytest.approx(expected["estimate"], abs=0.05))
    assert ours["held_out"]["pooled"]["groups"]
    assert ours["cross_validated"]["sites"]["small"]["auc"] == pytest.approx(
        theirs["apparent"]["sites"]["small"]["auc"], abs=0.1
    )
    for own, other in zip(grouped["comparisons"], single["comparisons"], strict=True):
        if own["stage"] != "cross_validated":
            test, expected = own["sites"]["small"], other["sites"]["small"]
            assert test["difference"] == pytest.approx(expected["difference"], abs=expected["se"] / 2)
    for row, other in zip(grouped["cohort"]["rows"], single["cohort"]["rows"], strict=True):
        column, expected = row["sites"]["small"], other["sites"]["small"]
        assert (column["n"], column["counts"]) == (45, expected["counts"])
        assert column["mean"] == pytest.approx(expected["mean"], abs=0.5)
    assert "small" in (tmp_path / "group" / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("trained", ["", MODEL])
def test_a_group_validates_externally_by_itself(tmp_path, trained):
    table = with_small_hospitals()
    table = table if trained else table[table.site.isin(SMALL)]
    body = GROUP + 'external_sites = ["small"]\n' + trained + fixed(tmp_path, "old", -3.4, 0.1, extra="")
    results, _ = run(tmp_path, table, body)
    stage, rows = results["models"]["old"]["external"], table[table.site.isin(SMALL)]
    risks = expit(-3.4 + 0.1 * rows.dose)
    assert stage["pooled"] == stage["sites"]["small"]
    assert stage["pooled"]["auc"] == pytest.approx(roc_auc_score(rows.outcome, risks), abs=0.03)
    assert stage["pooled"]["brier"] == pytest.approx(((rows.outcome - risks) ** 2).mean(), abs=0.006)
    assert sum(group["n"] for group in stage["pooled"]["groups"]) == 45


def test_the_lung_cohort_of_18_institutions_equals_r(tmp_path, shared_data):
    table = pd.read_csv(shared_data / "cohorts" / "lung_ncctg.csv")
    reference = json.loads((shared_data / "cohorts" / "reference.json").read_text())["survival"]["lung"]
    sites, terms = sorted(set(table.site)), ["age", "female", "ecog"]
    body = groups(a=sites[::3], b=sites[1::3], c=sites[2::3]) + BOTH_WAYS
    body += model("cox", "cox", terms) + model("weibull", "weibull", terms)
    results, _ = run(tmp_path, table, body, outcome=timed("time_days", "event", 365))
    assert (len(sites), results["pools"]["training"]["n"]) == (18, reference["n"])
    cox, expected = results["models"]["cox"], reference["cox_stratified"]["efron"]
    assert cox["coefficients"] == pytest.approx(expected["coefficients"], abs=1e-6)
    assert cox["standard_errors"] == pytest.approx(expected["se"], abs=1e-6)
    weibull, expected = results["models"]["weibull"], reference["weibull"]
    for key, name, shape in (("coefficients", "coefficients", "log_shape"), ("standard_errors", "se", "log_shape_se")):
        named = {term.replace("(Intercept)", "intercept"): value for term, value in expected[name].items()}
        assert weibull[key] == pytest.approx(named | {"log_shape": expected[shape]}, abs=1e-6)
    for stage in ("held_out", "cross_validated"):
        assert all(0.5 < own["c_index"] < 0.75 and own["auc"] for own in cox[stage]["sites"].values())
    assert set(results["incidence"]["training"]["sites"]) == {"a", "b", "c"}


def test_times_with_a_competing_event(tmp_path):
    table = made_up_times({"north": 150, "south": 120, "east": 70, "bay": 20, "cove": 2}, competing=0.05)
    grouped, single = both_ways(tmp_path, table, BOTH_WAYS + model("m", "weibull", PREDICTORS), outcome=timed())
    ours, theirs = grouped["models"]["m"], single["models"]["m"]
    assert ours["coefficients"] == pytest.approx(theirs["coefficients"], rel=1e-6)
    own, expected = (fit["held_out"]["sites"]["small"] for fit in (ours, theirs))
    assert_close(own, expected, ("auc", "brier", "oe_ratio", "observed_risk"))
    curve, expected = (results["incidence"]["training"]["sites"]["small"] for results in (grouped, single))
    assert curve["time"] == expected["time"]
    assert curve["risk"] == pytest.approx(expected["risk"], abs=0.02)
    assert curve["at_risk"] == pytest.approx(expected["at_risk"], abs=5)


def test_a_group_that_was_not_followed_to_the_horizon_only_trains(tmp_path):
    table = made_up_times({"north": 150, "south": 120, "east": 40, "bay": 30})
    short = (table.site == "bay") & (table.years > 1)
    table.loc[short, ["years", "status"]] = 1.0, 0
    results, _ = run(tmp_path, table, groups(small=["east", "bay"]) + model("m", "cox", PREDICTORS), outcome=timed())
    stage = results["models"]["m"]["cross_validated"]
    assert (results["pools"]["training"]["n"], stage["pooled"]["n"]) == (340, 270)
    assert "followed to the horizon" in stage["sites"]["small"]["reasons"]["auc"]


@pytest.mark.parametrize("top", [1.2, 3.5])
def test_grades_are_joined_only_where_the_group_has_few(tmp_path, top):
    table = made_up_grades(SIZES | {"north": 200, "east": 50}, thresholds=(-0.8, 0.0, top))
    body = BOTH_WAYS + "[variables.grade]\nrange = [0, 3]\n" + model("m", "ordinal", PREDICTORS)
    grouped, single = both_ways(tmp_path, table, body, outcome=GRADED)
    assert grouped["sites"]["small"]["joins_grades"] == single["sites"]["small"]["joins_grades"] == (top > 2)
    ours, theirs = grouped["models"]["m"], single["models"]["m"]
    assert ours["coefficients"] == pytest.approx(theirs["coefficients"], rel=1e-6)
    for grade, stage in theirs["held_out"]["grades"].items():
        assert ours["held_out"]["grades"][grade]["sites"]["small"]["events"] == stage["sites"]["small"]["events"]


def test_members_impute_and_the_group_counts_what_is_missing(tmp_path):
    complete = with_small_hospitals(SIZES | {"north": 200})
    table = complete.copy()
    table.loc[table.index % 4 == 0, "age"] = None
    table.loc[table.site == "cove", "smoker"] = None
    results, _ = run(tmp_path / "imputed", table, GROUP + 'missing = "impute"\n' + BOTH_WAYS + MODEL)
    expected = run(tmp_path / "complete", complete, GROUP + MODEL)[0]["models"]["m"]
    small, fit = results["sites"]["small"], results["models"]["m"]
    assert (small["n"], small["missing"]) == (45, {"dose": 0, "age": 11, "smoker": None})
    for term, value in expected["coefficients"].items():
        assert fit["coefficients"][term] == pytest.approx(value, abs=expected["standard_errors"][term])
    assert fit["standard_errors"]["age"] > expected["standard_errors"]["age"]
    rows = {row["variable"]: row["sites"]["small"] for row in results["cohort"]["rows"]}
    assert (rows["age"]["n"], rows["smoker"]["n"]) == (34, None)
    assert "few patients lack a value" in rows["smoker"]["reason"]


def test_a_group_imputes_although_no_member_could_by_itself(tmp_path):
    members = {f"m{number}": 18 for number in range(12)}
    complete = made_up_cohort(members)
    complete["age"] += 0.6 * (complete.dose - 30)
    table = complete.assign(age=complete.age.where(complete.index % 6 > 0))
    body = groups(all=members) + "cross_validation = { folds = 2 }\n" + MODEL
    fit = run(tmp_path / "imputed", table, 'missing = "impute"\n' + body)[0]["models"]["m"]
    expected = run(tmp_path / "complete", as_one_site(complete, members), MODEL)[0]["models"]["m"]
    for term, value in expected["coefficients"].items():
        assert fit["coefficients"][term] == pytest.approx(value, abs=expected["standard_errors"][term])


def test_the_flow_counts_a_groups_exclusions_and_a_member_may_have_nobody_left(tmp_path):
    table = with_small_hospitals().assign(adult=1)
    first, second = table.index[table.site == "cove"]
    table.loc[[first, *table.index[table.site == "east"][:4]], "dose"] = None
    table.loc[[second, *table.index[table.site == "east"][4:8]], "age"] = None
    table.loc[table.index[table.site == "east"][-3:], "adult"] = 0
    table.loc[table.index[table.site == "bay"][-3:], "adult"] = 0
    grouped, single = both_ways(tmp_path, table, 'include = ["adult>=1"]\n' + BOTH_WAYS + MODEL)
    small = grouped["sites"]["small"]
    assert (small["n"], small["excluded"], small["ineligible"], small["missing"]["dose"]) == (29, 10, 6, 5)
    assert small == single["sites"]["small"] | {"members": sorted(SMALL)}
    assert grouped["models"]["m"]["coefficients"] == pytest.approx(single["models"]["m"]["coefficients"], rel=1e-7)


def test_a_survey_counts_a_group(tmp_path):
    results, _ = run(tmp_path, with_small_hospitals(), GROUP + 'describe = ["dose", "smoker", "absent"]\n')
    assert results["survey"]["development"]["n"] == 205
    assert results["survey"]["sites_to_group"] == []
    assert {name: own["small"] for name, own in results["survey"]["variables"].items()} == {
        "dose": "complete",
        "smoker": "complete",
        "absent": "absent",
    }


def test_models_that_trust_the_coordinator_train_on_a_group(tmp_path):
    body = "leave_one_site_out = true\n" + model("bayes", "naive_bayes", PREDICTORS) + model("svm", "svm", PREDICTORS)
    grouped, single = both_ways(tmp_path, with_small_hospitals(), body)
    for name in ("bayes", "svm"):
        ours, theirs = (results["models"][name]["held_out"]["pooled"] for results in (grouped, single))
        assert ours["auc"] == pytest.approx(theirs["auc"], abs=0.02)


@pytest.mark.parametrize("others", [["north"], []])
def test_splines_penalties_and_recalibration_in_a_group(tmp_path, others):
    table = with_small_hospitals(SIZES | {"east": 120})
    body = logistic("spline", ["rcs(dose, 3)", "dose:smoker", "smoker"]) + logistic("firth", PREDICTORS, "firth = true")
    body += logistic("lasso", PREDICTORS, "lasso = 0.02") + logistic("step", PREDICTORS, 'stepwise = "aic"')
    for own in ("group", "one"):
        (tmp_path / own).mkdir()
        old = fixed(tmp_path / own, "old", -3.0, 0.05, extra='recalibrate = "platt"')
    grouped, single = both_ways(tmp_path, table[table.site.isin([*SMALL, *others])], body + old)
    assert grouped["failed_models"] == single["failed_models"] == {}
    for name in ("firth", "lasso", "step"):
        assert grouped["models"][name]["coefficients"] == pytest.approx(
            single["models"][name]["coefficients"], rel=1e-5
        )
    for name in ("spline", "old"):
        assert_close(*(own["models"][name]["apparent"]["pooled"] for own in (grouped, single)), ("auc", "brier"))


def test_a_group_that_is_too_small_declines_and_the_study_goes_on(tmp_path):
    results, _ = run(tmp_path, with_small_hospitals(), groups(tiny=["bay", "cove"]) + MODEL)
    tiny = results["sites"]["tiny"]
    assert (tiny["status"], tiny["n"], results["pools"]["training"]["sites"]) == (
        "declined",
        None,
        ["east", "north", "south"],
    )
    assert "fewer than 5 events" in tiny["reason"]


def test_the_coordinator_is_told_of_groups_when_sites_are_too_small(tmp_path):
    with pytest.raises(InputError, match=r'site_groups = \{ small = \["bay", "cove"\] \}'):
        run(tmp_path, with_small_hospitals({"bay": 9, "cove": 2}), MODEL)


def test_members_that_code_yes_and_no_differently_are_noticed(tmp_path):
    table = with_small_hospitals({"east": 34, "bay": 20})
    table.loc[table.site == "bay", "smoker"] += 1
    with pytest.raises(InputError, match="1 and 2 at some members of small"):
        run(tmp_path, table, groups(small=["east", "bay"]) + MODEL)


@pytest.mark.parametrize("trained", ["", MODEL])
def test_a_sites_part_does_not_depend_on_which_models_are_listed(tmp_path, trained):
    table = made_up_cohort({"north": 90, "few": 30})
    table.loc[table.site == "few", "outcome"] = [1] * 3 + [0] * 27
    results, _ = run(
        tmp_path, table, trained + fixed(tmp_path, "old", -3.4, 0.1), "[privacy]\nallow_inferable_counts = true"
    )
    old = results["models"]["old"]
    assert (results["sites"]["few"]["status"], old["held_out" if trained else "external"]["pooled"]["n"]) == (
        "withheld",
        120,
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (groups(small=["east"]), "two or more sites"),
        (groups(a=["east", "bay"], b=["bay", "cove"]), "'bay' is listed twice"),
        (groups(east=["east", "bay"]), "a name of its own"),
        (groups(north=["east", "bay"]), "a name of its own"),
        (groups(small=["east", "bey"]), "no site named 'bey'"),
        (GROUP + 'external_sites = ["bay"]\n', "List 'small' instead"),
        (GROUP + model("k", "knn", PREDICTORS), "send none"),
    ],
)
def test_a_wrong_grouping_is_explained(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, with_small_hospitals(), body + MODEL)


def test_an_empty_table_of_groups_leaves_the_fingerprint(tmp_path):
    write_sites(tmp_path, with_small_hospitals())
    plain, empty, grouped = (
        read_study(write_study(tmp_path, top + MODEL)).fingerprint for top in ("", groups(), GROUP)
    )
    assert plain == empty != grouped


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(sizes=st.lists(st.sampled_from([1, 2, 3, 6, 11, 25]), min_size=2, max_size=5), seed=st.integers(0, 99))
def test_any_group_either_declines_or_gives_the_pooled_fit(tmp_path_factory, sizes, seed):
    members = {f"m{number}": size for number, size in enumerate(sizes)}
    table = made_up_cohort({"north": 80, "south": 60} | members, seed)
    body = BOTH_WAYS + logistic("m", PREDICTORS, "ridge = [0.0]")
    results, _ = run(tmp_path_factory.mktemp("group"), table, groups(small=members) + body)
    single, _ = run(tmp_path_factory.mktemp("one"), as_one_site(table, members), body)
    assert results["sites"]["small"]["status"] == single["sites"]["small"]["status"]
    assert results["models"]["m"]["coefficients"] == pytest.approx(single["models"]["m"]["coefficients"], rel=1e-6)
    assert np.isfinite(results["models"]["m"]["cross_validated"]["pooled"]["auc"])


@pytest.mark.slow
def test_a_network_trains_on_a_group_and_is_validated_there(tmp_path):
    from networks import heads

    sites = {"north": (12, 6), "east": (10, 5), "cove": (2, 0)}
    for site, (patients, events) in sites.items():
        heads.write_site(tmp_path / site, patients=patients, events=events)
    top = groups(small=["east", "cove"]) + "leave_one_site_out = true\ninner_folds = 2"
    heads.write_study(tmp_path, top, net=heads.DENSENET | {"epochs": 2})
    results = simulate(tmp_path / "study.toml", [tmp_path / site / "site.toml" for site in sites], tmp_path / "out")
    assert results.models["net"].held_out.sites["small"].n == 12
