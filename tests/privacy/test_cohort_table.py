"""The cohort table shows all that it can, and a reader who solves it finds no small count and no patient's value."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from federations import fixed, logistic, made_up_cohort, run
from fedntcp_common.protocol.requests.cohort_table import CountLevels
from fedntcp_common.statistics.quartiles import smoothed_quartiles
from protocol.dishonest import Sites, changed, on_request

MIN_COUNT = 5
STAGES = ["N0", "N1", "N2", "N3", "NX"]
DECLARED = f"[variables.stage]\nlevels = {STAGES}\n"
SIZES = {"a": 300, "b": 250, "c": 200, "d": 150, "e": 100}


def staged(sizes=SIZES, seed=0):
    table = made_up_cohort(sizes, seed)
    table["stage"] = np.random.default_rng(seed).choice(STAGES[:4], len(table), p=[0.35, 0.25, 0.25, 0.15])
    table.loc[[3, 4, 310, 600], "stage"] = "NX"
    return table


def row_of(results, variable):
    return next(row for row in results["cohort"]["rows"] if row["variable"] == variable)


def described(folder, variables, head=""):
    return f"{head}describe = {variables}\n" + fixed(folder, "m", -3, 0.1)


def test_four_patients_with_stage_nx_cost_one_other_level(tmp_path):
    table = staged()
    row = row_of(run(tmp_path, table, described(tmp_path, ["stage"]) + DECLARED)[0], "stage")
    assert (row["levels"], row["merged_levels"]) == (["N0 or NX", "N1", "N2", "N3"], ["N0", "NX"])
    merged = table.assign(stage=table.stage.replace("NX", "N0"))
    by_outcome = merged.groupby(["outcome", "stage"]).size().unstack()
    assert row["overall"]["counts"] == by_outcome.sum().tolist()
    assert [row[side]["counts"] for side in ("non_events", "events")] == by_outcome.values.tolist()
    assert [own["counts"] for own in row["sites"].values()] == (
        merged.groupby(["site", "stage"]).size().unstack().values.tolist()
    )
    assert row["p_value"] == pytest.approx(stats.chi2_contingency(by_outcome).pvalue, rel=0.01)


def test_a_level_that_is_small_in_one_column_is_blank_only_there_and_where_it_would_follow(tmp_path):
    table = staged().replace({"stage": {"NX": "N0"}})
    at_e, events = table.index[table.site == "e"], table.index[(table.outcome == 1) & (table.stage == "N1")]
    table.loc[at_e, "stage"] = table.stage[at_e].replace("N3", "N2")
    table.loc[at_e[0], "stage"] = "N3"
    table.loc[events[2:], "outcome"] = 0
    body = described(tmp_path, ["stage"]) + DECLARED.replace(", 'NX'", "")
    row = row_of(run(tmp_path, table, body)[0], "stage")
    assert row["overall"]["counts"] == table.groupby("stage").size().tolist()
    assert [own["counts"].count(None) for own in row["sites"].values()] == [0, 0, 0, 2, 2]
    assert row["sites"]["e"]["counts"][3] is row["events"]["counts"][1] is None
    assert row["events"]["counts"][::2] == table[table.outcome == 1].groupby("stage").size()[["N0", "N2"]].tolist()
    pooled = table.groupby(["outcome", table.stage.replace("N3", "N1")]).size().unstack()
    assert row["p_value"] == pytest.approx(stats.chi2_contingency(pooled).pvalue, rel=0.01)
    assert None not in row["shift"].values()


def small_counts_that_follow(table, results, link):
    """Solves every count that the coordinator has, for any levels at any sites, or of one outcome in a pool."""
    cells = list(product(sorted(set(table.site)), (0, 1), STAGES))
    truth = table.groupby(["site", "outcome", "stage"]).size().reindex(cells, fill_value=0).to_numpy()
    sites = sorted(set(table.site))

    def chosen(at, outcomes, levels):
        return np.array(
            [site in at and outcome in outcomes and level in levels for site, outcome, level in cells], float
        )

    known = [chosen([site], [outcome], STAGES) for site in sites for outcome in (0, 1)]
    for request, reply in link.answers():
        if request.kind == "moments" and not request.part.folds:
            levels = (term.removeprefix("stage=") for term in request.inputs.terms if term.startswith("stage="))
            known += [chosen(request.part.sites, (0, 1), [level]) for level in levels]
        elif request.kind == "score_totals" and (subgroup := request.scores.subgroup):
            level = subgroup.variable.removeprefix("stage=")
            known += [chosen(request.part.sites, [outcome], [level]) for outcome in (0, 1)]
        elif request.kind in ("count_levels", "count_levels_at_site") and request.category.variable == "stage":
            merged = [STAGES[at] for at in request.category.merged]
            places = [[site] for site in reply] if isinstance(reply, dict) else [request.part.sites]
            outcomes = ([0], [1]) if getattr(request, "by_outcome", False) else [(0, 1)]
            known += [
                chosen(at, own, merged if level in merged else [level])
                for at, own, level in product(places, outcomes, STAGES)
            ]
    _, sizes, basis = np.linalg.svd(np.array(known), full_matrices=False)
    basis = basis[sizes > 1e-9]
    subsets = [[own for size in range(1, len(of) + 1) for own in combinations(of, size)] for of in (sites, STAGES)]
    questions = list(product(subsets[0], ([0], [1], (0, 1)), subsets[1]))
    asked = np.array([chosen(*question) for question in questions])
    follows = np.abs(asked - asked @ basis.T @ basis).max(axis=1) < 1e-9
    assert follows.sum() > 3 * len(subsets[0]) or row_of(results, "stage")["overall"]["n"] is None
    return [questions[at] for at in np.flatnonzero(follows & (asked @ truth < MIN_COUNT))]


@pytest.mark.parametrize("seed", range(12))
def test_no_small_count_follows_from_sites_pools_outcomes_subgroups_or_a_fit(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = made_up_cohort({"a": 200, "b": 110, "c": 60, "d": 120, "e": 50}, seed)
    usual = rng.permutation([8, 6, 3, 1, 0.15])
    for _, own in table.groupby("site"):
        table.loc[own.index, "stage"] = rng.choice(STAGES, len(own), p=rng.dirichlet(2 * usual))
    head = 'external_sites = ["d", "e"]\n' if seed % 2 else ""
    head += f'subgroups = ["stage={STAGES[usual.argmax()]}"]\n' if seed % 3 == 1 else ""
    body = f'{head}describe = ["stage"]\n' + logistic("m", ["dose", "stage"] if seed % 3 == 2 else ["dose"])
    results, link = run(tmp_path, table, body + "[cross_validation]\nfolds = 2\n" + DECLARED)
    assert small_counts_that_follow(table, results, link) == []
    row = row_of(results, "stage")
    assert row["overall"]["n"] == len(table)
    for site, own in table.groupby("site"):
        for level, count in zip(row["levels"], row["sites"][site]["counts"] or (), strict=False):
            assert count in (None, own.stage.isin(level.split(" or ")).sum())


@pytest.mark.parametrize("known", ['subgroups = ["stage=N0"]\n' + logistic("m", ["dose"]), logistic("m", ["stage"])])
def test_a_small_level_hides_behind_none_that_a_subgroup_or_a_fit_counts(tmp_path, known):
    table = staged()
    results, link = run(tmp_path, table, f'describe = ["stage"]\n{known}{DECLARED}')
    assert len(row_of(results, "stage")["overall"]["counts"]) == 4
    assert small_counts_that_follow(table, results, link) == []


def test_a_fitted_term_that_one_external_patient_has_is_shown_for_the_training_sites_alone(tmp_path):
    table = made_up_cohort({"a": 90, "b": 90, "c": 60})
    table.loc[table.site == "c", "smoker"] = [1] + [0] * 59
    row = row_of(run(tmp_path, table, 'external_sites = ["c"]\n' + logistic("m", ["dose", "smoker"]))[0], "smoker")
    assert row["pools"]["training"]["counts"] == table[:180].groupby("smoker").size().tolist()
    assert row["overall"]["n"] is row["events"]["n"] is row["pools"]["external"]["n"] is None


def test_a_site_refuses_a_second_table_that_merges_other_levels(tmp_path):
    def merging(request, *levels):
        return changed(request, category=changed(request.category, merged=levels))

    def by_outcome_after_its_checks(batch, earlier):
        asked = (own for own in batch.requests if own.kind == "count_levels" and own.by_outcome)
        return next((changed(batch, requests=(merging(own, 3, 4),)) for own in asked), None)

    def unmerged(own):
        return CountLevels(part=own.part, category=changed(own.category, merged=()), by_outcome=False)

    attempts = Sites(tmp_path, staged(), described(tmp_path, ["stage"]) + DECLARED).attacked(
        {
            "in two ways": on_request("count_levels_at_site", lambda own: merging(own, 3, 4)),
            "had skipped": by_outcome_after_its_checks,
            "had failed": on_request("count_levels", unmerged),
            "MALFORMED": on_request("count_levels", lambda own: merging(own, 0, 7)),
        }
    )
    for why, attempt in attempts.items():
        assert [why in reason for reason in attempt.reasons] == [True], attempt.reasons


def test_missing_counts_are_exact_unless_small_and_no_small_one_follows_from_the_table(tmp_path):
    table = made_up_cohort({"a": 100, "b": 100, "c": 100, "d": 100, "e": 100})
    table["weight"] = (table.age + 15).mask(table.index.isin([*range(40), 100, *range(300, 498)]))
    results, _ = run(tmp_path, table, described(tmp_path, ["weight"]))
    missing = {site: own["missing"]["weight"] for site, own in results["sites"].items()}
    assert missing == {"a": 40, "b": None, "c": 0, "d": 100, "e": None}
    assert all(own["missing"]["dose"] == 0 for own in results["sites"].values())
    # Any number from one to four at b, or of values at e, gives these same counts.
    assert row_of(results, "weight")["overall"]["n"] == 60 + (100 - MIN_COUNT) + 100


@pytest.mark.parametrize("external", [[], ["c"], ["c", "d"]])
def test_quartiles_are_near_the_exact_ones_and_no_patients_value(tmp_path, external):
    table, rng = made_up_cohort({"a": 200, "b": 120, "c": 80, "d": 29}), np.random.default_rng(1)
    table["volume"], table["years"] = rng.lognormal(0, 1.2, len(table)), table.age.round()
    body = f'external_sites = {external}\ndescribe = ["volume", "years"]\n' + logistic("m", ["dose"])
    body += "[variables.volume]\nrange = [0, 1000]\n"
    results, _ = run(tmp_path, table, body)
    for name in ("dose", "volume", "years"):
        row, outside = row_of(results, name), table.site.isin(external)
        shown = [(row["overall"], table), *((row["sites"][site], table[table.site == site]) for site in "abc")]
        shown += [(row["pools"]["external"], table[outside])] if external else []
        shown += [(row["pools"]["training"], table[~outside])] if len(external) != 1 else []
        for summary, own in shown:
            shares = np.array([0.25, 0.5, 0.75])
            low, high = (own[name].quantile(shares + side * 2.5 / len(own)).to_numpy() for side in (-1, 1))
            slack = own[name].sem() / 4
            assert (low - slack <= summary["quartiles"]).all() and (summary["quartiles"] <= high + slack).all()
            assert name == "years" or not np.isin(summary["quartiles"], own[name]).any()
        assert row["sites"]["d"]["quartiles"] is row["events"]["quartiles"] is None
    assert row["overall"]["quartiles"][1] == table.years.median()


@pytest.mark.parametrize("seed", range(30))
def test_quartiles_owe_nothing_to_the_extreme_patients_and_do_not_give_the_middle_one(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.lognormal(3, 0.5, 2 * int(rng.integers(15, 60)) + 1))
    found = smoothed_quartiles(values, np.ones(len(values)), MIN_COUNT)
    other, middle = values.copy(), len(values) // 2
    other[:4], other[-4:] = 0, 1e6
    other[middle] += (shift := (values[middle + 1] - values[middle]) / 3)
    other[middle + 1] -= shift
    assert smoothed_quartiles(other, np.ones(len(values)), MIN_COUNT) == found
