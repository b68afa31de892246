"""Eligibility, exclusions, and the report of a survey."""

import math

import numpy as np
import pytest

import fedntcp
from federations import command, logistic, made_up_cohort, write_sites, write_study
from report.reports import Report


def test_the_flow_counts_ineligible_patients_apart_from_exclusions_and_many_of_those_are_a_caution(tmp_path):
    table = made_up_cohort({"a": 300, "b": 300})
    table.loc[::6, "dose"] = np.nan
    report = Report.of_study(tmp_path, table, 'include = ["age>=55"]\n' + logistic("m", ["dose"]), figures="none")
    eligible = table[table.age >= 55]
    lost = eligible.dose.isna().sum()
    assert [(box[0], leaving and leaving[0]) for box, leaving in report.chart("flow").trunk] == [
        ("Patients assessed: 600", f"Not eligible: {600 - len(eligible)}"),
        (f"Patients remaining: {len(eligible)}", f"Patients excluded: {lost}"),
        (f"Patients analysed: {len(eligible) - lost}", None),
    ]
    assert "these criteria: age ≥ 55." in report.section("methods").text
    caution = f"Of {len(eligible)} patients, {lost} ({lost / len(eligible):.0%}) were excluded."
    assert caution in report.section("conclusion").text and 'missing = "impute"' in report.section("conclusion").text


def test_an_imputed_study_says_what_was_missing_and_how_it_was_handled(tmp_path):
    table = made_up_cohort({"a": 200, "b": 200, "c": 100})
    table.loc[::5, "age"] = np.nan
    table.loc[table.site == "c", "smoker"] = np.nan
    body = 'missing = "impute"\n' + logistic("m", ["dose", "age", "smoker"])
    report = Report.of_study(tmp_path, table, body, figures="none")
    rows = report.table("Table 1")[0]
    assert next(row for row in rows if row[0] == "Missing") == ["Missing", "100", "40", "40", "20"]
    rows, note = report.table("Patients without a value")
    assert rows[1:] == [["Age", "40", "40", "20"], ["Smoker", "0", "0", "100"]] and "c imputed smoker from" in note
    methods = report.section("methods").text
    assert "20 times, by chained equations" in methods and "complete cases" not in report.html
    assert "c: few or no patients have a value of smoker" in report.section("conclusion").text
    largest = max(report.results.models["m"].missing_information.values())
    assert f"up to {largest:.0%} of an effect's variance" in report.table("Effects of")[1]


def test_a_few_exclusions_are_no_caution(two_sites):
    assert "were excluded. If" not in two_sites.html


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("survey"), made_up_cohort({"a": 300, "b": 200, "few": 40, "tiny": 3})
    table.loc[[*range(25), 300], "age"] = np.nan
    table.loc[table.site == "few", "outcome"] = [1, 1] + [0] * 38
    sites = write_sites(folder, table)
    table[table.site == "b"].drop(columns=["site", "smoker"]).to_csv(folder / "b" / "clinical.csv", index=False)
    study = write_study(folder, 'describe = ["dose", "age", "smoker"]\n')
    done = command("simulate", study, *sites.values(), "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    return Report(folder / "out"), table, " ".join(done.stdout.split())


def test_a_survey_says_what_the_patients_support_and_who_must_be_grouped(survey):
    report, table, printed = survey
    risk = table.outcome[:500].mean()
    r2 = 0.15 * (1 - (risk**risk * (1 - risk) ** (1 - risk)) ** 2)
    assert f"up to {int(500 * -0.1 * math.log(1 - r2 / 0.9))} candidate parameters" in report.conclusion
    assert "few and tiny have too few events" in report.conclusion and "do not have: smoker." in report.conclusion
    assert report.conclusion in printed
    (_, row, *_), _ = report.table("How precise a validation on 500 patients")
    assert float(row[1].split()[0]) == pytest.approx(3.92 * math.sqrt((1 - risk) / (500 * risk)), abs=0.006)


def test_a_survey_says_who_has_what_and_speaks_of_no_models(survey):
    report, _, _ = survey
    rows = {row[0]: row[1:] for row in report.table("What each site has")[0]}
    assert rows[""] == ["a", "b", "few", "tiny"] and rows["Patients"] == ["300", "200", "40", "few"]
    assert rows["Age"] == ["25 missing", "some missing", "complete", "not counted"]
    assert rows["Smoker"][:2] == ["complete", "absent"]
    assert "xternal" not in next(report.page.all("main")).text and "TRIPOD" not in report.html


def test_a_survey_of_sites_that_are_all_too_small_has_a_report(tmp_path):
    report = Report.of_study(tmp_path, made_up_cohort({"a": 8, "b": 7}), 'describe = ["dose"]\n', figures="none")
    assert report.conclusion.startswith("No site that could train a model has enough patients")


def test_a_group_of_hospitals_is_named_with_its_members(tmp_path):
    sites = write_sites(tmp_path, made_up_cohort({"a": 150, "bay": 40, "cove": 40})).values()
    study = write_study(tmp_path, 'site_groups = { small = ["bay", "cove"] }\n' + logistic("m", ["dose"]))
    for _ in range(2):  # the second run must know the folder as its own
        fedntcp.simulate(study, sites, tmp_path / "out")
    report = Report(tmp_path / "out")
    assert "The hospitals bay and cove took part as one site, “small”." in report.section("methods").text
    assert "A group of bay and cove." in report.table("Patients at each site")[1]
