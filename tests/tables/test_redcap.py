"""REDCap exports with a row for each event or repeated form."""

import pytest

from fedntcp_common.io.errors import InputError
from tables.cohorts import reasons, records, values

RAW = "patient_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,x,y\n"
LABELLED = "Patient ID,Event Name,Repeat Instrument,Repeat Instance,x,y\n"
VISITS = RAW + (
    "1,baseline_arm_1,,,60,0\n1,month_12_arm_1,,,NA,1\n"
    "2,baseline_arm_2,,,70,1\n2,month_12_arm_2,,,70.0,0\n"
    "3,baseline_arm_1,,,80,1\n"
)
REPEATS = RAW + (
    "1,baseline_arm_1,,,60,\n1,later_arm_1,toxicity,10,,1\n1,later_arm_1,toxicity,2,,3\n1,later_arm_1,toxicity,1,,0\n"
    "2,baseline_arm_1,,,70,\n2,later_arm_1,toxicity,1,,2\n2,later_arm_1,toxicity,2,,UNK\n"
)


@pytest.mark.parametrize(
    "table",
    [
        RAW + "1,baseline_arm_1,,,60,\n2,baseline_arm_2,,,70,\n1,end_arm_1,,,,1\n2,end_arm_2,,,,0\n",
        LABELLED
        + "1,Start (Arm 1: A),,,60,\n1,End (Arm 1: A),,,,Yes\n2,Start (Arm 2: B),,,70,\n2,End (Arm 2: B),,,,No\n",
        "patient_id,redcap_repeat_instrument,redcap_repeat_instance,x,y\n1,,,60,\n1,tox,1,,1\n2,,,70,\n2,tox,1,,0\n",
    ],
)
def test_variables_that_one_event_holds_need_no_setting(load, table):
    assert records(load(table)) == [("1", True, 60), ("2", False, 70)]


def test_an_outcome_at_several_events_must_be_named_and_never_falls_back_on_another(load):
    with pytest.raises(InputError, match=r"column 'y'.*2 events.*event = \"month_12\".*columns"):
        load(VISITS)
    cohort = load(VISITS, site="columns.y.event = 'month_12'")
    assert (records(cohort), reasons(cohort)) == ([("1", True, 60), ("2", False, 70)], {"3": "MISSING_OUTCOME"})
    with pytest.raises(InputError, match="2 events"):
        load(RAW + "1,a_arm_1,,,60,1\n1,b_arm_1,,,,1\n2,a_arm_1,,,70,0\n")
    with pytest.raises(InputError, match=r"no row is of the event 'month12_arm'. Did you mean 'month_12_arm_"):
        load(VISITS, site="columns.y.event = 'month12_arm'")


def test_one_column_can_give_the_outcome_and_its_baseline(load):
    site = "columns.y.event = 'month_12'\ncolumns.before = { header = 'y', event = 'baseline' }"
    assert records(load(VISITS, ["before"], site=site)) == [("1", True, 0), ("2", False, 1)]
    with pytest.raises(InputError, match="both the outcome and the predictor"):
        load(VISITS, ["before"], site=site.replace("baseline", "month_12"))


@pytest.mark.parametrize(("instance", "grade"), [("first", 0), ("last", 1), ("highest", 3), ("lowest", 0)])
def test_repeated_forms(load, instance, grade):
    with pytest.raises(InputError, match=r"patient '1' has 3 entries that differ.*instance ="):
        load(REPEATS, ["y"], outcome=None)
    cohort = load(REPEATS, ["y"], outcome=None, site=f"columns.y.instance = '{instance}'")
    assert (cohort.patient_ids, values(cohort)) == (("1", "2"), [grade, 2])


def test_the_same_event_twice_is_a_duplicate(load):
    with pytest.raises(InputError, match="duplicate patient ID '3' in rows 6 and 7"):
        load(VISITS + "3,baseline_arm_1,,,81,1\n")


def test_a_broken_row_costs_its_patient(load):
    cohort = load(VISITS.replace("NA,1", "1,2,1"), site="columns.y.event = 'month_12'")
    assert (cohort.patient_ids, reasons(cohort)["1"]) == (("2",), "INVALID_VALUE")


@pytest.mark.parametrize(
    ("box", "marker", "on", "off"),
    [
        ("x___1", "x___unk", 1, 0),
        ("x___1", "x____999", 1, 0),
        ("x (choice=Diabetes)", "x (choice=Unknown)", "Checked", "Unchecked"),
    ],
)
def test_a_checkbox_of_a_field_that_is_not_known_is_no_zero(load, box, marker, on, off):
    cohort = load(f"patient_id,y,{box},{marker}\n1,1,{on},{off}\n2,0,{off},{off}\n3,0,{off},{on}\n", [box])
    assert (records(cohort), reasons(cohort)) == ([("1", True, 1), ("2", False, 0)], {"3": "MISSING_VALUE"})
