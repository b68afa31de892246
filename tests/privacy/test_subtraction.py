"""Ways in which one patient could follow from the difference of two harmless-looking results."""

import numpy as np
import pytest

from federations import fixed, logistic, made_up_cohort, model, run

SIZES = {"a": 90, "b": 90, "c": 90}


def matrices(link):
    """The starts of the logistic fits whose sums are more than a log-likelihood and a gradient."""
    return [
        start
        for request, _ in link.answers()
        for start in getattr(request, "starts", ())
        if start.kind == "regression" and request.lengths[request.fits.index(start.name)] > 2 + len(start.terms)
    ]


def test_only_the_whole_training_set_has_an_information_matrix(tmp_path):
    body = "leave_one_site_out = true\n[cross_validation]\n" + logistic(
        "m", ["dose", "smoker"], 'recalibrate = "platt"'
    )
    _, link = run(tmp_path, made_up_cohort(SIZES), body + logistic("s", ["dose", "age", "smoker"], 'stepwise = "p"'))
    assert {(request.part.sites, request.part.folds) for request in matrices(link)} == {(tuple(SIZES), ())}


@pytest.mark.parametrize("external", ["[]", '["c"]'])
@pytest.mark.parametrize("usual", [0, 100])
def test_one_patients_value_follows_from_no_means_that_the_coordinator_receives(tmp_path, external, usual):
    table = made_up_cohort(SIZES)
    table["v5"] = np.where(table.site == "c", usual, table.age - 30)
    table.loc[len(table) - 1, "v5"] = 37.25
    _, link = run(tmp_path, table, f'external_sites = {external}\ndescribe = ["v5"]\n' + logistic("m", ["dose"]))
    known = []
    for request, reply in link.answers():
        if request.kind == "describe_at_site" and request.column.term == "v5":
            known += [[site] for site in reply]
        elif request.kind == "sum_values" and request.column.term == "v5":
            known.append(request.part.sites)
    released = [np.isin(list(SIZES), sites) for sites in known]
    assert len(released) >= 2
    assert np.linalg.matrix_rank([*released, [0, 0, 1]]) > np.linalg.matrix_rank(np.array(released, float))


def test_with_tied_risks_no_sites_groups_can_be_taken_from_the_pooled_ones(tmp_path):
    table = made_up_cohort({"a": 400, "b": 60})
    table["dose"] = np.digitize(table.dose, [23, 30, 37])
    results, _ = run(tmp_path, table, fixed(tmp_path, "m", -1.5, 0.7))
    stage = results["models"]["m"]["external"]
    assert len(stage["pooled"]["groups"]) == 4
    assert all(len(site["groups"] or ()) <= 2 for site in stage["sites"].values())  # at most the threshold


def test_of_two_subgroups_that_differ_by_a_patient_one_is_withheld(tmp_path):
    table = made_up_cohort(SIZES)
    table["twin"] = table.smoker ^ (table.index == 0)
    results, _ = run(tmp_path, table, 'subgroups = ["smoker", "age>=60", "twin"]\n' + logistic("m", ["dose"]))
    subgroups = results["models"]["m"]["cross_validated"]["subgroups"]
    assert [[level["n"] is None for level in own.values()] for own in subgroups.values()] == [[False] * 2] * 2 + [
        [True] * 2
    ]


def test_the_metrics_of_a_model_with_two_risks_give_away_no_small_cell(tmp_path):
    table = made_up_cohort(SIZES)
    table.loc[table.site == "c", "smoker"] = [1] + [0] * 89
    table["rare"] = table.index.isin(
        [*table.index[table.outcome == 0][:2], *table.index[table.outcome == 1][:9]]
    ).astype(int)
    results, _ = run(
        tmp_path, table, "leave_one_site_out = true\n" + logistic("m", ["smoker"]) + logistic("n", ["rare"])
    )
    stage = results["models"]["m"]["apparent"]
    assert [site["auc"] is None for site in (stage["pooled"], *stage["sites"].values())] == [False, True, False, True]
    assert "few different risks" in results["models"]["n"]["apparent"]["pooled"]["reasons"]["auc"]


def test_naive_bayes_saves_no_mean_of_a_few_patients(tmp_path):
    table = made_up_cohort(SIZES)
    table["v70"] = np.where(table.outcome, 0, table.age - 30)
    table.loc[table.index[table.outcome == 1][0], "v70"] = 37.25
    results, _ = run(tmp_path, table, model("m", "naive_bayes", ["dose", "v70"]))
    assert results["models"]["m"]["definition"]["equation"]["predictors"] == ["dose"]
    assert any("leaves out v70" in caution["text"] for caution in results["cautions"])
