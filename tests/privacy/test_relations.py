"""Terms that follow from others in all patients but a few, so that a combination of them is those patients' own."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orth
from sklearn.linear_model import LogisticRegression

from federations import (
    command,
    logistic,
    made_up_cohort,
    model,
    participations,
    patients_in,
    run,
    write_sites,
    write_study,
)
from fedntcp_client.answers import answer
from fedntcp_client.outliers import cores, standing_apart
from privacy.test_rare_terms import one_by_one, terms_of

SIZES = {"a": 90, "b": 90, "c": 90}
TERMS = ["dose", "boost", "total", "age", "smoker"]
SUMS = ("logistic_step", "logistic_gradients", "margin_step", "sketch")


def with_total(mistyped, decimals=12):
    table = made_up_cohort(SIZES)
    table["dose"], table["boost"] = table.dose.abs(), np.random.default_rng(1).uniform(0, 20, len(table))
    table["total"] = table.dose + table.boost
    table.loc[mistyped, "total"] += 18 + np.arange(len(mistyped))
    return table.round(decimals)


def test_the_information_matrix_would_give_the_mistyped_patients_row():
    table = with_total([100])
    design = np.column_stack([np.ones(len(table)), table[TERMS]])
    row = design.T @ design @ [0, -1, -1, 1, 0, 0]
    assert row[1:] / row[0] == pytest.approx(table.loc[100, TERMS].to_numpy(float), abs=1e-6)


@pytest.mark.parametrize(
    ("mistyped", "decimals"), [([100], 12), ([100], 1), ([3, 4, 5, 6], 12), ([3, 100, 101, 200], 2)]
)
def test_a_total_that_few_patients_break_is_never_summed_with_its_parts(tmp_path, mistyped, decimals):
    table = with_total(mistyped, decimals)
    body = logistic("m", TERMS) + model("svm", "svm", TERMS, 'kernel = "linear"\nc = 1')
    results, link = run(tmp_path, table, "inner_folds = 2\nleave_one_site_out = true\n" + body)
    sums = [own for request, _ in link.answers() if request.kind in SUMS for own in one_by_one(request)]
    assert sums
    assert not any("total" in terms_of(request) for request in sums)
    own = results["models"]["m"]
    assert own["left_out"] == results["models"]["svm"]["left_out"] == ["total"]
    assert any("leaves out total." in caution["text"] for caution in results["cautions"])
    names = list(own["coefficients"])[1:]
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(table[names], table.outcome)
    assert [own["coefficients"][name] for name in names] == pytest.approx(theirs.coef_[0], abs=1e-6)


@pytest.mark.parametrize(("mistyped", "decimals"), [([], 1), ([], 12), ([3, 4, 100, 101, 200], 12)])
def test_a_total_that_none_or_enough_break_is_kept(tmp_path, mistyped, decimals):
    results, _ = run(tmp_path, with_total(mistyped, decimals), logistic("m", TERMS, "ridge = 1"))
    assert list(results["models"]["m"]["coefficients"])[1:] == TERMS


@pytest.mark.parametrize(("factor", "left_out"), [(3, []), (100, ["age"])])
def test_a_term_is_left_out_for_a_wild_value_but_not_for_a_long_tail(tmp_path, factor, left_out):
    table = made_up_cohort(SIZES)
    table["volume"] = np.random.default_rng(0).lognormal(2, 1.5, len(table))
    table.loc[100, "age"] *= factor
    results, _ = run(tmp_path, table, logistic("m", ["dose", "volume", "age"], "ridge = 1"))
    assert results["models"]["m"]["left_out"] == left_out


def test_the_command_says_that_a_term_was_left_out(tmp_path):
    sites = write_sites(tmp_path, with_total([100]))
    printed = command(
        "simulate", write_study(tmp_path, logistic("m", TERMS)), *sites.values(), "--out", tmp_path / "out"
    )
    assert "m: The final model leaves out total." in printed.stdout + printed.stderr


def test_each_fit_is_judged_by_its_own_patients(tmp_path):
    """Six patients break the relation at site a, and one at site b."""
    table = with_total([*range(6), 100])
    body = "leave_one_site_out = true\n[cross_validation]\nfolds = 2\nrepeats = 3\n" + logistic("m", TERMS, "ridge = 1")
    results, link = run(tmp_path, table, body)
    rows = patients_in(tmp_path, table, link)
    fits = [own for request, _ in link.answers() if request.kind in SUMS for own in one_by_one(request)]
    breaking = {True: set(), False: set()}
    for part, has_total in {(fit.part, "total" in terms_of(fit)) for fit in fits}:
        breaking[has_total].add(int((rows(part).eval("total - dose - boost").abs() > 1).sum()))
    assert {6, 7} <= breaking[True] <= {0, 5, 6, 7}
    assert {1} < breaking[False] <= {1, 2, 3, 4}
    assert not results["models"]["m"]["left_out"]


def test_levels_that_add_up_to_another_term_are_found_although_one_is_rare_at_every_site(tmp_path):
    table = made_up_cohort(SIZES)
    table["drug"] = np.tile(["cetuximab"] * 3 + ["cisplatin"] * 40 + ["none"] * 47, 3)
    table["chemo"] = ((table.drug != "none") | (table.index == 80)).astype(int)
    levels = '[variables.drug]\nlevels = ["none", "cisplatin", "cetuximab"]\n'
    results, _ = run(tmp_path, table, levels + logistic("m", ["dose", "drug", "chemo"], "ridge = 1"))
    assert results["models"]["m"]["left_out"] == ["chemo"]


def test_a_patient_counts_once_although_both_glands_break_the_relation(tmp_path):
    table = with_total([3, 4, 5])
    table["Parotid_L.Dmean"], table["Parotid_R.Dmean"] = table.age / 2, table.age[::-1].to_numpy() / 2
    columns = "".join(f'columns."Parotid_{side}.Dmean" = {{ dose = "eqd2", alpha_beta_gy = 3 }}\n' for side in "LR")
    results, _ = run(tmp_path, table, logistic("m", ["Parotid_Each.Dmean", *TERMS[:3]], "ridge = 1"), columns)
    assert results["models"]["m"]["left_out"] == ["total"]


def test_no_sketch_is_sent_where_nobody_stands_apart(tmp_path):
    _, link = run(tmp_path, made_up_cohort(SIZES), logistic("m", ["dose", "age", "smoker"]))
    kinds = {request.kind for request, _ in link.answers()}
    assert "cores_are_idle" in kinds and "core_sketches" not in kinds


def test_many_core_sketches_do_not_average_to_second_moments_that_could_be_subtracted(tmp_path):
    """Site a has one smoker, whom its core lacks. Repeated folds ask for as many sketches."""
    table, terms = made_up_cohort({"a": 30, "b": 30}), ["dose", "age", "smoker"]
    table.loc[:29, "smoker"] = (table.index[:30] == 0).astype(int)
    _, link = run(tmp_path, table, logistic("m", terms))
    site = participations(tmp_path, link)["a"]
    request = next(request for request, _ in link.answers() if request.kind == "core_sketches")
    sketches = [answer(request.model_copy(update={"patients": 60 + n}), site).mixtures for n in range(3000)]
    core = np.column_stack([np.ones(29), (table.loc[1:29, terms] - request.centres) / request.scales])
    exact = (core.T @ core)[np.triu_indices(3)]
    moments = np.einsum("ncij,ncik->cjk", sketches, sketches)[:, *np.triu_indices(3)]
    first, second = (own * (exact @ own) / (own @ own) for own in moments)
    # One patient adds about 1 to each moment.
    assert min(np.linalg.norm(a - b) for a, b in combinations((exact, first, second), 2)) > 2


def planted(seed, rows, terms, few):
    """The last column follows from the others in all rows but the first few."""
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, terms)), rng.random(rows) < 0.5])
    errors = np.r_[rng.choice([-1, 1], few) * 10 ** rng.uniform(-2, 1, few), np.zeros(rows - few)]
    return np.column_stack([design, design @ rng.normal(size=terms + 2) + errors])


@given(st.integers(0, 10**6), st.integers(60, 300), st.integers(1, 15), st.integers(1, 4))
def test_the_core_lacks_every_planted_patient_and_keeps_nearly_all_others(seed, rows, terms, few):
    core = cores(planted(seed, rows, terms, few), glands=1, least_rows=terms + 8)[-1]
    assert core.min() >= few
    assert len(core) >= rows - few - 2


@given(st.integers(0, 10**6), st.integers(0, 2))
def test_pairs_that_stand_apart_are_those_of_an_exhaustive_search(seed, few):
    design = planted(seed, 12, 2, few)
    expected = {
        row
        for pair in combinations(range(len(design)), 2)
        for row, other in (pair, pair[::-1])
        if np.square(orth(np.delete(design, other, axis=0), rcond=1e-9)[row - (other < row)]).sum() >= 25 / 26
    }
    basis = orth(design, rcond=1e-9)
    leverages = np.square(basis).sum(axis=1)
    assert set(standing_apart(basis, 2)) == {row for row in expected if leverages[row] >= 25 / 52}


def test_a_site_with_hardly_more_patients_than_columns_adds_nothing_to_a_core():
    design = np.tile(planted(0, 2, 8, 0), (7, 1))
    assert [len(core) for core in cores(design, glands=1, least_rows=14)] == [14, 14]
    assert [len(core) for core in cores(design, glands=1, least_rows=15)] == [0, 0]
