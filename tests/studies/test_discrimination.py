"""A difference between the models of two folds or sites is no discrimination."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from federations import fixed, logistic, made_up_cohort, patients_in, run
from fedntcp_common.protocol.requests.base import Part

SIZES = {"a": 150, "b": 120, "c": 180}


def with_yes_no_predictors(seed, effects):
    table, rng = made_up_cohort(SIZES, seed), np.random.default_rng(seed)
    names = [f"x{index}" for index in range(len(effects))]
    table[names] = (rng.random((len(table), len(names))) < 0.4).astype(int)
    table["outcome"] = (rng.random(len(table)) < expit(-1 + table[names] @ effects)).astype(int)
    return table, names


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("effects", [[0.7], [0.0], [0.6, 0.6], [0.6, 0.5, 0.0]])
def test_few_distinct_risks_give_scikit_learns_mean_auc_over_the_folds(tmp_path, effects, repeats):
    table, names = with_yes_no_predictors(len(effects), effects)
    results, link = run(tmp_path, table, f"[cross_validation]\nrepeats = {repeats}\n" + logistic("m", names))
    rows_of, aucs = patients_in(tmp_path, table, link), []
    for repeat in range(repeats):
        for training, held_out in (map(rows_of, fold) for fold in Part(sites=tuple(SIZES)).split(5, repeat)):
            fit = LogisticRegression(C=np.inf).fit(training[names], training.outcome)
            aucs.append(roc_auc_score(held_out.outcome, fit.decision_function(held_out[names])))
    assert results["models"]["m"]["cross_validated"]["pooled"]["auc"] == pytest.approx(np.mean(aucs), abs=0.01)


def test_one_yes_no_predictor_has_its_own_auc_in_every_stage_site_and_subgroup(tmp_path, exact):
    table, names = with_yes_no_predictors(1, [1.0])
    table.loc[(table.site == "a") & (table.age < 56), "outcome"] = 1
    body = 'leave_one_site_out = true\nsubgroups = ["smoker"]\n[cross_validation]\nrepeats = 3\n'
    model = run(tmp_path, table, body + logistic("m", names))[0]["models"]["m"]
    for stage in (model["cross_validated"], model["held_out"]):
        assert stage["pooled"]["auc"] == pytest.approx(roc_auc_score(table.outcome, table.x0))
        assert stage["pooled"]["auc_se"] == pytest.approx(model["apparent"]["pooled"]["auc_se"], rel=0.03)
        for site, rows in table.groupby("site"):
            assert stage["sites"][site]["auc"] == pytest.approx(roc_auc_score(rows.outcome, rows.x0))
    smokers = table[table.smoker == 1]
    own = model["cross_validated"]["subgroups"]["smoker"]["1"]
    assert own["auc"] == pytest.approx(roc_auc_score(smokers.outcome, smokers.x0))


@pytest.mark.parametrize("method", ["intercept", "platt"])
def test_a_recalibration_changes_no_auc(tmp_path, method):
    table = made_up_cohort(SIZES)
    table.loc[table.site == "a", "outcome"] = made_up_cohort(SIZES, intercept=1).outcome
    body = "leave_one_site_out = true\n[cross_validation]\n" + fixed(tmp_path, "paper", -4, 0.1)
    results, _ = run(tmp_path, table, body + fixed(tmp_path, "update", -4, 0.1, extra=f'recalibrate = "{method}"'))
    original = results["models"]["paper"]["held_out"]["pooled"]["auc"]
    assert original == pytest.approx(roc_auc_score(table.outcome, table.dose), abs=0.006)
    for stage in ("held_out", "cross_validated"):
        assert results["models"]["update"][stage]["pooled"]["auc"] == original
    for comparison in results["comparisons"]:
        assert (comparison["pooled"]["difference"], comparison["pooled"]["p_value"]) == (0, None)


def test_sites_with_other_event_rates_do_not_lower_the_auc_of_a_fitted_model(tmp_path, exact):
    table = made_up_cohort(SIZES)
    table.loc[table.site == "a", "outcome"] = made_up_cohort(SIZES, intercept=1.5).outcome
    results, _ = run(tmp_path, table, "leave_one_site_out = true\n" + logistic("m", ["dose"]))
    auc = results["models"]["m"]["held_out"]["pooled"]["auc"]
    assert auc == pytest.approx(roc_auc_score(table.outcome, table.dose), abs=0.003)
