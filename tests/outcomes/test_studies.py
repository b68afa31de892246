"""Whole studies of times and grades, with each way to select, tune, validate and reuse a model."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

from federations import model, run, timed
from fedntcp_common.io.errors import InputError
from fedntcp_common.outcomes.likelihoods import Cox, ProportionalOdds, Weibull
from fedntcp_common.outcomes.observed import Grades, Times
from networks import heads
from outcomes.simulated import GRADED, made_up_grades, made_up_times, published, slopes
from outcomes.test_arithmetic import efron

SIZES = {"a": 220, "b": 180, "c": 160}
TERMS = ["dose", "age", "smoker"]
BY_SITE, IN_YEARS = "leave_one_site_out = true\n", 'variables.years.unit = "years"\n'
KINDS = ["cox", "weibull", "ordinal"]
PAPER = 'kind = "cox"\nhorizon = 3\nintercept = -2.7\ncumulative_hazard = 0.25\n' + slopes({"dose": 0.09})


def patients_for(kind, sizes=SIZES):
    table = made_up_grades(sizes) if kind == "ordinal" else made_up_times(sizes, competing=0.08)
    noise = np.random.default_rng(3).normal(size=(2, len(table)))
    return table.assign(noise=noise[0], twin=table.dose + 3 * noise[1]), GRADED if kind == "ordinal" else timed()


def holds(metrics, name, value):
    low, high = metrics[f"{name}_ci"]
    return low < value < high


def risk_by(table, horizon=3):
    """Aalen-Johansen's, where no times are tied."""
    table = table.sort_values("years")
    hazard = (table.years <= horizon) / np.arange(len(table), 0, -1)
    return ((1 - hazard * (table.status > 0)).cumprod().shift(fill_value=1) * hazard * (table.status == 1)).sum()


@pytest.mark.parametrize("kind", KINDS)
def test_selection_and_tuning_end_in_the_plain_fit_of_what_they_chose(tmp_path, kind):
    table, outcome = patients_for(kind)
    body = BY_SITE + "inner_folds = 3" + model("plain", kind, ["dose", "age"])
    body += model("stepwise", kind, ["noise", "age", "dose"], 'stepwise = "p"')
    body += model("uncorrelated", kind, ["twin", "age", "dose"], "max_correlation = 0.8")
    body += model("tuned", kind, ["dose", "age"], "ridge = [0, 5000]")
    body += model("nothing", kind, ["noise"], 'stepwise = "p"\np_enter = 0.001')
    body += model("nca", kind, ["noise", "dose"], "nca = true")
    results, _ = run(tmp_path, table, body, outcome=outcome)
    models = results["models"]
    assert not results["failed_models"]
    for name in ("stepwise", "uncorrelated", "tuned"):
        assert models[name]["coefficients"] == pytest.approx(models["plain"]["coefficients"], abs=1e-6)
        assert models[name]["held_out"]["pooled"]["auc"] > 0.65
    assert "noise" not in models["nothing"]["coefficients"]
    assert holds(models["nothing"]["held_out"]["pooled"], "oe_ratio", 1)
    assert "dose" in models["nca"]["coefficients"]


def test_a_ridge_gives_the_maximum_of_the_penalised_partial_likelihood(tmp_path):
    table = made_up_times({"a": 70, "b": 60})
    results, _ = run(tmp_path, table, BY_SITE + model("m", "cox", ["dose"], "ridge = 30"), outcome=timed())

    def loss(slope):
        own = (efron(slope * t.dose.values, t.years.values, t.status.values == 1) for _, t in table.groupby("site"))
        return 15 * (slope * table.dose.std(ddof=0)) ** 2 - sum(own)

    best = optimize.minimize_scalar(loss, (0, 0.1), tol=1e-10).x
    assert results["models"]["m"]["coefficients"]["dose"] == pytest.approx(best, rel=0.005)


@pytest.mark.parametrize("kind", KINDS)
def test_two_equal_glands_give_the_model_of_one(tmp_path, kind):
    table, outcome = patients_for(kind)
    table = table.assign(**dict.fromkeys(("Parotid_L.Dmean", "Parotid_R.Dmean"), table.dose.clip(1)))
    body = BY_SITE + model("each", kind, ["Parotid_Each.Dmean"], 'dose = "physical"')
    body += model("one", kind, ["Parotid_L.Dmean"], 'dose = "physical"')
    results, _ = run(tmp_path, table, body, '[table]\ndose = "physical"', outcome=outcome)
    each, one = results["models"].values()
    assert list(each["coefficients"].values()) == pytest.approx(list(one["coefficients"].values()), abs=1e-6)
    assert each["held_out"]["pooled"]["oe_ratio"] == pytest.approx(one["held_out"]["pooled"]["oe_ratio"], abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_repeated_cross_validation_and_subgroups(tmp_path, kind):
    table, outcome = patients_for(kind)
    body = 'subgroups = ["smoker"]\n[cross_validation]\nfolds = 3\nrepeats = 2' + model("m", kind, TERMS)
    fit = run(tmp_path, table, body, outcome=outcome)[0]["models"]["m"]
    stage, apparent = fit["cross_validated"], fit["apparent"]["pooled"]
    assert apparent["auc"] - 0.03 < stage["pooled"]["auc"] < apparent["auc"] + 0.005
    assert holds(stage["pooled"], "oe_ratio", 1) and holds(stage["pooled"], "slope", 1)
    for metrics, (_, own) in zip(stage["subgroups"]["smoker"].values(), table.groupby("smoker"), strict=True):
        events = own.grade >= 2 if kind == "ordinal" else (own.status == 1) & (own.years <= 3)
        assert (metrics["n"], metrics["events"]) == (len(own), events.sum())
        if kind != "ordinal":
            expected = sum(risk_by(rows) * len(rows) for _, rows in own.groupby("site")) / len(own)
            assert metrics["observed_risk"] == pytest.approx(expected, abs=0.01)
    assert list(stage["grades"]) == (["1", "3"] if kind == "ordinal" else [])


def test_each_recalibration_mends_what_it_should(tmp_path):
    methods = ("intercept", "platt", "isotonic")
    body = BY_SITE + published(tmp_path, "paper", PAPER)
    body += "".join(published(tmp_path, own, PAPER, f'recalibrate = "{own}"') for own in methods)
    results, _ = run(tmp_path, made_up_times(dict.fromkeys("abc", 600), competing=0.05), body, outcome=timed())
    pooled = {name: own["held_out"]["pooled"] for name, own in results["models"].items()}
    assert [holds(own, "oe_ratio", 1) for own in pooled.values()] == [False, True, True, True]
    assert [holds(own, "slope", 1) for own in pooled.values()] == [False, False, True, True]
    assert pooled["platt"]["c_index"] == pooled["paper"]["c_index"]


def test_a_site_with_short_follow_up_trains_but_is_not_validated(tmp_path):
    table = made_up_times(SIZES)
    table.loc[(table.site == "c") & (table.years > 2), ["years", "status"]] = 2, 0
    body = BY_SITE + model("m", "cox", TERMS) + published(tmp_path, "updated", PAPER, 'recalibrate = "platt"')
    results, _ = run(tmp_path, table, body, outcome=timed())
    fit = results["models"]["m"]
    assert (fit["n"], fit["held_out"]["pooled"]["n"], results["models"]["updated"]["n"]) == (560, 400, 400)
    assert "followed to the horizon" in fit["held_out"]["sites"]["c"]["reasons"]["auc"]
    assert holds(fit["held_out"]["pooled"], "oe_ratio", 1)
    assert results["incidence"]["training"]["sites"].keys() == {"a", "b"}


def test_a_study_in_which_nobody_reaches_the_horizon_gives_no_metrics(tmp_path):
    table = made_up_times(SIZES)
    table.loc[table.years > 2, ["years", "status"]] = 2, 0
    results, _ = run(tmp_path, table, BY_SITE + model("m", "weibull", TERMS), outcome=timed())
    assert results["models"]["m"]["held_out"]["pooled"]["auc"] is None and not results.get("incidence")


def test_a_model_that_needs_outcomes_at_the_horizon_says_that_follow_up_is_too_short(tmp_path):
    table = made_up_times(SIZES)
    table.loc[table.years > 2, ["years", "status"]] = 2, 0
    body = BY_SITE + model("plain", "cox", TERMS) + model("tuned", "cox", TERMS, "ridge = [0, 5]")
    body += model("shifted", "weibull", TERMS, 'recalibrate = "intercept"')
    body += "".join(published(tmp_path, own, PAPER, f'recalibrate = "{own}"') for own in ("platt", "isotonic"))
    failed = run(tmp_path, table, body, outcome=timed())[0]["failed_models"]
    assert failed.keys() == {"tuned", "shifted", "platt", "isotonic"}
    assert all("followed enough patients to the horizon" in why for why in failed.values()), failed


def test_the_curves_are_aalen_johansens(tmp_path, exact):
    table, outcome = patients_for("cox")
    results, _ = run(tmp_path, table, BY_SITE + model("m", "cox", TERMS), outcome=outcome)
    for site, own in table.groupby("site"):
        curve = results["incidence"]["training"]["sites"][site]
        assert curve["risk"] == pytest.approx([risk_by(own, time) for time in curve["time"]], abs=1e-9)
        assert curve["at_risk"] == [5 * round((own.years >= time).sum() / 5) for time in curve["time"]]
    groups = results["models"]["m"]["held_out"]["incidence"]
    assert sum(own["n"] for own in groups) == len(table) and len(groups) == 3
    assert all(low < own["mean_risk"] < high for own in groups for low, high in own["risk_ci"][-1:])


def reused(folder, table, name, outcome, variables=""):
    body = f'{variables}\n[models.m]\nkind = "published"\nmodel = "{folder / "out/models" / name}"\n'
    return run(Path(mkdtemp(dir=folder)), table, body, outcome=outcome)[0]["models"]["m"]["external"]["pooled"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("saved"), made_up_times({"a": 900, "b": 700}, competing=0.08)
    body = BY_SITE + IN_YEARS + model("cox", "cox", TERMS) + model("weibull", "weibull", TERMS)
    body += model("updated", "weibull", TERMS, 'recalibrate = "platt"')
    return folder, table, run(folder, table, body, outcome=timed())[0]


@pytest.mark.parametrize("name", ["cox", "weibull"])
@pytest.mark.parametrize(("unit", "factor", "horizon"), [("days", 365.25, 1095), ("months", 12, 24), ("years", 1, 1)])
def test_a_saved_model_serves_another_unit_and_horizon(saved, name, unit, factor, horizon):
    folder, table, _ = saved
    table = table.assign(t=table.years * factor)
    metrics = reused(folder, table, name, timed("t", horizon=horizon), f'variables.t.unit = "{unit}"')
    assert metrics["expected_events"] / len(table) == pytest.approx(risk_by(table, horizon / factor), abs=0.015)


@pytest.mark.parametrize(
    ("name", "horizon", "variables", "said"),
    [
        ("cox", 5, IN_YEARS, "no value at 5 years"),
        ("weibull", 2, "", "Give the unit of 'years'"),
        ("updated", 2, IN_YEARS, "recalibrated for its own horizon"),
    ],
)
def test_a_saved_model_is_not_moved_to_a_horizon_by_a_guess(saved, name, horizon, variables, said):
    with pytest.raises(InputError, match=said):
        reused(*saved[:2], name, timed(horizon=horizon), variables)


def test_a_saved_ordinal_model_serves_another_grade_and_a_yes_no_outcome(tmp_path, exact):
    table = made_up_grades(SIZES)
    fit = run(tmp_path, table, BY_SITE + model("m", "ordinal", TERMS), outcome=GRADED)[0]["models"]["m"]
    expected = expit(table[TERMS] @ pd.Series(fit["coefficients"]) - fit["thresholds"][2]).sum()
    for outcome in (GRADED.replace("2", "3"), '{ column = "grade", min_grade = 3 }'):
        metrics = reused(tmp_path, table, "m", outcome)
        assert metrics["events"] == (table.grade == 3).sum()
        assert metrics["expected_events"] == pytest.approx(expected, rel=1e-3)
    with pytest.raises(InputError, match="no threshold for grade 4"):
        reused(tmp_path, table, "m", GRADED.replace("2", "4"))


def test_a_saved_network_is_judged_at_a_horizon(tmp_path, exact):
    site = heads.write_site(tmp_path / "a", 18, 6)
    external = heads.write_site(tmp_path / "ext", 16, 6)
    trained = heads.run(tmp_path, [site, external], net=heads.DENSENET | {"epochs": 1})
    table = pd.read_csv(tmp_path / "ext/clinical.csv")
    table.assign(years=np.where(table.outcome, 1, 4)).to_csv(tmp_path / "ext/clinical.csv", index=False)
    study = heads.write_study(tmp_path / "later", "", net={"kind": "published", "model": "../out/models/net"})
    study.write_text(study.read_text().replace('"outcome"', timed(event="outcome")))
    found = heads.simulate(study, [external], tmp_path / "later/out").models["net"].external.pooled
    known = trained.models["net"].external.pooled
    assert (found.auc, found.brier, found.oe_ratio) == pytest.approx((known.auc, known.brier, known.oe_ratio))
    assert found.observed_risk == pytest.approx(6 / 16)


def test_a_model_of_yes_and_no_is_not_trained_on_censored_times(tmp_path):
    with pytest.raises(InputError, match="would count censored patients as free"):
        run(tmp_path, made_up_times(SIZES), model("m", "logistic", TERMS), outcome=timed())


def trend_p(family, start, x):
    """Of the sites' score test, at a maximum that Newton's method finds here."""
    point, design, inside = np.r_[start, 0.0], x[:, None], np.ones((1, len(x)), bool)
    for _ in range(7):
        found = family.gradients(point[None, :-1], point[-1] * x[None], inside)
        information, _, score = family.curvature(point[:-1], point[-1] * x, design, trend=True)
        point = point + np.linalg.solve(information[:-1, :-1], np.r_[found.own[0], found.by_patient @ x])
    return stats.chi2.sf(score.item() ** 2 * np.linalg.inv(information)[-1, -1], 1)


@pytest.mark.parametrize("kind", KINDS)
def test_the_test_of_the_assumption_has_its_size_and_some_power(kind):
    def p_value(seed, departure):
        rng = np.random.default_rng(seed)
        x = rng.integers(2, size=300) - 0.5
        spread = np.exp(departure * x)
        if kind == "ordinal":
            grades = np.searchsorted([-1, 0, 1], 0.6 * x + rng.logistic(size=300) * spread)
            return trend_p(ProportionalOdds(Grades(grades > 1, grades, grades), (1, 2, 3)), [1, 0, -1], x)
        event, lost = 3 * (rng.exponential(size=300) / np.exp(0.6 * x)) ** spread, rng.uniform(0, 9, 300)
        times = Times.of(np.minimum(event, lost), (event < lost) * 1, 3)
        return trend_p(Cox(times, 1), [], x) if kind == "cox" else trend_p(Weibull(times, 1), [0, 1], x)

    assert 0.03 < np.mean([p_value(seed, 0) < 0.05 for seed in range(500)]) < 0.07
    assert np.mean([p_value(seed, 0.5) < 0.05 for seed in range(40)]) > 0.7


def test_a_study_names_the_term_whose_odds_are_not_proportional(tmp_path):
    table = made_up_grades(SIZES)
    table["grade"] = table.grade.mask((table.smoker == 1) & (table.grade == 2) & (table.index % 4 > 0), 3)
    test = run(tmp_path, table, BY_SITE + model("m", "ordinal", TERMS), outcome=GRADED)[0]["models"]["m"]["assumption"]
    assert test["terms"]["smoker"] < 0.001 and test["p_value"] < 0.01 and test["terms"]["age"] > 0.01


def test_the_manuals_cox_model_gives_the_risk_that_the_manual_says(tmp_path, exact):
    page = (Path(__file__).parents[2] / "docs/outcomes.md").read_text(encoding="utf-8")
    equation = page.partition("[equation]\n")[2].partition("```")[0].replace("Bone_Mandible.D25", "dose")
    table = made_up_times({"a": 150}).rename(columns={"smoker": "extractions"})
    results, _ = run(tmp_path, table, published(tmp_path, "m", equation), outcome=timed(horizon=5))
    risks = 1 - 0.9 ** np.exp(-2 + 0.04 * table.dose + 0.5 * table.extractions)
    assert results["models"]["m"]["external"]["pooled"]["expected_events"] == pytest.approx(risks.sum(), rel=1e-3)
