"""Training against scikit-learn and naive versions on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from federations import logistic, made_up_cohort, model, patients_in, run
from fedntcp_common.protocol.requests.base import Part

SIZES = {"a": 120, "b": 90, "c": 150}
PREDICTORS = ["dose", "age", "smoker"]


def pooled_fit(x, y, ridge=0, sd=None):
    x = np.asarray(x, float)
    mean, sd = x.mean(axis=0), x.std(axis=0) if sd is None else sd
    fit = LogisticRegression(C=1 / ridge if ridge else np.inf, solver="newton-cholesky", tol=1e-12).fit(
        (x - mean) / sd, y
    )
    slopes = fit.coef_[0] / sd
    return np.r_[fit.intercept_[0] - slopes @ mean, slopes]


def risks(coefficients, x):
    return expit(coefficients[0] + np.asarray(x, float) @ coefficients[1:])


def coefficients(results):
    return list(results["models"]["m"]["coefficients"].values())


def test_ridge_equals_scikit_learn(tmp_path):
    table = made_up_cohort(SIZES)
    results, _ = run(tmp_path, table, logistic("m", PREDICTORS, "ridge = 25"))
    assert coefficients(results) == pytest.approx(pooled_fit(table[PREDICTORS], table.outcome, 25), abs=1e-7)
    assert "biased" in results["models"]["m"]["reasons"]["standard_errors"]


@pytest.mark.parametrize("factor", [1e-5, 1e6])
def test_units_do_not_matter(tmp_path, factor):
    table = made_up_cohort(SIZES)
    results, _ = run(tmp_path, table.assign(dose=table.dose * factor), logistic("m", PREDICTORS))
    expected = pooled_fit(table[PREDICTORS], table.outcome) / [1, factor, 1, 1]
    assert coefficients(results) == pytest.approx(expected, rel=1e-7)


def test_many_predictors_use_gradients_alone(tmp_path):
    table = made_up_cohort({"a": 30, "b": 30})
    names = [f"x{index}" for index in range(40)]
    table[names] = np.random.default_rng(1).normal(size=(60, 40)) + table[["dose"]].to_numpy() / 10
    results, link = run(tmp_path, table, logistic("m", names, "ridge = 5"))
    assert coefficients(results) == pytest.approx(pooled_fit(table[names], table.outcome, 5), abs=1e-6)
    assert {size for request, _ in link.answers() if request.kind == "likelihood" for size in request.lengths} == {42}


def test_a_small_site_that_withholds_its_information_changes_no_coefficient(tmp_path):
    table = made_up_cohort({"a": 200, "b": 10})
    table.loc[table.site == "b", ["dose", "outcome"]] = np.c_[
        [-40, -35, -30, -25, 30, 31, 90, 95, 100, 105], [0] * 5 + [1] * 5
    ]
    results, _ = run(tmp_path, table, logistic("m", PREDICTORS))
    assert coefficients(results) == pytest.approx(pooled_fit(table[PREDICTORS], table.outcome), abs=1e-6)
    assert "withheld" in results["models"]["m"]["reasons"]["standard_errors"]
    assert results["models"]["m"]["apparent"]["pooled"]["slope"] == pytest.approx(1, abs=1e-6)


def test_levels_and_transforms(tmp_path):
    table = made_up_cohort(SIZES)
    table["dose"] += 20
    table["stage"] = np.random.default_rng(0).choice(["II", "I", "III"], len(table))
    body = '[variables.stage]\nlevels = ["I", "II", "III"]\n' + logistic(
        "m", ["sqrt(dose)", "age>=65", "stage", "square(age)"]
    )
    results, _ = run(tmp_path, table, body)
    x = np.c_[np.sqrt(table.dose), table.age >= 65, table.stage == "II", table.stage == "III", table.age**2]
    assert list(results["models"]["m"]["coefficients"])[3:5] == ["stage=II", "stage=III"]
    assert coefficients(results) == pytest.approx(pooled_fit(x, table.outcome), abs=1e-6)


@pytest.mark.parametrize("criterion", ["p", "aic"])
@pytest.mark.parametrize("seed", range(2))
def test_stepwise_with_preselection_equals_a_naive_version(tmp_path, criterion, seed):
    table = made_up_cohort(SIZES, seed, slopes=(0.9, 0.25, 0.5))
    rng = np.random.default_rng(seed + 10)
    table["twin"] = table.dose + rng.normal(0, 6, len(table))
    table[["noise1", "noise2", "noise3"]] = rng.normal(size=(len(table), 3))
    names = [*PREDICTORS, "twin", "noise1", "noise2", "noise3"]
    results, _ = run(tmp_path, table, logistic("m", names, f'stepwise = "{criterion}"\nmax_correlation = 0.8'))

    rho = table[[*names, "outcome"]].corr("spearman").abs()
    kept = []
    for name in rho.outcome[names].sort_values(ascending=False).index:
        if all(rho[name][other] <= 0.8 for other in kept):
            kept.append(name)
    assert len(kept) == 6
    assert set(results["models"]["m"]["preselected"]) == set(kept)

    def deviance(columns):
        fitted = (
            risks(pooled_fit(table[columns], table.outcome), table[columns])
            if columns
            else [table.outcome.mean()] * len(table)
        )
        return 2 * log_loss(table.outcome, fitted, normalize=False)

    chosen = []
    while gains := {name: deviance(chosen) - deviance([*chosen, name]) for name in kept if name not in chosen}:
        best = max(gains, key=gains.get)
        if gains[best] <= (2 if criterion == "aic" else stats.chi2.isf(0.05, 1)):
            break
        chosen.append(best)
    assert [step["predictor"] for step in results["models"]["m"]["steps"]] == chosen
    assert coefficients(results) == pytest.approx(pooled_fit(table[chosen], table.outcome), abs=1e-6)


def test_repeated_nested_cross_validation_equals_a_naive_version(tmp_path, exact):
    table, grid = made_up_cohort(SIZES), [0.1, 30, 3000]
    body = "inner_folds = 3\n[cross_validation]\nfolds = 4\nrepeats = 2\n" + logistic(
        "m", PREDICTORS, f"ridge = {grid}"
    )
    results, link = run(tmp_path, table, body)
    rows = patients_in(tmp_path, table, link)

    def predicted(training, held_out, ridge):
        own = rows(training)
        sd = np.r_[own[["dose", "age"]].std(ddof=0), table.smoker.std(ddof=0)]  # a 0/1 term keeps its overall scale
        fit = pooled_fit(own[PREDICTORS], own.outcome, ridge, sd)
        return risks(fit, rows(held_out)[PREDICTORS])

    def tuned(part):
        return min(
            grid,
            key=lambda ridge: sum(
                log_loss(rows(b).outcome, predicted(a, b, ridge), normalize=False) for a, b in part.split(3)
            ),
        )

    table["risk"], percentiles = 0.0, pd.DataFrame(index=table.index)
    for repeat in range(2):
        for training, held_out in Part(sites=tuple(SIZES)).split(4, repeat):
            assert rows(held_out).outcome.mean() == pytest.approx(table.outcome.mean(), abs=0.05)
            shift = logit(table.outcome.mean()) - logit(rows(training).outcome.mean())
            everyone = pd.Series(predicted(training, Part(sites=tuple(SIZES)), tuned(training)), table.index)
            unseen = rows(held_out).index
            table.loc[unseen, "risk"] += expit(logit(everyone[unseen]) + shift) / 2
            percentiles.loc[unseen, repeat] = everyone.groupby(table.site).rank()[unseen]
    stage = results["models"]["m"]["cross_validated"]
    assert stage["pooled"]["brier"] == pytest.approx(brier_score_loss(table.outcome, table.risk), abs=1e-8)
    for site, own in table.groupby("site"):
        aucs = [roc_auc_score(own.outcome, ranks[own.index]) for _, ranks in percentiles.items()]
        assert stage["sites"][site]["auc"] == pytest.approx(np.mean(aucs), abs=1e-9)
    assert grid[results["models"]["m"]["tuning"]["chosen"]] == tuned(Part(sites=tuple(SIZES)))


def test_the_tuning_loss_is_a_mean_over_the_inner_folds_that_could_be_fitted(tmp_path, exact):
    """The events make one shard, so the inner fold that holds it out has none to train on."""
    table = made_up_cohort({"a": 60, "ext": 40})
    table["outcome"] = np.r_[np.arange(60) < 9, np.arange(40) < 20].astype(int)
    body = 'external_sites = ["ext"]\ninner_folds = 2\n' + logistic("m", ["dose"], "ridge = [1e8, 1e9]")
    results, link = run(tmp_path, table, body)
    rows = patients_in(tmp_path, table, link)
    [(training, held_out)] = [(rows(a), rows(b)) for a, b in Part(sites=("a",)).split(2) if rows(a).outcome.sum() >= 5]
    expected = log_loss(held_out.outcome, np.full(len(held_out), training.outcome.mean()), labels=[0, 1])
    assert results["models"]["m"]["tuning"]["loss"] == pytest.approx([expected] * 2, abs=1e-6)


def caution_texts(results):
    return " ".join(caution["text"] for caution in results["cautions"])


@pytest.mark.parametrize("term", ["smoker", "fractions", "beds"])
def test_a_term_that_only_the_held_out_site_determines_is_left_out_of_that_fit(tmp_path, exact, term):
    table = made_up_cohort(SIZES)
    table["fractions"] = np.where(table.site == "a", 30 + 3 * table.smoker, 35)
    table["protons"], table["beds"] = (table.site == "b").astype(int), table.site.map({"a": 900, "b": 400, "c": 650})
    table.loc[table.site != "a", "smoker"] = 0
    others = ["dose", "protons"] if term == "beds" else ["dose"]
    results, _ = run(tmp_path, table, "leave_one_site_out = true\n" + logistic("m", [*others, term]))
    rest, own = table[table.site != "a"], table[table.site == "a"]
    brier = brier_score_loss(own.outcome, risks(pooled_fit(rest[others], rest.outcome), own[others]))
    assert results["models"]["m"]["held_out"]["sites"]["a"]["brier"] == pytest.approx(brier, abs=1e-8)
    assert f"{term} (" in caution_texts(results)


def test_separation_in_one_fold_does_not_cost_the_cross_validation(tmp_path):
    table = made_up_cohort(SIZES)
    table["rare"] = table.index.isin([*table.index[table.outcome == 1][:14], table.outcome.idxmin()]).astype(int)
    results, _ = run(tmp_path, table, logistic("m", ["dose", "rare"]))
    own = results["models"]["m"]
    assert own["validation_fits"] == {"total": 5, "failed": 0, "penalised": 1, "left_out": {}}
    assert own["cross_validated"]["pooled"]["auc"] == pytest.approx(own["apparent"]["pooled"]["auc"], abs=0.03)
    assert "1 had separation" in caution_texts(results)


def test_a_repeat_with_a_failed_fit_is_not_used(tmp_path):
    table = made_up_cohort({"a": 100, "b": 100})
    table["rare"] = (table.index % 23 == 0).astype(int)  # nine carriers: a fold can leave too few
    results, _ = run(tmp_path, table, "[cross_validation]\nrepeats = 6\n" + model("m", "svm", ["rare"]))
    own = results["models"]["m"]
    assert own["validation_fits"]["failed"]
    assert 3 <= own["cross_validated"]["repeats"]["total"] < 6
    # Nine carriers cannot have five of each outcome, so it is the rule on small counts that withholds the metrics.
    assert "few different risks" in own["cross_validated"]["pooled"]["reasons"]["n"]


def test_a_cross_validation_that_cannot_be_fitted_gives_reasons(tmp_path):
    table = made_up_cohort({"a": 40}).assign(outcome=[1] * 7 + [0] * 33)
    results, _ = run(tmp_path, table, "subgroups = ['smoker']\n" + logistic("m", ["dose"]))
    assert "The fit without one fold failed" in results["models"]["m"]["cross_validated"]["pooled"]["reasons"]["auc"]
    assert "No validation gave a result" in caution_texts(results)


def test_case_control_gives_risks_only_with_a_prevalence(tmp_path):
    population = made_up_cohort({"a": 20_000, "b": 20_000}, intercept=-3.5)
    cases = population[population.outcome == 1]
    table = population.loc[
        [*cases.index, *population[population.outcome == 0].sample(len(cases), random_state=0).index]
    ]
    design, plain = 'design = "case-control"\n', logistic("m", PREDICTORS)
    unknown, _ = run(tmp_path, table, design + plain, out="unknown")
    assert unknown["models"]["m"]["output"] == "score"
    prevalence = population.outcome.mean()
    known, _ = run(tmp_path, table, f"{design}prevalence = {prevalence}\n{plain}", out="known")
    [shift] = known["models"]["m"]["definition"]["recalibration"]
    assert shift["intercept"] == pytest.approx(logit(prevalence))

    body = '[models.saved]\nkind = "published"\nmodel = "known/models/m"\n'
    in_population, _ = run(tmp_path, population, body, out="population")
    assert in_population["models"]["saved"]["external"]["pooled"]["oe_ratio"] == pytest.approx(
        1, abs=0.1
    )  # 0.2 uncorrected
    in_sample, _ = run(tmp_path, table, f"{design}prevalence = {prevalence}\n{body}", out="sample")
    assert in_sample["models"]["saved"]["external"]["pooled"]["oe_ratio"] == pytest.approx(1, abs=1e-8)
