"""Splines and interactions, and the tests of them."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chi2

from federations import command, logistic, made_up_cohort, model, run
from fedntcp_common.statistics.splines import knots_at_quantiles, spline_column
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.terms import expand, parse_term
from models.pooled import FAMILIES, every_family, logistic_fit, refusal

STAGE = '[variables.stage]\nlevels = ["I", "II", "III"]\n'
SIZES = {"a": 110, "b": 100, "c": 90}


def knots_of(fit, name):
    return next(term.knots for term in map(parse_term, fit["coefficients"]) if term.column and term.name == name)


def test_splines_and_interactions_equal_r(tmp_path, reference, cohort):
    known, age, pressure = reference["splines"], "rcs(age, 50, 68, 77, 88)", "rcs(systolic_bp, 125, 160, 200)"
    others = ["male", "not_alert", "total_anterior", "not_alert:total_anterior", "age:male"]
    table = cohort(known["file"]).dropna(subset="grade")
    body = logistic("m", [age, pressure, *others]) + logistic("straight", ["age", "systolic_bp", *others])
    results, _ = run(
        tmp_path, table, f"external_sites = []\n[cross_validation]\nfolds = 2\n{body}", outcome='"dead_or_dependent"'
    )
    fit = results["models"]["m"]
    assert list(fit["coefficients"])[1:6] == ["age", f"{age}[1]", f"{age}[2]", "systolic_bp", f"{pressure}[1]"]
    assert list(fit["coefficients"].values()) == pytest.approx(list(known["coefficients"].values()), abs=1e-7)
    assert list(fit["standard_errors"].values()) == pytest.approx(list(known["se"].values()), abs=1e-7)
    tests = {(own["kind"], own["of"]): own for own in fit["tests"]}
    for own in tests["non-linearity", None], tests["nested model", "straight"]:
        assert (own["chi2"], own["df"]) == pytest.approx((known["nonlinearity_chi2_3df"], 3), abs=1e-6)
        assert own["p_value"] == pytest.approx(chi2.sf(known["nonlinearity_chi2_3df"], 3))
    assert [tests["non-linearity", own]["df"] for own in (age, pressure)] == [2, 1]
    assert tests["interaction", "age:male"]["chi2"] == pytest.approx((0.00191206 / 0.00800339) ** 2, rel=0.01)


@pytest.mark.parametrize("sizes", [SIZES | {"ext": 60}, {"a": 300, "ext": 60}], ids=["pooled", "alone"])
def test_knots_lie_at_the_training_quantiles_and_the_saved_model_predicts(tmp_path, sizes):
    table = made_up_cohort(sizes).rename(columns={"age": "age.at-RT"})
    table.loc[table.site.isin(["b", "ext"]), "age.at-RT"] += 9
    body = 'external_sites = ["ext"]' + logistic("m", ["rcs(age.at-RT, 4)", "smoker", "rcs(age.at-RT, 4):smoker"])
    fit = run(tmp_path, table, body)[0]["models"]["m"]
    knots, training = knots_of(fit, "age.at-RT"), table[table.site != "ext"]
    assert knots == pytest.approx(training["age.at-RT"].quantile([0.05, 0.35, 0.65, 0.95]).tolist(), abs=0.9)
    assert all(knot == round(knot) for knot in knots)
    ages = table["age.at-RT"].values
    spline = [ages, spline_column(ages, knots, 1), spline_column(ages, knots, 2)]
    design = np.array([*spline, table.smoker, *(own * table.smoker for own in spline)])
    expected = logistic_fit(design[:, : len(training)], training.outcome)[0]
    assert list(fit["coefficients"].values()) == pytest.approx(expected, abs=1e-6)
    risks = expit(expected[0] + expected[1:] @ design[:, len(training) :])
    assert fit["external"]["sites"]["ext"]["expected_events"] == pytest.approx(risks.sum(), abs=0.3)
    done = command("predict", tmp_path / "out/models/m", tmp_path / "ext/site.toml", "--out", tmp_path / "r.csv")
    assert done.returncode == 0, done.stderr
    assert np.genfromtxt(tmp_path / "r.csv", delimiter=",", names=True, encoding="utf-8-sig")["risk"] == pytest.approx(
        risks, abs=1e-4
    )


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_likelihood_model_takes_them_with_imputation_in_every_stage(tmp_path, kind):
    table = every_family(SIZES | {"ext": 80})
    table.loc[::7, "dose"] = np.nan
    body = 'missing = "impute"\nimputations = 5\nexternal_sites = ["ext"]\nleave_one_site_out = true\n'
    body += "[cross_validation]\nfolds = 2\n" + STAGE
    body += model("m", kind, ["rcs(dose, 3)", "stage", "stage:log(age)", "log(age)"], "univariable = true")
    fit = run(tmp_path, table, body, outcome=FAMILIES[kind])[0]["models"]["m"]
    assert {"log(age):stage=II", "log(age):stage=III"} < set(fit["coefficients"]) and not fit["left_out"]
    assert all(fit[stage]["pooled"]["auc"] > 0.6 for stage in ("external", "held_out", "cross_validated"))
    assert [(own["kind"], own["method"], own["df"]) for own in fit["tests"]] == [
        ("non-linearity", "Wald", 1),
        ("interaction", "Wald", 2),
    ]
    assert [own["test"]["df"] for own in fit["univariable"]] == [2, 2, 1]
    assert fit["univariable"][0]["test"]["p_value"] < 1e-4 < fit["univariable"][1]["test"]["p_value"]


def test_a_spline_is_selected_whole_and_an_interaction_only_after_its_parts(tmp_path):
    table, rng = every_family({"a": 250, "b": 250}), np.random.default_rng(3)
    linear = ((table.dose - 30) / 10) ** 2 - 1 + 2.5 * table.noise * table.smoker + 0.8 * table.smoker
    table["outcome"] = (rng.random(len(table)) < expit(linear)) * 1
    predictors = ["noise:smoker", "rcs(dose, 4)", "noise", "smoker", "age"]
    fit = run(tmp_path, table, logistic("m", predictors, 'stepwise = "p"\np_enter = 0.1\nkeep = ["age"]'))[0]["models"][
        "m"
    ]
    steps = [own["predictor"] for own in fit["steps"]]
    assert steps.index("noise:smoker") > max(steps.index("noise"), steps.index("smoker")) and "age" not in steps
    assert len([term for term in fit["coefficients"] if "dose" in term]) == 3
    assert fit["selected_share"]["age"] == 1


@pytest.mark.parametrize(
    ("predictors", "left_out"),
    [
        (["smoker", "male", "smoker:male"], ["smoker:male"]),  # three women do not smoke
        (["dose", "stage", "dose:stage"], ["stage=II", "dose:stage=II"]),  # three have stage I, and join II
        (["rcs(dose, -90, -80, 0)", "age"], ["rcs(dose, -90, -80, 0)[1]"]),  # three lie below the third knot
    ],
)
def test_terms_that_together_single_out_a_few_patients_are_left_out(tmp_path, predictors, left_out):
    table = every_family(SIZES)
    table["male"] = np.where(table.smoker, table.index % 2, 1)
    table.loc[table.index[table.smoker == 0][:3], "male"] = 0
    table["stage"] = np.where(table.index < 3, "I", np.where(table.index % 3, "II", "III"))
    table["dose"] = np.where(table.index % 100 == 0, -1, table.dose.clip(1))
    body = (STAGE if "stage" in predictors else "") + logistic("m", predictors)
    assert run(tmp_path, table, body)[0]["models"]["m"]["left_out"] == left_out


def test_univariable_effects_equal_the_pooled_fits(tmp_path):
    table = made_up_cohort(SIZES)
    body = logistic("m", ["dose", "smoker", "dose:smoker"], "ridge = 3\nunivariable = true")
    effects = run(tmp_path, table, body)[0]["models"]["m"]["univariable"]
    assert [own["predictor"] for own in effects] == ["dose", "smoker"]
    for own in effects:
        name = own["predictor"]
        point, errors, value = logistic_fit([table[name]], table.outcome)
        gain = value - logistic_fit([], table.outcome)[2]
        found = own["coefficients"][name], own["standard_errors"][name], own["test"]["chi2"]
        assert found == pytest.approx((point[1], errors[1], 2 * gain), abs=1e-6)


def test_a_univariable_effect_that_would_give_a_small_count_is_withheld(tmp_path):
    table = every_family(SIZES)
    few = (table.outcome == 0) & (table.index < 60) | table.index.isin(table.index[table.outcome == 1][:2])
    table = table.assign(rare=few * 1, stage=np.where(few, "I", np.where(table.index % 2, "II", "III")))
    body = (
        STAGE + logistic("m", ["dose", "rare"], "univariable = true") + logistic("n", ["stage"], "univariable = true")
    )
    models = run(tmp_path, table, body)[0]["models"]
    dose, rare, stage = models["m"]["univariable"] + models["n"]["univariable"]
    assert dose["coefficients"] and not (rare["coefficients"] or stage["coefficients"])
    assert "small count" in rare["reason"] and "small count" in stage["reason"]


def test_a_value_that_most_patients_share_takes_one_knot():
    values, counts = np.arange(101.0), np.r_[300, np.ones(100)]
    knots = knots_at_quantiles(values, counts, 4, 25.0, 5)
    assert knots[0] == 0 and knots[-1] > 85
    assert not knots_at_quantiles(np.array([0.0, 1]), np.array([60.0, 40]), 3, 0.5, 5)


def test_a_colon_in_a_level_or_in_prose_makes_no_interaction():
    variables = {"t": Variable(levels=("0", "1:2")), "sex": Variable(levels=("F", "M"))}
    assert parse_term("Q1: dry mouth").is_plain and parse_term(*expand("t", variables)).level == "1:2"
    for text, names in {"t:dose": ["dose", "t"], "t:sex": ["t", "sex"], "sex=M : a>=2": ["a", "sex"]}.items():
        assert [own.name for own in parse_term(*expand(text, variables)).factors] == names


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (logistic("m", ["rcs(age)"]), "Write rcs(age, 4)"),
        (logistic("m", ["rcs(age, 2)"]), "3 to 7 knots"),
        (logistic("m", ["rcs(age, 60, 50, 70)"]), "rising order"),
        (logistic("m", ["age", "rcs(age, 4)"]), "'age' is listed twice"),
        (logistic("m", ["age:outcome"]), "part of the outcome"),
        (logistic("m", ["a:b:c:d"]), "up to 3 factors"),
        (logistic("m", ["dose:"]), "1 to 200 characters"),
        (STAGE + logistic("m", ["rcs(stage, 3)"]), "has levels, not numbers"),
        (model("m", "svm", ["dose:age"]), "need a logistic, ordinal, Cox or Weibull"),
        ('describe = ["dose:age"]' + logistic("m", ["age"]), "only a model can use"),
    ],
)
def test_a_term_without_a_meaning_is_refused(tmp_path, body, message):
    assert message in refusal(tmp_path, body)
