"""Studies with missing = "impute"."""

import json
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedntcp
from federations import logistic, made_up_cohort, model, run, timed, unrounded, write_sites, write_study
from fedntcp_client.study.participation import Participation
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import read_model

IMPUTE = 'missing = "impute"\n'
SIZES = {"a": 260, "b": 200, "c": 160}
TERMS = ["dose", "age", "smoker"]


def with_gaps(table, seed=0, share=0.2, columns=("age", "smoker")):
    rng = np.random.default_rng(seed)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < share) for name in columns})


@pytest.mark.parametrize("name", ["stroke", "heart"])
def test_coefficients_agree_with_mice(name, tmp_path, shared_data):
    known = json.loads((shared_data / "cohorts/reference.json").read_text())["imputation"][name]
    outcome, _, terms = known["formula"].partition(" ~ ")
    table = pd.read_csv(shared_data / "cohorts" / known["file"])
    results, _ = run(
        tmp_path,
        table,
        IMPUTE + "leave_one_site_out = true" + logistic("a", terms.split(" + ")),
        outcome=f'"{outcome}"',
    )
    fit = results["models"]["a"]
    assert fit["n"] == known["n"]
    theirs = known["within_each_site"]
    for term, se in theirs["se"].items():
        ours = term.replace("(Intercept)", "intercept")
        assert abs(fit["coefficients"][ours] - theirs["coefficients"][term]) < 0.4 * se, term
        assert fit["standard_errors"][ours] == pytest.approx(se, rel=0.1), term


def test_a_site_that_never_recorded_a_variable_takes_part(tmp_path, shared_data):
    table = pd.read_csv(shared_data / "cohorts/heart_uci_missing.csv")
    body = IMPUTE + "leave_one_site_out = true" + logistic("a", ["age", "male", "max_heart_rate", "cholesterol"])
    results, _ = run(tmp_path, table, body, outcome='"disease"')
    assert results["models"]["a"]["n"] == results["models"]["a"]["held_out"]["pooled"]["n"] == 920
    assert results["sites"]["switzerland"]["missing"]["cholesterol"] == 123
    assert results["sites"]["switzerland"]["borrows"] == ["cholesterol"]


def test_complete_data_give_the_same_fit_with_or_without_imputation(tmp_path):
    table, body = made_up_cohort(SIZES), logistic("a", TERMS)
    plain, imputed = (
        run(tmp_path / name, table, head + body)[0]["models"]["a"] for name, head in (("p", ""), ("i", IMPUTE))
    )
    assert (plain["coefficients"], plain["standard_errors"]) == (imputed["coefficients"], imputed["standard_errors"])


def test_a_borrowed_variable_keeps_its_effect_and_gets_a_wider_interval(tmp_path):
    table = made_up_cohort({"a": 1500, "b": 1500})
    full = run(tmp_path / "full", table, logistic("a", TERMS))[0]["models"]["a"]
    for name in ("age", "smoker"):
        lacking = table.assign(**{name: table[name].mask(table.site == "b")})
        fit = run(tmp_path / name, lacking, IMPUTE + logistic("a", TERMS))[0]["models"]["a"]
        assert fit["n"] == 3000
        assert abs(fit["coefficients"][name] - full["coefficients"][name]) < 2 * fit["standard_errors"][name]
        assert 1.2 < fit["standard_errors"][name] / full["standard_errors"][name] < 1.75
        assert 0.3 < fit["missing_information"][name] < 0.7


def test_every_kind_of_model_keeps_all_patients(tmp_path):
    table = with_gaps(made_up_cohort(SIZES))
    table["stage"] = pd.Series(np.random.default_rng(1).choice(["I", "II", "III", ""], len(table)))
    table.loc[table.site == "c", "smoker"] = np.nan
    body = (
        IMPUTE
        + 'imputations = 5\nexternal_sites = ["c"]\n[cross_validation]\nfolds = 3\n'
        + '[variables.stage]\nlevels = ["I", "II", "III"]\n'
    )
    body += logistic("chosen", [*TERMS, "stage"], 'stepwise = "p"\nmax_correlation = 0.8')
    body += logistic("tuned", ["dose", "log(age)", "age>=60", "stage"], 'ridge = [1, 10]\nrecalibrate = "platt"')
    body += "".join(model(kind, kind, TERMS) for kind in ("svm", "knn", "naive_bayes", "random_forest"))
    results, _ = run(tmp_path, table, body)
    assert not results["failed_models"]
    for name, fit in results["models"].items():
        assert (fit["cross_validated"]["pooled"]["n"], fit["external"]["pooled"]["n"]) == (460, 160), name
        assert fit["external"]["pooled"]["auc"] > 0.65, name


@pytest.mark.parametrize("kind", ["cox", "weibull", "ordinal"])
def test_every_outcome_family_is_imputed_with_its_outcome(kind, tmp_path):
    """Imputing without it would shrink the coefficient by the share that is missing."""
    table, rng = made_up_cohort({"a": 900, "b": 700}), np.random.default_rng(2)
    linear = 0.08 * (table.age - 60) + 0.05 * (table.dose - 30)
    event, lost = rng.exponential(4 * np.exp(-linear)), rng.uniform(1, 9, len(table))
    grade = np.digitize(linear + rng.logistic(size=len(table)), [-1, 0, 1.5])
    table = table.assign(years=np.minimum(event, lost), status=(event < lost).astype(int), grade=grade)
    outcome = '{ column = "grade", ordinal = true, min_grade = 2 }' if kind == "ordinal" else timed()
    body = "leave_one_site_out = true" + model("a", kind, ["dose", "age"])
    full = run(tmp_path / "full", table, body, outcome=outcome)[0]["models"]["a"]
    fit = run(tmp_path / "gaps", with_gaps(table, share=0.4, columns=["age"]), IMPUTE + body, outcome=outcome)[0][
        "models"
    ]["a"]
    assert fit["n"] == 1600
    assert fit["coefficients"]["age"] == pytest.approx(full["coefficients"]["age"], rel=0.15)
    assert fit["standard_errors"]["age"] > 1.1 * full["standard_errors"]["age"]


def test_a_variable_that_no_training_site_has_is_named(tmp_path):
    table = made_up_cohort(SIZES)
    table.loc[table.site != "c", "age"] = np.nan
    with pytest.raises(InputError, match="'age' cannot be imputed at a and b, since no training site has"):
        run(tmp_path, table, IMPUTE + 'external_sites = ["c"]' + logistic("a", TERMS))


def test_an_absent_column_is_imputed_unless_another_header_looks_like_it(tmp_path):
    table, body = made_up_cohort(SIZES), IMPUTE + logistic("a", TERMS)
    sites = write_sites(tmp_path, table)
    own = table[table.site == "c"].drop(columns="site")
    own.drop(columns="smoker").to_csv(tmp_path / "c/clinical.csv", index=False)
    results = fedntcp.simulate(write_study(tmp_path, body), sites.values(), tmp_path / "out")
    assert (results.models["a"].n, results.sites["c"].borrows) == (620, ["smoker"])
    own.rename(columns={"smoker": "smokers"}).to_csv(tmp_path / "c/clinical.csv", index=False)
    with pytest.raises(InputError, match=r"smokers.*add an empty column"):
        fedntcp.simulate(write_study(tmp_path, body), sites.values(), tmp_path / "again")


def test_imputed_values_keep_their_levels_and_ranges_and_terms_follow(tmp_path):
    table = with_gaps(made_up_cohort(SIZES))
    table["stage"] = np.random.default_rng(1).choice(["I", "II", "III", ""], len(table))
    table["age"] = table.age.clip(52, 68)
    table.loc[table.site == "c", ["age", "smoker", "stage"]] = np.nan
    declared = '[variables.age]\nrange = [52, 68]\n[variables.stage]\nlevels = ["I", "II", "III"]\n'
    seen, designs = [], Participation.designs
    with patch.object(Participation, "designs", lambda *own: seen.append(designs(*own)) or seen[-1]):
        run(
            tmp_path,
            table,
            IMPUTE + declared + logistic("a", ["age", "log(age)", "age>=60", "smoker", "stage"], "ridge = 1"),
        )
    age, log_age, older, smoker, second, third = np.concatenate([own for each in seen for own in each]).T
    assert {len(each) for each in seen} == {20}
    assert (age.min(), age.max()) == (52, 68)
    assert np.allclose(log_age, np.log(age)) and np.array_equal(older, age >= 60)
    assert {*smoker, *second, *third, *(second + third)} == {0, 1}


def test_a_held_out_outcome_never_reaches_an_imputed_value(tmp_path):
    """One site has its outcomes reversed between two runs. The risks that it gets when left out must stay."""
    table = with_gaps(made_up_cohort(SIZES))
    table.loc[table.site == "b", "age"] = np.nan
    flipped = table.assign(outcome=table.outcome.where(table.site != "c", 1 - table.outcome))
    body, risks = IMPUTE + "leave_one_site_out = true" + logistic("a", TERMS), []
    for name, own in (("one", table), ("other", flipped)):
        with unrounded():
            risks.append(run(tmp_path / name, own, body)[0]["models"]["a"]["held_out"]["sites"]["c"])
    assert risks[0]["expected_events"] == pytest.approx(risks[1]["expected_events"], rel=1e-3)
    assert risks[0]["auc"] == pytest.approx(1 - risks[1]["auc"], abs=1e-3)


def test_the_saved_model_gives_the_error_of_a_risk(tmp_path):
    table = made_up_cohort(SIZES)
    run(tmp_path, table, logistic("a", TERMS))
    saved, design = read_model(tmp_path / "out/models/a"), np.column_stack([np.ones(len(table)), table[TERMS]])
    patients = SimpleNamespace(matrix=lambda inputs: table[list(inputs.terms)].to_numpy(float))
    risks = expit(saved.logit(patients))
    covariance = np.linalg.inv(design.T * (risks * (1 - risks)) @ design)
    assert saved.logit_se(patients) == pytest.approx(np.sqrt(np.vecdot(design @ covariance, design)), rel=1e-5)
