"""Two results of nearly the same patients, from sites that keep their state folders between the studies."""

import json
import shutil
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from federations import command, logistic, made_up_cohort, run, unrounded, write_sites, write_study
from fedntcp_client.cohort.shards import random_shards
from fedntcp_client.gate import approvals as approvals_module
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_client.records.array_store import ArrayStore
from fedntcp_client.records.released_sets import ReleasedSets
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.run import run_study

SIZES = {"a": 150, "b": 80}
MODEL = logistic("m", ["dose", "age", "smoker"])
QUICK = 'external_sites = ["b"]\n'


def approved(folder, table, body, name, outcome='"outcome"'):
    files, path = write_sites(folder, table), write_study(folder, body, name)
    path.write_text(path.read_text().replace('outcome = "outcome"', f"outcome = {outcome}"))
    study, sites = read_study(path), {name: Approvals(path) for name, path in files.items()}
    roster = {name: site.keys.mask.public_key().public_bytes_raw() for name, site in sites.items()}
    return study, {name: site.approve(study, cohort_for(site.site, study), roster) for name, site in sites.items()}


def answered(folder, table, body, name, **options):
    """The gates start afresh, so that they know only what is on disk."""
    study, sites = approved(folder, table, body, name, **options)
    gates = {site: Gate(Approvals(folder / site / "site.toml")).handle for site in sites}
    shutil.rmtree(folder / name, ignore_errors=True)
    run_study(study, in_process_link(gates), list(sites), folder / name, simulated=True)
    return json.loads((folder / name / "results.json").read_text())


def row(results, variable):
    return next(own for own in results["cohort"]["rows"] if own["variable"] == variable)


def mean_of_difference(first, second):
    return (first["n"] * first["mean"] - second["n"] * second["mean"]) / ((first["n"] - second["n"]) or 1)


def doses(first, second):
    """Every dose that two cohort tables suggest: that of those who differ, in all and in each outcome."""
    before, after = row(first, "dose"), row(second, "dose")
    return [mean_of_difference(before[own], after[own]) for own in ("overall", "events", "non_events")]


def lacks_a_covariate(folder, table, target):
    table["weight"] = np.random.default_rng(0).normal(75, 9, len(table))
    table.loc[target, "weight"] = None
    first = answered(folder, table, QUICK + MODEL, "first")
    second = answered(folder, table, QUICK + logistic("m", ["dose", "age", "smoker", "weight"]), "second")
    return first, doses(first, second)


def is_new(folder, table, target):
    first = answered(folder, table.drop(target), QUICK + MODEL, "first")
    return first, doses(first, answered(folder, table, QUICK + MODEL, "second"))


def has_grade_2(folder, table, target):
    table["grade"] = 3 * table.outcome
    table.loc[target, "grade"] = 2
    first, second = (
        answered(folder, table, QUICK + MODEL, f"g{grade}", outcome=f'{{ column = "grade", min_grade = {grade} }}')
        for grade in (2, 3)
    )
    return first, doses(first, second)


def has_a_corrected_outcome(folder, table, target):
    first = answered(folder, table, QUICK + MODEL, "first")
    table.loc[target, "outcome"] ^= 1
    return first, doses(first, answered(folder, table, QUICK + MODEL, "first"))


def has_a_corrected_dose(folder, table, target):
    """The reader knows that a dose of 20 was wrong."""
    first = answered(folder, table.assign(dose=table.dose.mask(table.index == target, 20)), QUICK + MODEL, "first")
    before, after = row(first, "dose"), row(answered(folder, table, QUICK + MODEL, "first"), "dose")
    groups = ("overall", "events", "non_events")
    return first, [20 + after[own]["n"] * after[own]["mean"] - before[own]["n"] * before[own]["mean"] for own in groups]


def with_one_aged_75(table, target):
    table["age"] = np.where(table.index % 3 == 0, 76 + table.index % 11, 50 + table.index % 23)
    table.loc[target, "age"] = 75
    table["elderly"] = (table.age >= 76).astype(int)


def is_in_one_subgroup(folder, table, target):
    """The second study has a column of another name. With a fixed model, a subgroup's risk gives the dose."""
    with_one_aged_75(table, target)
    (folder / "own.model").write_text(
        'title = "Made up"\nendpoint = "outcome"\nsource = "a test"\ndose = "eqd2"\n[equation]\nkind = "logistic"\n'
        "intercept = -3\ncoefficients = { dose = 0.1 }\n"
    )
    sums = []
    for name, term in (("first", "age>=75"), ("second", "elderly")):
        body = f'subgroups = ["{term}"]\n[models.m]\nkind = "published"\nmodel = "own.model"\n'
        results = answered(folder, table, body, name)
        sums.append(list(results["models"]["m"]["external"]["subgroups"][term].values()))
    risks = [
        mean_of_difference(*({"n": own["n"], "mean": own["expected_events"] / own["n"]} for own in pair))
        for pair in zip(*sums, strict=True)
    ]
    return results, [(np.log(risk / (1 - risk)) + 3) / 0.1 for risk in risks if 0 < risk < 1]


DOSE_CASES = [lacks_a_covariate, is_new, has_grade_2, has_a_corrected_outcome, has_a_corrected_dose, is_in_one_subgroup]


def without_the_rule():
    return patch.object(approvals_module, "to_set_aside", lambda today, *_: np.zeros(len(today.outcome), bool))


def finds_the_dose(case, folder, seed):
    """Whether the decoder does, and whether a guess from one cohort table does."""
    folder.mkdir(exist_ok=True)
    table, target = made_up_cohort(SIZES, seed), 10 + seed
    with unrounded():
        results, guesses = case(folder, table, target)
    plain = [row(results, "dose")[own]["mean"] for own in ("overall", "events", "non_events")]
    return [np.isclose(own, table.dose[target], rtol=0, atol=0.01).any() for own in (guesses, plain)]


@pytest.mark.parametrize("case", DOSE_CASES)
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 4), marks=pytest.mark.slow)])
def test_two_results_do_not_give_the_dose_of_the_one_patient_who_differs(tmp_path, case, seeds):
    with without_the_rule():
        assert finds_the_dose(case, tmp_path / "without", seeds[0])[0]
    decoded, guessed = np.sum([finds_the_dose(case, tmp_path / str(seed), seed) for seed in seeds], axis=0)
    assert decoded <= guessed


def test_the_counts_fall_by_the_same_whatever_the_outcome_of_the_one_patient_who_is_lost(tmp_path):
    def difference(folder, outcome):
        table = made_up_cohort(SIZES)
        table.loc[10, "outcome"] = outcome
        body = QUICK + logistic("m", ["dose"])
        sites = [answered(folder, own, body, "first")["sites"]["a"] for own in (table, table.drop(10))]
        return [sites[0][count] - sites[1][count] for count in ("n", "events")]

    with without_the_rule():
        assert [difference(tmp_path / f"without{own}", own) for own in (0, 1)] == [[1, 0], [1, 1]]
    assert difference(tmp_path / "with0", 0) == difference(tmp_path / "with1", 1)


def test_two_cuts_of_a_predictor_do_not_give_the_outcome_of_the_one_patient_between_them(tmp_path):
    def difference(folder, outcome):
        """A model of one 0/1 term fits the event rate of each level, and so gives its patients and events."""
        table, counts = made_up_cohort(SIZES), []
        with_one_aged_75(table, 10)
        table.loc[10, "outcome"] = outcome
        for cut in (75, 76):
            with unrounded():
                results = answered(folder, table, QUICK + logistic("m", [f"age>={cut}"]), f"cut{cut}")
            young, old = expit(np.cumsum(list(results["models"]["m"]["coefficients"].values())))
            site = results["sites"]["a"]
            patients = (site["events"] - young * site["n"]) / (old - young)
            counts.append([patients, patients * old, site["n"], site["events"]])
        return np.subtract(*counts).round(3).tolist()

    with without_the_rule():
        assert [difference(tmp_path / f"without{own}", own) for own in (0, 1)] == [[1, 0, 0, 0], [1, 1, 0, 0]]
    first, second = (difference(tmp_path / f"with{own}", own) for own in (0, 1))
    assert first == second and first[0] >= 5


def test_the_flow_counts_them_the_site_is_told_and_a_rerun_or_another_study_uses_the_same_patients(tmp_path):
    table = made_up_cohort(SIZES)
    answered(tmp_path, table.drop([3, 4]), QUICK + MODEL, "first")
    results = answered(tmp_path, table, QUICK + MODEL, "second")
    assert results["sites"]["a"]["exclusions"] == {"set aside because of an earlier study": 2}
    assert "set aside because of an earlier study" in (tmp_path / "second" / "report.html").read_text()
    printed = command("site", "check", tmp_path / "a" / "site.toml", tmp_path / "second.toml").stdout
    assert "148 patients" in printed and "P000003, P000004. This cohort differs from that of an earlier" in printed

    answered(tmp_path, table.drop(9), QUICK + MODEL, "third")
    third, again, fourth = (
        approved(tmp_path, table.drop(9), QUICK + extra + MODEL, name)[1]["a"]
        for name, extra in (("third", ""), ("third", ""), ("fourth", "seed = 4\n"))
    )
    assert third == again and len(third.set_aside) >= 4
    assert (fourth.set_aside, fourth.shards) == (third.set_aside, third.shards)


def test_nobody_is_set_aside_for_a_simulation_or_an_approval_that_was_never_used(tmp_path):
    table = made_up_cohort(SIZES)
    run(tmp_path, table.drop(1), QUICK + MODEL)
    approved(tmp_path, table.drop(2), QUICK + MODEL, "first")
    assert answered(tmp_path, table.drop(3), QUICK + MODEL, "first")["sites"]["a"]["n"] == 149
    assert run(tmp_path, table, QUICK + MODEL, out="again")[0]["sites"]["a"]["n"] == 150


def test_an_approval_counts_while_it_may_be_used_and_a_withdrawn_one_if_it_was(tmp_path):
    table = made_up_cohort(SIZES)
    answered(tmp_path, table.drop(1), QUICK + MODEL, "first")
    site = Approvals(tmp_path / "a" / "site.toml")
    site.withdraw(*site.all())
    assert approved(tmp_path, table, QUICK + MODEL, "second")[1]["a"].set_aside == ("P000001",)
    approved(tmp_path / "other", table.drop(1), QUICK + MODEL, "first")
    assert approved(tmp_path / "other", table, QUICK + MODEL, "second")[1]["a"].set_aside == ("P000001",)


def test_a_cohort_that_was_not_stored_is_recalled_while_its_data_are_unchanged(tmp_path):
    table = made_up_cohort(SIZES).assign(weight=lambda own: (own.age + own.index % 17).mask(own.index == 5))
    answered(tmp_path, table, QUICK + MODEL, "first")
    shutil.rmtree(tmp_path / "a" / "site.state" / "cohorts")
    assert len(approved(tmp_path, table, QUICK + logistic("m", ["dose", "weight"]), "second")[1]["a"].set_aside) >= 4


def test_two_rare_conditions_are_not_taken_for_one_that_changed(tmp_path):
    table = made_up_cohort(SIZES).assign(diabetes=lambda own: own.index < 2, hpv=lambda own: own.index == 7)
    table = table.astype({"diabetes": int, "hpv": int})
    approved(tmp_path, table, QUICK + logistic("m", ["dose", "diabetes"]), "first")
    assert not approved(tmp_path, table, QUICK + logistic("m", ["dose", "hpv"]), "second")[1]["a"].set_aside


def amended(folder, seed, intercept=-0.5):
    """The patients of a study and of ten amendments, each a loss, a new patient or a corrected value."""
    rng, table = np.random.default_rng(seed), made_up_cohort({"a": 160}, seed, intercept)
    table, later, cohorts = table[:150].copy(), table[150:], []
    for number in range(11):
        aside = approved(folder, table, MODEL, f"s{number}")[1]["a"].set_aside
        cohorts.append((table[~table.patient_id.isin(aside)].copy(), len(aside)))
        patient, change = rng.choice(table.index), rng.integers(3)
        if change == 0:
            table = table.drop(patient)
        elif change == 1:
            table.loc[later.index[number % 10]] = later.iloc[number % 10]
        else:
            table.loc[patient, "dose"] += 1
    return cohorts


@pytest.mark.parametrize("seed", range(3))
def test_after_ten_amendments_any_two_cohorts_are_equal_or_far_apart_and_few_are_set_aside(tmp_path, seed):
    cohorts = amended(tmp_path, seed)
    for (first, _), (second, _) in combinations(cohorts, 2):
        differing = set(first.patient_id) ^ set(second.patient_id)
        assert len(differing) >= 5 or (not differing and (first.dose == second.dose).all())
        for outcome in (0, 1):
            assert len(set(first.index[first.outcome == outcome]) ^ set(second.index[second.outcome == outcome])) != 1
    assert np.mean([aside for _, aside in cohorts]) < 10


@given(st.integers(0, 10**6), st.integers(0, 30), st.integers(0, 3))
def test_new_patients_form_new_shards_and_most_earlier_ones_stay(seed, new, lost):
    outcome = np.random.default_rng(seed).permutation(130) < 55
    ids = [f"p{number}" for number in range(130)]
    before = random_shards(ids[:100], outcome[:100], 5, None, b"secret")
    now = slice(lost, 100 + new)
    after = random_shards(ids[now], outcome[now], 5, None, b"secret", np.r_[before, [-1] * 30][now])
    old = {frozenset(np.flatnonzero(before == shard)) for shard in before}
    shards = {frozenset(lost + np.flatnonzero(after == shard)) for shard in after}
    assert all(len(own) >= 5 and len(set(outcome[list(own)])) == 1 for own in shards)
    assert len(old - shards) <= (lost + 2 if new or lost else 0)
    assert (random_shards(ids[now], outcome[now], 5, None, b"secret", after) == after).all()


def test_a_set_that_an_earlier_study_only_pooled_is_not_counted_alone_beside_a_near_one(tmp_path):
    ids, rank = [f"p{number}" for number in range(60)], np.arange(60)
    store = ArrayStore(tmp_path / "first")
    first = ReleasedSets(ids, store, tmp_path / "first")
    first.add(rank < 30, pooled=False)
    first.add(rank < 31, pooled=True)
    first.add(rank < 45, pooled=True)
    store.save()
    second = ReleasedSets(ids, ArrayStore(tmp_path / "second"), tmp_path / "second")
    assert [second.distance(rank < size, pooled=False) for size in (30, 31, 45)] == [0, 1, 14]
    assert [second.distance(rank < size, pooled=True) for size in (30, 31, 45)] == [0, 0, 0]
