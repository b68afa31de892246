"""Variables that no model uses: they exclude nobody, and the patients who lack them cannot be picked out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from federations import logistic, made_up_cohort, participations, run
from fedntcp_client.answers import answer
from fedntcp_client.cohort.coverage import covered
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import Category, CountLevelsAtSite, DescribeAtSite
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.training import Moments
from fedntcp_common.protocol.rounds import RefusalError
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.inputs import Inputs

SIZES = {"a": 160, "b": 140, "c": 120}
MIN_COUNT = 5
BODY = 'describe = ["age", "weight", "stage"]\nsubgroups = ["smoker"]\n[variables.stage]\nlevels = ["I", "II"]\n'


def cohort():
    table, rng = made_up_cohort(SIZES), np.random.default_rng(1)
    table["weight"] = table.dose + rng.normal(45, 8, len(table))
    table["stage"] = rng.choice(["I", "II"], len(table))
    return table.astype({"smoker": float})


def rows_of(results):
    return {row["variable"]: row for row in results["cohort"]["rows"]}


def test_missing_and_invalid_values_exclude_nobody_and_each_row_covers_those_with_a_value(tmp_path, exact):
    table, rng = cohort(), np.random.default_rng(2)
    whole, _ = run(tmp_path, table, logistic("m", ["dose"]), out="whole")
    for name in ("age", "weight", "stage", "smoker"):
        table.loc[rng.random(len(table)) < 0.2, name] = np.nan
    table.loc[0, "age"] = np.nan
    written = table.astype({"age": object})
    written.loc[0, "age"] = "old"
    results, _ = run(tmp_path, written, BODY + logistic("m", ["dose"]))
    model, rows = results["models"]["m"], rows_of(results)
    assert results["pools"]["training"]["n"] == len(table)
    assert model["coefficients"] == pytest.approx(whole["models"]["m"]["coefficients"])

    by_outcome = [own.age.dropna() for _, own in table.groupby("outcome")]
    for summary, ages in zip(("overall", "non_events", "events"), (table.age.dropna(), *by_outcome), strict=True):
        found = rows["age"][summary]
        assert (found["n"], found["mean"], found["sd"]) == pytest.approx((len(ages), ages.mean(), ages.std()))
    assert {site: own["n"] for site, own in rows["age"]["sites"].items()} == table.groupby("site").age.count().to_dict()
    assert np.log(rows["age"]["p_value"]) == pytest.approx(np.log(mannwhitneyu(*by_outcome).pvalue), rel=0.03)
    assert rows["stage"]["overall"]["counts"] == [(table.stage == level).sum() for level in ("I", "II")]
    correlations = results["cohort"]["correlations"]
    assert np.allclose(correlations["spearman"], table[correlations["variables"]].corr("spearman"), atol=0.01)
    for level, own in table.groupby("smoker"):
        found = model["cross_validated"]["subgroups"]["smoker"][f"{level:.0f}"]
        assert (found["n"], found["events"]) == (len(own), own.outcome.sum())
    assert "Patients with a value" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("absent_at_c", [False, True])
@pytest.mark.parametrize("lacking", [1, 4, 7])
def test_nothing_about_a_few_patients_without_a_value_follows_by_subtraction(tmp_path, lacking, absent_at_c):
    table, names = cohort(), ["age", "stage", "smoker"]
    table.loc[table.index[table.site == "b"][:lacking], names] = np.nan
    if absent_at_c:
        table.loc[table.site == "c", names] = np.nan
    results, _ = run(tmp_path, table, BODY + logistic("m", ["dose"]))
    assert results["pools"]["training"]["n"] == len(table)
    known = table[table.site != "c"] if absent_at_c else table
    for row in map(rows_of(results).get, names):
        assert MIN_COUNT <= len(known) - row["overall"]["n"] <= 30
        for site, own in row["sites"].items():
            assert own["n"] in (None, SIZES[site]) or SIZES[site] - own["n"] >= MIN_COUNT
        if row["events"]["n"] is not None:
            assert known.outcome.sum() - row["events"]["n"] >= MIN_COUNT
            assert (1 - known.outcome).sum() - row["non_events"]["n"] >= MIN_COUNT
    assert rows_of(results)["age"]["set_aside"] == ("by_outcome" if lacking < MIN_COUNT else "nobody")
    levels = results["models"]["m"]["cross_validated"]["subgroups"]["smoker"].values()
    events, patients = (sum(level[key] for level in levels) for key in ("events", "n"))
    assert known.outcome.sum() - events >= MIN_COUNT
    assert (1 - known.outcome).sum() - (patients - events) >= MIN_COUNT
    assert "chosen at random" in (tmp_path / "out" / "report.html").read_text()


def test_where_events_are_scarce_a_single_missing_value_costs_only_a_few_more_patients(tmp_path):
    table = cohort()
    table.loc[table.site == "b", "outcome"] = [1] * 6 + [0] * 134
    table.loc[200, "age"] = np.nan
    row = rows_of(run(tmp_path, table, BODY + logistic("m", ["dose"]))[0])["age"]
    assert (row["set_aside"], row["overall"]["n"], row["events"]["n"]) == ("by_count", len(table) - MIN_COUNT, None)
    assert [own["n"] for own in row["sites"].values()] == [160, 140 - MIN_COUNT, 120]


def test_one_sites_few_missing_values_do_not_follow_from_the_pool_less_the_others(tmp_path):
    table = cohort()
    table.loc[[*range(40), 200], ["age", "stage"]] = np.nan
    results, _ = run(tmp_path, table, BODY + logistic("m", ["dose"]))
    for name in ("age", "stage"):
        row = rows_of(results)[name]
        assert row["overall"]["n"] == len(table) - 40 - MIN_COUNT
        assert [own["n"] for own in row["sites"].values()] == [SIZES["a"] - 40, SIZES["b"] - MIN_COUNT, SIZES["c"]]
        assert [own["missing"][name] for own in results["sites"].values()] == [40, None, 0]


def test_of_two_variables_whose_patients_differ_by_one_the_later_shows_nothing_of_that_patient(tmp_path):
    table = cohort()
    table.loc[:39, "age"] = table.loc[:40, "weight"] = np.nan
    results, link = run(tmp_path, table, BODY + logistic("m", ["dose"]))
    rows = rows_of(results)
    assert rows["age"]["events"]["n"] == table.outcome[40:].sum()
    assert (rows["weight"]["overall"]["n"], rows["weight"]["events"]["n"]) == (len(table) - 41, None)
    assert results["cohort"]["correlations"]["withheld"] == [[0, 2], [1, 2]]
    assert {sums.patients for request, sums in link.answers() if request.kind == "describe_ranks"} == {420, 380}


def test_a_lone_site_sets_aside_no_more_than_its_row_needs(tmp_path):
    table = cohort().query("site == 'a'").copy()
    table.loc[0, ["age", "smoker"]] = np.nan
    rows = rows_of(run(tmp_path, table, BODY + logistic("m", ["dose"]))[0])
    assert [rows[name]["overall"]["n"] for name in ("age", "smoker")] == [len(table) - MIN_COUNT] * 2


def test_a_site_itself_refuses_a_summary_that_leaves_out_one_patient(tmp_path):
    table = cohort()
    table.loc[0, ["age", "stage"]] = np.nan
    site, alone = (
        participations(tmp_path, run(tmp_path, table, BODY + logistic("m", ["dose"]))[1])["a"],
        Part(sites=("a",)),
    )
    for request in (
        DescribeAtSite(part=alone, column=Column(term="age", dose="eqd2")),
        CountLevelsAtSite(part=alone, category=Category(variable="stage", dose="eqd2", levels=2)),
        Moments(part=alone, inputs=Inputs(terms=("age",), dose="eqd2")),
    ):
        with pytest.raises(RefusalError):
            answer(request, site)


def test_a_variable_that_no_site_recorded_has_an_empty_row(tmp_path):
    table = cohort().assign(age=np.nan, smoker=np.nan)
    results, _ = run(tmp_path, table, BODY + logistic("m", ["dose"]))
    assert results["pools"]["training"]["n"] == len(table)
    assert rows_of(results)["age"]["overall"]["reason"] == "No patient has a value."


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=80), st.booleans())
def test_setting_aside_leaves_no_small_set_on_either_side(patients, by_outcome):
    draws, outcome = map(np.array, zip(*patients, strict=True))
    recorded = draws < 9
    inside = covered(recorded, outcome, "by_outcome" if by_outcome else "by_count", MIN_COUNT, b"secret")
    assert not (inside & ~recorded).any()
    if recorded.all():
        assert inside.all()
    elif inside.any():
        for group in (outcome, ~outcome) if by_outcome else (True,):
            assert min((inside & group).sum(), (~inside & group).sum()) >= MIN_COUNT


@pytest.mark.parametrize("levels", ['["I", "II", "IIIa", "IIIb"]', '["I", "II", "III"]'])
def test_a_study_merges_levels_so_that_no_site_recodes(tmp_path, levels):
    table = cohort()
    table["stage"] = np.random.default_rng(0).choice(["I", "II", "iiia", "IIIb", "III"], len(table))
    declared = f'[variables.stage]\nlevels = {levels}\nmerge = {{ III = ["IIIa", "IIIb"] }}\n'
    results, _ = run(tmp_path, table, declared + logistic("m", ["dose", "stage"]))
    table["stage"] = table.stage.replace(["iiia", "IIIb"], "III")
    declared = '[variables.stage]\nlevels = ["I", "II", "III"]\n'
    recoded, _ = run(tmp_path / "recoded", table, declared + logistic("m", ["dose", "stage"]))
    assert rows_of(results)["stage"] == rows_of(recoded)["stage"]
    assert rows_of(results)["stage"]["overall"]["counts"] == table.groupby("stage").size().tolist()
    assert results["models"]["m"]["coefficients"] == pytest.approx(recoded["models"]["m"]["coefficients"])
    assert "IIIb" in (tmp_path / "out/models/m/model.toml").read_text()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"merge": {"a": ["b"]}}, "list them"),
        ({"levels": ["a", "b"], "merge": {"c": ["d", "e"]}}, "neither 'c'"),
        (
            {"levels": ["a", "b", "c", "d"], "merge": {"ab": ["a", "b"], "bc": ["B", "c"]}},
            "'b' is empty or listed twice",
        ),
        ({"levels": ["a", "b"], "merge": {"ab": ["a", "b"]}}, "two or more"),
    ],
)
def test_a_merge_that_has_no_single_meaning_is_refused(declared, message):
    with pytest.raises(ValueError, match=message):
        Variable.model_validate(declared)
