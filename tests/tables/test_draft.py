"""Drafting a site file from a table's headers."""

import re

import numpy as np
import pandas as pd
import pytest

from federations import logistic, write_study
from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.deployment.draft import write_draft
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    rows = {"Study number": range(40), "Surname": [f"Name{n}" for n in range(40)], "Outcome": rng.integers(0, 2, 40)}
    rows |= {"Age (years)": rng.integers(40, 80, 40), "Sex": rng.choice(["f", "M"], 40), 'Odd "x"\x7f': "a\nname = 1"}
    pd.DataFrame(rows).to_csv(tmp_path / "my table.csv", sep=";", index=False)
    return tmp_path / "my table.csv"


def test_with_its_comments_taken_up_the_draft_reads_the_study(tmp_path, table):
    study = write_study(tmp_path, '[variables.sex]\nlevels = ["F", "M"]' + logistic("a", ["age", "sex"]))
    write_draft(site := tmp_path / "north.toml", "north", table, "Study number", study)
    site.write_text(re.sub(r"^# (\[|header|codes)", r"\1", site.read_text(), flags=re.M))
    cohort, rows = build_cohort(read_site_file(site), read_study(study).needs), pd.read_csv(table, sep=";")
    age, sex = (values.sum() for values in cohort.columns.values())
    assert (age, sex, cohort.events) == (rows["Age (years)"].sum(), (rows.Sex == "M").sum(), rows.Outcome.sum())


def test_a_draft_guesses_nothing_and_holds_no_patient(tmp_path, table):
    write_draft(site := tmp_path / "north.toml", "north", table, "Study number", None)
    assert list(read_site_file(site).columns) == ["patient_id"]
    assert read_site_file(site).name == "north"
    assert 'header = "Surname"' in site.read_text() and "Name1" not in site.read_text()
    with pytest.raises(InputError, match="exists already"):
        write_draft(site, "north", table, "Study number", None)
    with pytest.raises(InputError, match="--id-column"):
        write_draft(tmp_path / "other.toml", "north", table, "patient_id", None)
