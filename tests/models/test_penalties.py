"""Firth's correction, the lasso, kept predictors and offsets."""

import numpy as np
import pandas as pd
import pytest

from federations import fixed, logistic, made_up_cohort, model, run, timed
from models.pooled import FAMILIES, cox_fit, every_family, logistic_fit, refusal
from outcomes.test_against_r import published, renamed

SIZES = {"a": 110, "b": 100, "c": 90}
ALL_STAGES = 'external_sites = ["ext"]\nleave_one_site_out = true\ninner_folds = 2\n[cross_validation]\nfolds = 2\n'
COX = 'kind = "cox"\nhorizon = 3\ncumulative_hazard = 0.3\ncoefficients = { dose = 0.07, age = -0.03 }'


def test_firth_equals_logistf_where_every_smoker_has_the_outcome(tmp_path):
    """Simulated patients. The values are those of logistf 1.26.1."""
    i = np.arange(120)
    table = pd.DataFrame({"patient_id": i, "site": np.where(i < 60, "a", "b"), "smoker": (i % 10 == 3) * 1})
    table = table.assign(dose=20 + i * 37 % 41, age=45 + i * 11 % 31)
    table["outcome"] = ((i * 53 % 97 / 97 < 1 / (1 + np.exp(4 - 0.08 * table.dose))) | (table.smoker == 1)) * 1
    terms = ["dose", "age", "smoker"]
    results, _ = run(tmp_path, table, logistic("m", terms, "firth = true") + logistic("plain", terms))
    fit = results["models"]["m"]
    coefficients = [2.15600183486, 0.11140401195, -0.12409847575, 2.81674155735]
    errors = [1.705796794538, 0.025684746119, 0.031641570432, 1.507241286779]
    assert list(fit["coefficients"].values()) == pytest.approx(coefficients, abs=1e-7)
    assert list(fit["standard_errors"].values()) == pytest.approx(errors, abs=1e-7)
    assert "separation" in results["failed_models"]["plain"]
    assert fit["validation_fits"]["failed"] == fit["validation_fits"]["penalised"] == 0


def test_firth_in_a_validation_fit_sums_no_products_and_is_close_to_firth_itself(tmp_path):
    table, body = made_up_cohort({"a": 50, "b": 50, "c": 50}), logistic("m", ["dose", "age", "smoker"], "firth = true")
    _, link = run(tmp_path / "all", table, "leave_one_site_out = true" + body)
    requests = [request for request, _ in link.answers()]
    steps = (own for own in requests if own.kind == "likelihood")
    assert {own.lengths[own.fits.index(s.name)] for own in steps for s in own.starts if len(s.part.sites) < 3} == {5}
    scorers = (scorer for own in requests if own.kind == "score" for scorer in own.scorers)
    approximate = next(own.model.equation.coefficients for own in scorers if own.part.sites == ("c",))
    exact = run(tmp_path / "two", table[:100], body)[0]["models"]["m"]
    for term, value in approximate.items():
        assert value == pytest.approx(exact["coefficients"][term], abs=0.15 * exact["standard_errors"][term])


@pytest.mark.parametrize("name", ["heart", "thyroid"])
def test_the_lasso_equals_glmnet(tmp_path, reference, cohort, name):
    known = reference["lasso"][name]
    path = {f"m{at}": own for at, own in enumerate(known["path"])}
    body = "".join(logistic(key, known["predictors"], f"lasso = {own['lambda']}") for key, own in path.items())
    results, _ = run(tmp_path, cohort(known["file"]), body, outcome=f'"{known["outcome"]}"')
    for key, own in path.items():
        fit, expected = results["models"][key], renamed(own["coefficients"])
        assert fit["coefficients"] == pytest.approx(expected, abs=1e-6)
        assert [value == 0 for value in fit["coefficients"].values()] == [value == 0 for value in expected.values()]
        assert fit["validation_fits"]["failed"] == 0 and not any(fit["standard_errors"].values())


def test_a_cox_lasso_with_a_kept_predictor_equals_the_pooled_one(tmp_path):
    table, terms = every_family(SIZES), ["dose", "noise", "smoker"]
    body = model("m", "cox", terms, 'lasso = 0.1\nkeep = ["noise"]')
    found = run(tmp_path, table, body, outcome=timed())[0]["models"]["m"]["coefficients"]
    design = table[terms].to_numpy(float)
    expected = cox_fit(table, design, penalty=lambda slopes: 30 * np.abs(slopes) @ (design.std(axis=0) * [1, 0, 1]))
    assert list(found.values()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_likelihood_model_tunes_a_lasso_in_every_stage(tmp_path, kind):
    table = every_family(SIZES | {"ext": 80})
    table.loc[::9, "age"] = np.nan
    body = 'missing = "impute"\nimputations = 5\n' + ALL_STAGES
    body += model("m", kind, ["dose", "age", "noise", "smoker"], 'lasso = [5, 0.06]\nkeep = ["smoker"]')
    fit = run(tmp_path, table, body, outcome=FAMILIES[kind])[0]["models"]["m"]
    assert fit["lasso"] == 0.06 and fit["tuning"]["candidates"] == [{"lasso": 5}, {"lasso": 0.06}]
    assert fit["selected_share"].get("noise", 0) < 1 == fit["selected_share"]["smoker"]
    assert fit["coefficients"]["noise"] == 0 and fit["coefficients"]["smoker"] and fit["coefficients"]["dose"]
    assert all(fit[stage]["pooled"]["auc"] > 0.6 for stage in ("external", "held_out", "cross_validated"))


def test_a_lasso_takes_more_terms_than_patients_and_meets_its_optimality_conditions(tmp_path):
    table, rng = made_up_cohort({"a": 30, "b": 30}), np.random.default_rng(1)
    more = pd.DataFrame(rng.normal(size=(60, 70)) + rng.normal(size=(60, 1))).add_prefix("x")
    table, terms = table.join(more), ["dose", *more]
    fit = run(tmp_path, table, logistic("m", terms, "lasso = 0.05"))[0]["models"]["m"]
    intercept, *slopes = fit["coefficients"].values()
    design, slopes = table[terms].values, np.array(slopes)
    residuals = table.outcome.values - 1 / (1 + np.exp(-intercept - design @ slopes))
    gradient = residuals @ design / 60 / design.std(axis=0)
    assert gradient[slopes != 0] == pytest.approx(0.05 * np.sign(slopes[slopes != 0]), abs=1e-6)
    assert np.abs(gradient[slopes == 0]).max() < 0.05 and fit["validation_fits"]["failed"] == 0


def test_preselection_keeps_what_it_must(tmp_path):
    table = made_up_cohort(SIZES)
    table["twin"] = table.dose + np.random.default_rng(0).normal(0, 4, len(table))
    body = logistic("free", ["twin", "dose"], "max_correlation = 0.8")
    body += logistic("kept", ["twin", "dose"], 'max_correlation = 0.8\nkeep = ["twin"]')
    models = run(tmp_path, table, body)[0]["models"]
    assert (models["free"]["preselected"], models["kept"]["preselected"]) == (["dose"], ["twin"])


def test_an_offset_tests_what_a_predictor_adds(tmp_path):
    table = every_family(SIZES | {"ext": 80})
    body = ALL_STAGES + fixed(tmp_path, "old", 1, 0.09, -0.07) + logistic("m", ["smoker", "dose"], 'offset = "old"')
    body += logistic("chosen", ["smoker", "noise"], 'offset = "old.model"\nstepwise = "p"\np_enter = 0.3')
    models, table = run(tmp_path, table, body)[0]["models"], table[table.site != "ext"]
    fit, offset = models["m"], 1 + 0.09 * table.dose - 0.07 * table.age
    point, errors, value = logistic_fit([table.smoker, table.dose], table.outcome, offset)
    expected = {"intercept": 1 + point[0], "smoker": point[1], "dose": 0.09 + point[2], "age": -0.07}
    assert fit["coefficients"] == pytest.approx(expected, abs=1e-7) and fit["offset"] == {"dose": 0.09, "age": -0.07}
    assert fit["standard_errors"] == pytest.approx(dict(zip(expected, errors, strict=False)), abs=1e-7)
    [test] = fit["tests"]
    assert (test["chi2"], test["df"]) == pytest.approx((2 * (value - logistic_fit([], table.outcome, offset)[2]), 2))
    assert list(models["chosen"]["coefficients"]) == ["intercept", "smoker", "dose", "age"]


@pytest.mark.parametrize("kind", ["cox", "weibull", "ordinal"])
def test_the_other_models_take_an_offset_with_imputation(tmp_path, kind):
    table = every_family(SIZES)
    old = fixed(tmp_path, "old", 0, 0.07, -0.03) if kind == "ordinal" else published(tmp_path, "old", COX)
    body = old.replace("old]", "given]") + model("m", kind, ["smoker"], 'offset = "old.model"')
    fit = run(tmp_path, table, body, outcome=FAMILIES[kind])[0]["models"]["m"]
    if kind == "cox":
        slope = cox_fit(table, table[["smoker"]].values, (0.07 * table.dose - 0.03 * table.age).values).item()
        assert fit["coefficients"] == pytest.approx({"smoker": slope, "dose": 0.07, "age": -0.03}, abs=1e-6)
    assert fit["cross_validated"]["pooled"]["oe_ratio"] == pytest.approx(1, abs=0.1)
    table.loc[::6, ["smoker", "dose"]] = np.nan
    imputed = run(tmp_path, table, 'missing = "impute"\n' + body, out="i", outcome=FAMILIES[kind])[0]["models"]["m"]
    error = fit["standard_errors"]["smoker"]
    assert imputed["coefficients"]["smoker"] == pytest.approx(fit["coefficients"]["smoker"], abs=1.5 * error)
    assert error < imputed["standard_errors"]["smoker"] < 1.4 * error


@pytest.mark.parametrize(
    ("kind", "predictors", "settings", "message"),
    [
        ("cox", ["age"], "firth = true", "is for a logistic model"),
        ("logistic", ["age"], "firth = true\nlasso = 0.1", "two ways to shrink"),
        ("logistic", ["age"], "lasso = [0.1, 0]", "greater than 0"),
        ("logistic", ["rcs(age, 4)"], "lasso = 0.1", "List it under 'keep'"),
        ("logistic", ["age"], 'lasso = 0.1\nkeep = ["aeg"]', "Did you mean 'age'?"),
        ("logistic", ["age"], 'keep = ["age"]', "Add one of them"),
        ("logistic", ["Parotid_Each.Dmean"], "firth = true", "one row a patient"),
        ("cox", ["age"], 'offset = "boomsma-2012-thyroid"', "choose a Cox or Weibull model"),
        ("logistic", ["age"], 'offset = "quantec-2010-lkb-rectum"', "no linear predictor"),
        ("logistic", ["age"], 'offset = "m"', "is fitted in this study"),
        ("logistic", ["age"], 'offset = "boomsma-2012-thyroid"\ndose = "eqd2"', 'it uses dose = "physical"'),
    ],
)
def test_settings_without_a_meaning_are_refused(tmp_path, kind, predictors, settings, message):
    assert message in refusal(tmp_path, model("m", kind, predictors, settings), FAMILIES[kind])
