"""What Castor, REDCap, Opal and SPSS write for 'not known', yes and no."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedntcp
from federations import logistic, made_up_cohort, write_sites, write_study
from fedntcp_common.io.errors import InputError
from tables.cohorts import one_column, reasons, values

AGES = list(range(40, 80))
CASTOR = ["-95", "-96.0", "-99", "##USER_MISSING_97##", "Missing (asked but unknown)"]
OTHERS = ["UNK", "NASK", "ASKU", "Not asked (NASK)", "Not applicable", "#NULL!", ".a"]


@pytest.mark.parametrize("code", CASTOR + OTHERS)
@pytest.mark.parametrize(
    ("cells", "variables", "expected"),
    [
        ([61, 70], "", [61, 70]),
        ([61, 70], "x.range = [18, 110]", [61, 70]),
        ([0, 0], "", [0, 0]),
        ([-20, 8], "", [-20, 8]),
        (["Yes", "No"], "", [1, 0]),
        (["II", "I"], "x.levels = ['I', 'II']", [1, 0]),
    ],
)
def test_a_registrys_code_is_a_missing_value_however_many_have_it(load, code, cells, variables, expected):
    cohort = load(one_column([*cells, *[code] * 4]), variables=variables)
    assert (values(cohort), set(reasons(cohort).values())) == (expected, {"MISSING_VALUE"})


@pytest.mark.parametrize("code", CASTOR + OTHERS)
def test_a_code_in_the_outcome_is_no_event(load, code):
    cohort = load(f"patient_id;y;x\na1;1;5\na2;0;6\na3;{code};7\na4;{code};8\na5;{code};9\n")
    assert (cohort.outcome.tolist(), set(reasons(cohort).values())) == ([True, False], {"MISSING_OUTCOME"})


@pytest.mark.parametrize(
    ("others", "code"),
    [*((AGES, code) for code in (-1, -3, -77, -88, 888, 998, 7777, 999.9, -9999)), ([0, 1] * 9, 8), ([0, 5] * 9, -8)],
)
def test_a_projects_own_code_is_invalid(load, others, code):
    cohort = load(one_column([code, *others]))
    assert (values(cohort), reasons(cohort)) == (others, {"p000": "INVALID_VALUE"})


@pytest.mark.parametrize(
    ("others", "code"),
    [([0, 1] * 9, -1), ([*range(40)], -1), (AGES, 99), ([0, 1, 2, 3] * 5, 9), ([*range(0, 400, 20)], 999)],
)
def test_a_number_that_may_be_a_code_must_be_settled(load, others, code):
    table = one_column([code] * 3 + others)
    with pytest.raises(InputError, match=rf"'{code}' may be a value.*missing = \[\"{code}\"\].*range"):
        load(table)
    assert values(load(table, site=f'columns.x.missing = ["{code}"]')) == others
    assert values(load(table, variables="x.range = [-5, 1000]")) == [code] * 3 + others


@pytest.mark.parametrize(
    "cells",
    [
        [-1, 1] * 4,
        [-2, -1, 0, 1, 2],
        [*range(-4, 12)],
        [-1, -0.4, 0, 3],
        [-120, -97, -60, 15],
        [20, 30, 66, 66, 66],
        [-8, -2, 0, 1, 14, 27],
        [-1, 0, 5, 8, 10],
    ],
)
def test_measurements_that_resemble_codes_are_kept(load, cells):
    assert values(load(one_column(cells))) == cells


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60) | st.integers(-99, -95), min_size=1, max_size=30))
def test_castors_codes_never_pass_among_values_that_are_not_negative(load, cells):
    cells = [*cells, 0, 30, 60]
    assert values(load(one_column(cells))) == [cell for cell in cells if cell >= 0]


@pytest.mark.parametrize("cells", [("Checked", "Unchecked"), ("Ja", "Nee"), ("T", "F"), ("WAHR", "FALSCH"), (1, 0)])
@pytest.mark.parametrize("variables", ["", "x.levels = ['no', 'yes']", "x.levels = [0, 1]"])
def test_spellings_of_yes_and_no(load, cells, variables):
    assert values(load(one_column(cells), variables=variables)) == [1, 0]


@pytest.mark.parametrize(("cells", "variables"), [("FFF", ""), ("12" * 3, "x.levels = ['no', 'yes']")])
def test_what_only_resembles_yes_and_no_is_refused(load, cells, variables):
    with pytest.raises(InputError, match="cannot be used"):
        load(one_column(cells), variables=variables)


def test_a_site_that_writes_1_and_2_for_the_others_1_and_0_stops_the_study_until_it_is_mapped(tmp_path):
    table, study = made_up_cohort({"a": 80, "b": 80}), write_study(tmp_path, logistic("m", ["dose", "smoker"]))
    clean = fedntcp.simulate(study, write_sites(tmp_path, table).values(), tmp_path / "clean")
    table.loc[table.site == "b", "smoker"] = 2 - table.smoker
    sites = write_sites(tmp_path, table)
    with pytest.raises(InputError, match=r"smoker: it holds 1 and 2 at b, but 0 and 1 at a\. Map the codes"):
        fedntcp.simulate(study, sites.values(), tmp_path / "out")
    sites["b"].write_text(sites["b"].read_text() + "columns.smoker.codes = { 1 = 1, 2 = 0 }")
    mapped = fedntcp.simulate(study, sites.values(), tmp_path / "out")
    assert mapped.models["m"].coefficients == pytest.approx(clean.models["m"].coefficients)


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        (AGES, [98] * 3),
        (AGES, [97] * 4 + [98, 99]),
        ([*AGES, 81, 83], [88] * 8),
        ([1, 2, 3, 4] * 5, [8, 8, 9]),
        ([*range(-70, 60, 5)], [-99, -99, -96]),
    ],
)
def test_codes_that_far_more_patients_have_than_the_numbers_beside_them_must_be_settled(load, others, codes):
    table = one_column(codes + others)
    with pytest.raises(InputError, match=f"'{codes[0]}' may be a value"):
        load(table)
    assert values(load(table, site=f"columns.x.missing = {list(map(str, set(codes)))}")) == others


@pytest.mark.parametrize(
    "cells",
    [
        [*AGES, 88, 99],
        [*AGES, 84, 86, 88, 88, 88],
        [91, 93, 94, *[95, 96] * 4, *[97, 98, 99] * 9],
        [50, 60, 70, 80, 95, 95, 95],
        [*range(-120, 0)],
        [*range(10)] * 3,
        [0, 8] * 5,
    ],
)
def test_ages_saturations_and_counts_that_reach_a_code_are_kept(load, cells):
    assert values(load(one_column(cells))) == cells


def test_a_number_among_yes_and_no_is_invalid_and_the_answers_are_read(load):
    cohort = load(one_column([99, *["Yes", "No"] * 4]))
    assert (values(cohort), reasons(cohort)) == ([1, 0] * 4, {"p000": "INVALID_VALUE"})
    assert "'99' is neither yes nor no" in cohort.exclusions[0].detail


@pytest.mark.parametrize(("name", "code"), [("Parotid_L.Dmean", 99), ("Parotid_L.volume_cc", 9999)])
def test_a_code_in_a_dose_metric_must_be_settled(load, name, code):
    table, site = one_column([code] * 6 + list(range(10, 60)), name), "table.dose = 'physical'\n"
    with pytest.raises(InputError, match=f"'{code}' may be a value"):
        load(table, [name], site=site, dose="physical")
    listed = load(table, [name], site=f"{site}table.missing = ['{code}']", dose="physical")
    declared = load(table, [name], site=site, dose="physical", variables=f"'{name}'.range = [0, {code}]")
    assert (values(listed), values(declared)[:6]) == (list(range(10, 60)), [code] * 6)


def test_a_code_is_not_taken_for_a_long_follow_up(load):
    table = one_column([99] * 6 + list(range(10, 60)), "months")
    outcome = {"column": "y", "follow_up": "months", "min_follow_up_months": 24}
    with pytest.raises(InputError, match="'99' may be a value"):
        load(table, [], outcome=outcome)
    assert len(load(table, [], outcome=outcome, site="columns.months.missing = ['99']").patient_ids) == 36
