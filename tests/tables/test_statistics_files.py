"""SPSS and Stata files."""

import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedntcp_client.intake.tables import table_limits
from fedntcp_common.io.errors import InputError
from tables.cohorts import reasons, records, values


def frame(cells):
    return pd.DataFrame({"patient_id": [f"p{at}" for at in range(len(cells))], "y": 1, "x": cells})


@pytest.fixture(params=["sav", "dta"])
def write(request, tmp_path):
    def write(table, labels=None, **options):
        path = tmp_path / f"clinical.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(table, path, variable_value_labels=labels, **options)
        return path

    return write


def test_numbers_are_read_as_stored(load, write):
    cohort = load(write(frame([1.234, 62, np.nan])))
    assert (records(cohort), reasons(cohort)) == ([("p0", True, 1.234), ("p1", True, 62)], {"p2": "MISSING_VALUE"})
    assert "row 3:" in cohort.exclusions[0].detail


def test_compressed_portable_and_older_files(load, tmp_path):
    table = frame([0.7, 62.5])
    pyreadstat.write_sav(table, tmp_path / "a.zsav", compress=True)
    pyreadstat.write_por(table.rename(columns={"patient_id": "id"}), tmp_path / "a.por")
    table.astype({"x": np.float32}).to_stata(tmp_path / "a.dta", version=114)
    assert values(load(tmp_path / "a.zsav")) == values(load(tmp_path / "a.dta")) == [0.7, 62.5]
    assert values(load(tmp_path / "a.por", site="columns.patient_id = 'id'")) == pytest.approx([0.7, 62.5])


def test_what_a_file_declares_missing_is_missing(load, tmp_path):
    pyreadstat.write_sav(frame([50, 0, 71, 75]), tmp_path / "a.sav", missing_ranges={"x": [0, {"lo": 70, "hi": 80}]})
    pyreadstat.write_dta(frame([50, "a", "b", "a"]), tmp_path / "a.dta", missing_user_values={"x": ["a", "b"]})
    for name in ("a.sav", "a.dta"):
        cohort = load(tmp_path / name)
        assert (values(cohort), set(reasons(cohort).values())) == ([50], {"MISSING_VALUE"})


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        ({1: "Yes", 2: "No", 3: "Unknown"}, {}, [1, 0]),
        ({1: "Yes", 2: "No", 3: "Unknown"}, {"variables": "x.levels = [0, 1]"}, [1, 0]),
        ({1: "0", 2: "1", 3: "2"}, {}, [0, 1, 2]),
        ({1: "0", 2: "1", 3: "2"}, {"variables": "x.levels = [0, 1, 2]"}, [0, 1, 2]),
        ({1: "Male", 2: "Female", 3: "not recorded"}, {"variables": "x.levels = ['female', 'male']"}, [1, 0]),
        ({1: "mild", 2: "moderate", 3: "severe"}, {}, [1, 2, 3]),
        ({1: "mild", 2: "moderate", 3: "severe"}, {"variables": "x.levels = [3, 2, 1]"}, [2, 1, 0]),
        ({1: "mild", 2: "moderate", 3: "severe"}, {"site": "columns.x.codes = {1 = 0, 2 = 0, 3 = 1}"}, [0, 0, 1]),
        ({1: "mild", 2: "moderate", 3: "lost"}, {"site": "columns.x.missing = ['lost']"}, [1, 2]),
        ({1: "no"}, {}, [1, 2, 3]),
    ],
)
def test_value_labels(load, write, labels, settings, expected):
    assert values(load(write(frame([1, 2, 3]), {"x": labels}), **settings)) == expected


def test_labels_that_are_numbered_otherwise_need_codes(load, write):
    path = write(frame([1, 2]), {"x": {1: "Grade 0", 2: "Grade 1"}})
    with pytest.raises(InputError, match=r"1 stands for 'Grade 0'.*codes"):
        load(path)
    assert values(load(path, site="columns.x.codes = {'Grade 0' = 0, 'Grade 1' = 1}")) == [0, 1]


def test_ids_are_read_as_the_program_shows_them(load, write, tmp_path):
    table = frame([5, 6]).assign(patient_id=[1, 2])
    assert load(write(table)).patient_ids == ("1", "2")
    assert load(write(table, {"patient_id": {1: "HN7", 2: "HN9"}})).patient_ids == ("HN7", "HN9")
    pyreadstat.write_sav(table, tmp_path / "padded.sav", variable_format={"patient_id": "N4"})
    assert load(tmp_path / "padded.sav").patient_ids == ("0001", "0002")


def test_a_date_is_no_number(load, write):
    with pytest.raises(InputError, match="'2020-01-02' is not a number"):
        load(write(frame([datetime.date(2020, 1, 2)])))


def test_a_unit_in_a_variables_label_is_checked(load, write):
    with pytest.raises(InputError, match="says days"):
        load(write(frame([400]), column_labels={"x": "Time (days)"}), variables="x.unit = 'months'")


def test_faults_of_the_file(load, write, monkeypatch):
    with pytest.raises(InputError, match=r"no variable 'patient_id'.*\[columns\]"):
        load(write(frame([1]).rename(columns={"patient_id": "nr"})))
    path = write(frame(range(50)))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="limit of 100 cells"):
        patch.setattr(table_limits, "MAX_CELLS", 100)
        load(path)
    whole = path.read_bytes()
    for length in (10, len(whole) - 100):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"not a readable (SPSS|Stata) file"):
            load(path)


@pytest.mark.parametrize(
    ("code", "label", "reason"),
    [
        (99, "Unknown/not stated", "MISSING_VALUE"),
        (0, "Not measured", "MISSING_VALUE"),
        (98, "vet inte", "INVALID_VALUE"),
        (-1, "ei tiedossa", "INVALID_VALUE"),
        (88, "88 or older", None),
        (0, "never smoked", None),
    ],
)
def test_a_labelled_code_among_measurements_is_no_number_even_within_the_range(load, write, code, label, reason):
    cohort = load(write(frame([code, 40, 62, 95]), {"x": {code: label}}), variables="x.range = [-5, 110]")
    assert (values(cohort), reasons(cohort)) == (([40, 62, 95], {"p0": reason}) if reason else ([code, 40, 62, 95], {}))


def test_the_labelled_ends_of_a_scale_are_numbers(load, write):
    assert values(load(write(frame([-3, -1, 0, 3]), {"x": {-3: "much worse", 3: "much better"}}))) == [-3, -1, 0, 3]


@pytest.mark.parametrize(
    "names",
    [
        ("none", "mild", "moderate"),
        ("No toxicity", "Mild", "Moderate"),
        ("Grade 0", "Grade I", "Grade II"),
        ("CTCAE v5 grade 0", "CTCAE v5 grade 1", "CTCAE v5 grade 2"),
    ],
)
def test_grades_that_are_stored_from_1_are_not_taken_for_higher_ones(load, write, names):
    outcome, table = {"column": "y", "min_grade": 2}, frame([5, 6, 7])
    from_zero = write(table.assign(y=[0, 1, 2]), {"y": dict(enumerate(names))})
    assert load(from_zero, outcome=outcome).outcome.tolist() == [False, False, True]
    from_one = write(table.assign(y=[1, 2, 3]), {"y": dict(enumerate(names, 1))})
    with pytest.raises(InputError, match=f"1 stands for '{names[0]}'.*codes"):
        load(from_one, outcome=outcome)
    codes = ", ".join(f"'{name}' = {grade}" for grade, name in enumerate(names))
    assert load(from_one, outcome=outcome, site=f"columns.y.codes = {{{codes}}}").outcome.tolist() == [
        False,
        False,
        True,
    ]


def test_a_declared_scale_may_start_at_1(load, write):
    path = write(frame([5, 6]).assign(y=[1, 3]), {"y": {1: "Not at all", 2: "A little", 3: "Quite a bit"}})
    cohort = load(path, outcome={"column": "y", "min_grade": 3}, variables="y.range = [1, 4]")
    assert cohort.outcome.tolist() == [False, True]
