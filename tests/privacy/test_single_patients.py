"""Decoders that find a simulated patient in unprotected results, and do no better than a guess in the released ones.

The guess has only the cohort table and the model: the commoner outcome, and that outcome's mean.
"""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from federations import fixed, made_up_cohort, model, run, unrounded
from fedntcp_client.answers import centroids
from fedntcp_client.answers.centroids import block_means
from fedntcp_common.models.model_file import read_model
from fedntcp_common.procedures import term_checks
from fedntcp_common.protocol.requests.cohort_table import SetsAreClose
from fedntcp_server import report

SEEDS = range(5)
SIZES = {"a": 70, "b": 60, "c": 50}
INTERCEPT, SLOPE = -3.0, 0.1
SAME_GY = 0.005


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda results, out: None)


def unprotected(*rules):
    stack = ExitStack()
    for rule in (unrounded(), *rules):
        stack.enter_context(rule)
    return stack


def row_of(results, variable):
    return next(row for row in results["cohort"]["rows"] if row["variable"] == variable)


def guess(results, outcome=None):
    row = row_of(results, "dose")
    outcome = row["events"]["n"] > row["non_events"]["n"] if outcome is None else outcome
    return outcome, row["events" if outcome else "non_events"]["mean"]


def is_right(found, patient):
    return found[0] == patient.outcome and abs(found[1] - patient.dose) < SAME_GY


def dose_of(risk):
    return (logit(np.clip(risk, 1e-9, 1 - 1e-9)) - INTERCEPT) / SLOPE


def subgroup_less_site(results):
    stage = results["models"]["m"]["external"]
    level, site = stage["subgroups"]["protons"]["1"], stage["sites"]["a"]
    if level["n"] is None:
        return guess(results)
    return level["events"] - site["events"], dose_of(level["expected_events"] - site["expected_events"])


def test_a_subgroup_that_is_a_site_and_one_patient_does_not_show_the_patient(tmp_path):
    hits = []
    for seed in SEEDS:
        folder, table = tmp_path / str(seed), made_up_cohort(SIZES, seed)
        folder.mkdir()
        patient = table.iloc[-1]
        table["protons"] = ((table.site == "a") | (table.index == patient.name)).astype(int)
        body = 'subgroups = ["protons"]\n' + fixed(folder, "m", INTERCEPT, SLOPE)
        with unprotected(patch.object(SetsAreClose, "any_close", staticmethod(lambda answers: False))):
            before, _ = run(folder, table, body, out="before")
        after, _ = run(folder, table, body)
        assert row_of(before, "protons")["events"]["counts"]
        assert row_of(after, "protons")["events"]["counts"] is None
        assert [level["n"] for level in after["models"]["m"]["external"]["subgroups"]["protons"].values()] == [None] * 2
        found = subgroup_less_site(before), subgroup_less_site(after), guess(after)
        hits.append([is_right(own, patient) for own in found])
    before, after, guessed = np.sum(hits, axis=0)
    assert before == len(SEEDS)
    assert after <= guessed


@pytest.mark.parametrize(
    ("sites", "events", "non_events", "released"),
    [
        ("a", 0, 0, True),
        ("ab", 0, 0, True),
        ("ab", 5, 5, True),
        ("ab", 2, 2, False),
        ("a", 1, 9, False),
        ("a", 0, 7, False),
    ],
)
@pytest.mark.parametrize("added", [True, False])
def test_a_level_is_some_sites_or_differs_from_them_by_enough(tmp_path, sites, events, non_events, released, added):
    table = made_up_cohort(SIZES)
    moved = table[table.site == ("c" if added else "a")]
    moved = [*moved.index[moved.outcome == 1][:events], *moved.index[moved.outcome == 0][:non_events]]
    table["protons"] = (table.site.isin(list(sites)) ^ table.index.isin(moved)).astype(int)
    results, _ = run(tmp_path, table, 'subgroups = ["protons"]\n' + fixed(tmp_path, "m", INTERCEPT, SLOPE))
    level = results["models"]["m"]["external"]["subgroups"]["protons"]["1"]
    assert level["n"] == (table.protons.sum() if released else None)
    assert (row_of(results, "protons")["events"]["counts"] is not None) == released


def events_total_risk(metrics):
    """The Brier score and the O:E interval are two equations in this and the sum of the squared risks."""
    n, events, ratio = (metrics[key] for key in ("n", "events", "oe_ratio"))
    low, high = metrics["oe_ratio_ci"]
    residual_squares = (np.log(high / low) / (2 * 1.959963984540054) * events) ** 2 * (n - 1) / n
    equations = [[-2, 1], [-2 * ratio, ratio**2]]
    return np.linalg.lstsq(equations, [n * metrics["brier"] - events, residual_squares - events])[0][0]


def lone_event_from_metrics(results, others):
    stage = results["models"]["m"]["held_out"]
    at_others = sum(events_total_risk(stage["sites"][site]) for site in set(others.site))
    return True, dose_of(events_total_risk(stage["pooled"]) - at_others)


def lone_event_from_cohort_table(results, others):
    """As the other sites can work it out, who know their own events exactly."""
    events = row_of(results, "dose")["events"]
    return True, events["n"] * events["mean"] - others.dose[others.outcome == 1].sum()


def test_the_pool_less_the_other_sites_does_not_show_a_lone_event(tmp_path):
    hits, decoders = [], (lone_event_from_metrics, lone_event_from_cohort_table)
    for seed in SEEDS:
        folder, table = tmp_path / str(seed), made_up_cohort(SIZES, seed)
        folder.mkdir()
        table.loc[table.site == "c", "outcome"] = [0] * 49 + [1]
        body = fixed(folder, "m", INTERCEPT, SLOPE) + model("new", "logistic", ["dose"])
        arguments = folder, table, body, "[privacy]\nallow_inferable_counts = true\n"
        with unprotected():
            before, _ = run(*arguments, out="before")
        after, _ = run(*arguments)
        found = [decode(results, table[table.site != "c"]) for results in (before, after) for decode in decoders]
        hits.append([is_right(own, table.iloc[-1]) for own in (*found, guess(after, True))])
    *decoded, guessed = np.sum(hits, axis=0)
    assert decoded[:2] == [len(SEEDS)] * 2
    assert max(decoded[2:]) <= guessed


def knn(folder, table, predictors, out):
    results, link = run(folder, table, "inner_folds = 2\n" + model("m", "knn", predictors, "neighbours = 3"), out=out)
    equation = read_model(folder / out / "models/m").equation
    means = equation.centroids * equation.scales + equation.centres
    return results, link, dict(zip(equation.predictors, means.T, strict=True)), equation.votes


def without_block_rule():
    return patch.object(centroids, "SOLVABLE_VALUES", 0)


def test_a_saved_knn_model_does_not_show_the_outcomes_of_a_predictors_two_carriers(tmp_path):
    async def nothing_is_rare(*arguments):
        return frozenset()

    def events_among_carriers(results, means, votes):
        if "rare" not in means:
            return 2 * guess(results)[0]
        return round(means["rare"][votes > 0] @ votes[votes > 0])

    hits = []
    for seed in SEEDS:
        folder, table = tmp_path / str(seed), made_up_cohort({"a": 60, "b": 60}, seed)
        table["rare"] = table.index.isin([3, 90]).astype(int)
        with unprotected(without_block_rule(), patch.object(term_checks, "rare_terms", nothing_is_rare)):
            before, _, *saved_before = knn(folder, table, ["dose", "rare"], "before")
        after, link, *saved = knn(folder, table, ["dose", "rare"], "after")
        [replies] = [reply for request, reply in link.answers() if request.kind == "centroids"]
        assert {reply.means.shape[1] for reply in replies.values()} == {1}
        assert (list(saved[0]), after["models"]["m"]["left_out"]) == (["dose"], ["rare"])
        found = events_among_carriers(before, *saved_before), events_among_carriers(after, *saved), 2 * guess(after)[0]
        hits.append(np.equal(found, table.outcome @ table.rare))
    before, after, guessed = np.sum(hits, axis=0)
    assert before == len(SEEDS) > guessed >= after


def test_a_saved_knn_model_holds_no_patients_own_v70(tmp_path):
    def own_values(totals, table):
        return sum(np.abs(table.v70[table.v70 > 0] - total).min() < SAME_GY / 5 for total in totals)

    hits = []
    for seed in SEEDS:
        folder, table = tmp_path / str(seed), made_up_cohort({"a": 80, "b": 80}, seed)
        rng = np.random.default_rng(seed)
        table["v70"] = np.where(rng.random(len(table)) < 0.2, rng.uniform(1, 30, len(table)), 0)
        with unprotected(without_block_rule()):
            _, _, means, votes = knn(folder, table, ["dose", "age", "v70"], "before")
        results, _, released, released_votes = knn(folder, table, ["dose", "age", "v70"], "after")
        assert released["v70"].max() > 1
        row = row_of(results, "v70")
        guessed = rng.normal(row["overall"]["mean"], row["overall"]["sd"], len(votes))
        totals = means["v70"] * abs(votes), released["v70"] * abs(released_votes), abs(guessed)
        hits.append([own_values(own, table) for own in totals])
    before, after, guessed = np.sum(hits, axis=0)
    assert before >= 3 * len(SEEDS)
    assert after <= guessed


@given(st.integers(0, 2**32 - 1), st.integers(3, 8), st.sampled_from([0, 100]))
def test_no_centroid_depends_on_one_or_two_uncommon_values_alone(seed, size, usual):
    """Even unrounded, a mean is the common value or changes with each of three or more patients' values."""
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((12 * size, 1)) < 0.25, rng.uniform(1, 30, (12 * size, 1)), usual)
    blocks, shards = list(np.arange(len(values)).reshape(12, size)), np.arange(12) // 3
    with unrounded():
        means = block_means(values, blocks, shards)
        nudged = (values + 0.01 * (np.arange(len(values)) == at)[:, None] for at in np.flatnonzero(values != usual))
        depends = np.array([np.abs(block_means(own, blocks, shards) - means)[:, 0] > 1e-9 for own in nudged])
    for block, shard in enumerate(shards):
        behind = np.flatnonzero(values != usual)[depends[:, block]]
        assert len(behind) >= 3 or (len(behind), means[block, 0]) == (0, pytest.approx(usual))
        assert set(shards[behind // size]) <= {shard}
