"""Real tables, against the published values as the csv module reads them."""

import csv
import subprocess
import sys

import numpy as np
import pytest

from tables.cohorts import reasons, records

QUEBEC_CODES = """
[columns.t3_t4]
header = "{t}"
codes = {{ T1 = 0, T2 = 0, T3 = 1, T4 = 1, T4a = 1, T4b = 1 }}
missing = ["Tx"]

[columns.n2_n3]
header = "{n}"
codes = {{ N0 = 0, N1 = 0, N2 = 1, N2a = 1, N2b = 1, N2c = 1, N3 = 1, N3b = 1 }}

[columns.oropharynx]
header = "{site}"
codes = {{ Oropharynx = 1, Larynx = 0, Nasopharynx = 0, Hypopharynx = 0 }}
"""
QUEBEC_PREDICTORS = ["age", "t3_t4", "n2_n3", "oropharynx"]


def published(path):
    with path.open(newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: row["patient_id"])


def expected(rows, predictors, outcome="outcome"):
    return [(row["patient_id"], row[outcome] == "1", *(float(row[name]) for name in predictors)) for row in rows]


@pytest.mark.parametrize("study", ["heart_uci", "hn_quebec", "ist_stroke", "indo_rct"])
def test_each_site_of_a_trial_needs_no_declarations(load, shared_data, study):
    rows = published(shared_data / "outcomes" / study / "cohort.csv")
    predictors = list(rows[0])[3:]
    for site in {row["site"] for row in rows}:
        own = [row for row in rows if row["site"] == site]
        table = "\n".join([",".join(rows[0]), *(",".join(row.values()) for row in own)])
        assert records(load(table, predictors, outcome="outcome")) == expected(own, predictors)


@pytest.mark.parametrize(("sheet", "unstaged"), [("HGJ", 4), ("CHUS", 0), ("HMR", 1), ("CHUM", 5)])
def test_the_quebec_workbook_as_it_was_saved(load, shared_data, sheet, unstaged):
    folder = shared_data / "outcomes" / "hn_quebec"
    site = f"table.sheet = '{sheet}'\n[columns]\npatient_id = 'Patient #'\ny = 'Death'\n"
    site += QUEBEC_CODES.format(t="T-stage", n="N-stage", site="Primary Site")
    cohort = load(folder / "as_saved" / "INFOclinical_HN_Version2_30may2018.xlsx", QUEBEC_PREDICTORS, site=site)
    reference = expected([row for row in published(folder / "cohort.csv") if row["site"] == sheet], QUEBEC_PREDICTORS)
    # The workbook has one age with decimals, which the published cohort gives in whole years.
    assert [(patient, y, int(age), *rest) for patient, y, age, *rest in records(cohort)] == reference
    assert list(reasons(cohort).values()) == ["MISSING_VALUE"] * unstaged


def test_the_quebec_csv_as_it_was_saved(load, shared_data):
    folder = shared_data / "outcomes" / "hn_quebec"
    site = "[columns]\npatient_id = 'name'\ny = 'd'\nvolume = { header = 'vol', unit = 'mm3' }\n"
    site += QUEBEC_CODES.format(t="tstage", n="nstage", site="site")
    table = folder / "as_saved" / "clin-cal.csv"
    cohort = load(table, [*QUEBEC_PREDICTORS, "volume"], site=site, variables="volume.unit = 'cc'")
    reference = published(folder / "cohort.csv")
    assert [record[:-1] for record in records(cohort)] == expected(reference, QUEBEC_PREDICTORS)
    log_volumes = np.log([record[-1] for record in records(cohort)])
    assert log_volumes == pytest.approx([float(row["log_volume_cc"]) for row in reference], abs=1e-6)


def test_a_site_with_only_a_table_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text("patient_id,y,Parotid_L.Dmean\np1,1,30\n")
    script = """
import sys
from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_common.study.needs import DataNeeds, FeatureDefinition
from fedntcp_common.variables.declarations import predictor
site = SiteFile(name="a", clinical="t.csv", state="state", images=".", table={"dose": "physical"})
cohort = build_cohort(site, DataNeeds("y", (predictor("Parotid_L.Dmean", "physical"),), {}, FeatureDefinition()))
heavy = {"pydicom", "SimpleITK", "numba", "scipy", "pandas", "openpyxl", "torch"}
print(*cohort.patient_ids, *heavy & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["p1"]
