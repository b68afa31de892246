"""A study without models: what each site has, and what the patients would support."""

import json
import math

import numpy as np
import pytest

from federations import logistic, made_up_cohort, recording_link, run, write_sites, write_study
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study
from fedntcp_server.run import run_study

SURVEY = 'describe = ["dose", "age", "smoker", "Parotid_L.Dmean"]\n'


def surveyed(folder, table, body, without=None):
    """`without` gives the columns that a site's table does not have."""
    sites = write_sites(folder, table, '[table]\ndose = "eqd2"\nalpha_beta_gy = 3\n')
    for site, columns in (without or {}).items():
        table[table.site == site].drop(columns=["site", *columns]).to_csv(folder / site / "clinical.csv", index=False)
    study = read_study(write_study(folder, body))
    run_study(study, link := recording_link(study, sites, folder / "out"), list(sites), folder / "out", simulated=True)
    return json.loads((folder / "out/results.json").read_text()), link


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    table = made_up_cohort({"a": 300, "b": 200, "c": 150, "few": 40, "tiny": 3, "blind": 50})
    table["Parotid_L.Dmean"] = table.dose.abs()
    table.loc[[*range(25), 300, *range(650, 660)], "age"] = np.nan
    table.loc[table.site == "few", "outcome"] = [1, 1] + [0] * 38
    table.loc[690, "dose"] = np.nan
    without = {"b": ["smoker"], "c": ["Parotid_L.Dmean"], "tiny": ["smoker"], "blind": ["outcome", "age"]}
    return table, *surveyed(tmp_path_factory.mktemp("survey"), table, SURVEY, without)


def test_it_says_which_site_has_which_variable_and_how_much_is_missing(consortium):
    table, results, _ = consortium
    survey, sites = results["survey"], results["sites"]
    assert survey["variables"]["age"] == {
        **dict.fromkeys(("a", "b", "few"), "partial"),
        "blind": "absent",
        "c": "complete",
        "tiny": "not counted",
    }
    assert [site for site, own in survey["variables"]["smoker"].items() if own == "absent"] == ["b", "tiny"]
    assert [site for site, own in survey["organs"]["Parotid_L"].items() if own == "absent"] == ["c"]
    assert survey["variables"]["outcome"]["blind"] == "absent"
    assert [sites[site]["missing"]["age"] for site in ("a", "b", "c", "few")] == [25, None, 0, 10]
    assert sites["b"]["missing"]["smoker"] == sites["b"]["n"] == 200
    assert [sites[site]["events"] for site in "abc"] == table.groupby("site").outcome.sum()[list("abc")].tolist()
    smokers = next(row for row in results["cohort"]["rows"] if row["variable"] == "smoker")
    assert smokers["overall"]["counts"] == table[table.site.isin(["a", "c"])].groupby("smoker").size().tolist()


def test_a_site_that_is_too_small_answers_without_its_events_and_adds_to_no_sum(consortium):
    _, results, link = consortium
    assert (results["survey"]["sites_to_group"], results["survey"]["sites_without_patients"]) == (
        ["few", "tiny"],
        ["blind"],
    )
    (_, joined), *later = link.answers()
    assert (joined["few"].patients, joined["few"].events) == (40, None)
    assert (joined["tiny"].patients, joined["tiny"].missing, joined["tiny"].lacking) == (None, {}, {"smoker": "all"})
    assert {site for request, _ in later for site in request.part.sites} == set("abc")


def test_it_says_what_the_patients_would_support(consortium):
    table, results, _ = consortium
    risk = table.outcome[:650].mean()
    r2 = 0.15 * (1 - (risk**risk * (1 - risk) ** (1 - risk)) ** 2)
    development, validation = results["survey"]["development"], results["survey"]["validation"]
    assert development["models"][0]["parameters"] == int(650 * -0.1 * math.log(1 - r2 / 0.9))
    oe_width = 3.92 * math.sqrt((1 - risk) / (650 * risk))
    assert validation["precision"][0]["widths"]["oe_ratio"] == pytest.approx(oe_width, abs=0.002)


def test_external_sites_count_for_the_validation_alone(tmp_path):
    survey = run(tmp_path, made_up_cohort({"a": 90, "b": 70, "c": 50}), 'external_sites = ["c"]\n')[0]["survey"]
    assert (survey["development"]["n"], survey["validation"]["n"]) == (160, 50)


def test_it_ends_with_results_where_every_site_is_too_small_or_has_no_eligible_patient(tmp_path):
    table = made_up_cohort({"a": 8, "b": 7, "c": 30})
    table.loc[table.site == "c", "age"] = 12
    results, _ = run(tmp_path, table, 'include = ["age>=18"]\ndescribe = ["dose"]\n')
    survey = results["survey"]
    assert (survey["sites_to_group"], survey["sites_without_patients"]) == (["a", "b"], ["c"])
    assert survey["development"] is survey["validation"] is None
    assert [(own["n"], own["ineligible"]) for own in results["sites"].values()] == [(8, 0), (7, 0), (0, 30)]


def test_a_site_that_lacks_a_models_column_is_told_the_ways_in(tmp_path):
    with pytest.raises(InputError, match=r"no column 'smoker'.*\[columns\].*missing = \"impute\""):
        surveyed(tmp_path, made_up_cohort({"a": 60, "b": 60}), logistic("m", ["dose", "smoker"]), {"b": ["smoker"]})


def test_the_coordinator_sees_which_predictor_cost_the_patients(tmp_path):
    table = made_up_cohort({"a": 150, "b": 150, "c": 150, "d": 150})
    table.loc[[*range(30), *range(150, 170), *range(300, 312)], "age"] = np.nan
    table.loc[[*range(20, 45), 150, 312, 313], "dose"] = np.nan
    results, _ = run(tmp_path, table, logistic("m", ["dose", "age"]))
    assert [(own["excluded"], own["missing"]) for own in results["sites"].values()] == [
        (45, {"dose": 25, "age": 30}),
        (20, {"dose": None, "age": 20}),
        (14, {"dose": None, "age": None}),  # 12 would give the other 2
        (0, {"dose": 0, "age": 0}),
    ]


@pytest.mark.parametrize(
    "outcome",
    ['{ time = "years", event = "outcome", horizon = 3 }', '{ column = "grade", ordinal = true, min_grade = 2 }'],
)
def test_it_counts_the_events_of_a_time_or_a_grade(tmp_path, outcome):
    table, rng = made_up_cohort({"a": 150, "b": 150, "c": 30}), np.random.default_rng(0)
    table["years"], table["grade"] = rng.uniform(0.1, 6, len(table)), rng.integers(0, 4, len(table))
    sites, path = write_sites(tmp_path, table), write_study(tmp_path, 'describe = ["dose"]\n')
    table[300:][["patient_id", "dose"]].to_csv(tmp_path / "c/clinical.csv", index=False)
    path.write_text(path.read_text().replace('outcome = "outcome"', f"outcome = {outcome}"))
    study = read_study(path)
    results = run_study(study, recording_link(study, sites, tmp_path / "out"), list(sites), tmp_path / "out")
    events = table[:300].eval("outcome == 1 and years <= 3" if "time" in outcome else "grade >= 2").sum()
    assert (results.survey.development.events, results.survey.sites_without_patients) == (events, ["c"])
    assert bool(results.incidence) == ("time" in outcome)
