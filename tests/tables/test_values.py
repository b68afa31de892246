"""Numbers, codes, units and dose metrics in a column."""

import pytest

from fedntcp_common.io.errors import InputError
from fedntcp_common.variables.declarations import Predictor, predictor
from tables.cohorts import one_column, reasons, values

AGES = list(range(50, 70))
SEX = "x.levels = ['female', 'male']"
D30 = "Bone_Mandible.D30"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1.234", "12.5"], [1.234, 12.5]),
        (["0,125", "1234,567"], [0.125, 1234.567]),
        (["12,5", "13.5"], [12.5, 13.5]),
        (["1.234,5", "1.997"], [1234.5, 1997]),
        (["1,234.5", "1,997"], [1234.5, 1997]),
        (["1\N{NO-BREAK SPACE}234,5", "1'234.5"], [1234.5, 1234.5]),
        (["\N{MINUS SIGN}3", "+.5", "1,5E-2", "６１"], [-3, 0.5, 0.015, 61]),
        (["Yes", "no", "TRUE", "0"], [1, 0, 1, 0]),
    ],
)
def test_numbers_as_people_write_them(load, cells, expected):
    assert values(load(one_column(cells))) == expected


@pytest.mark.parametrize("cells", [["1,234", "987"], ["1.234", "987"], ["1,234", "12.5"], ["1.234", "12,5", "12.5"]])
def test_a_number_that_could_be_thousands_is_refused(load, cells):
    with pytest.raises(InputError, match=r"column 'x': '1.234' in row 2 is ambiguous: 1\.234 or 1234.*decimal ="):
        load(one_column(cells))


def test_the_decimal_mark_comes_from_the_site_file_or_the_other_columns(load):
    table = one_column(["1,234", "987"])
    assert values(load(table, site="table.decimal = ','")) == [1.234, 987]
    assert values(load(table, site="table.decimal = ','\ncolumns.x.decimal = '.'")) == [1234, 987]
    assert values(load("patient_id;y;x;z\np1;1;1,234;0,5\n")) == [1.234]
    assert values(load(one_column(["1.234", "987"], separator=","))) == [1.234, 987]


def test_a_declared_mark_that_the_column_contradicts_makes_no_thousands(load):
    with pytest.raises(InputError, match="ambiguous"):
        load(one_column(["1.234", "12.5"]), site="table.decimal = ','")


@pytest.mark.parametrize(
    "cell",
    ["about 60", ">60", "60-65", "6 0", "6_0", "60²", "60%", "inf", "1e999", "#DIV/0!", "01.02.2020", "yes", "999"],
)
def test_one_bad_value_costs_one_patient_and_names_the_row(load, cell):
    cohort = load(one_column([*AGES, cell]), variables="x.range = [0, 120]")
    assert values(cohort) == AGES
    assert reasons(cohort) == {"p020": "INVALID_VALUE"}
    assert f"clinical.csv, row 22: in column 'x', '{cell}' is" in cohort.exclusions[0].detail


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "-", ".", "tbd", "999.0"])
def test_missing_values(load, cell):
    cohort = load(one_column([61, cell]), site="table.missing = ['TBD']\ncolumns.x.missing = [999]")
    assert (values(cohort), reasons(cohort)) == ([61], {"p001": "MISSING_VALUE"})


def test_levels_become_their_index_whatever_the_case(load):
    assert values(load(one_column(["Male", " FEMALE", "male"]), variables=SEX)) == [1, 0, 1]
    assert values(load(one_column(["1.0", "3", "2"]), variables="x.levels = [3, 2, 1]")) == [2, 0, 1]


def test_a_level_or_code_wins_over_a_usual_spelling_of_missing(load):
    assert values(load(one_column(["unknown", "none"]), variables="x.levels = ['none', 'unknown']")) == [1, 0]
    cohort = load(one_column(["+", "-", "N/A"]), site="columns.x.codes = { '+' = 1, '-' = 0 }")
    assert (values(cohort), reasons(cohort)) == ([1, 0], {"p002": "MISSING_VALUE"})


def test_a_site_maps_its_own_header_and_codes(load):
    site = "[columns.x]\nheader = 'Geschlecht'\ncodes = { w = 'female', m = 'male' }"
    assert values(load(one_column(["M", "w"], "Geschlecht"), site=site, variables=SEX)) == [1, 0]


def test_a_value_outside_the_codes_does_not_pass_as_the_study_s_own(load):
    cohort = load(one_column([1, 2, 0]), site="columns.x.codes = { 1 = 0, 2 = 1 }")
    assert (values(cohort), reasons(cohort)) == ([0, 1], {"p002": "INVALID_VALUE"})


def test_an_empty_cell_can_be_a_code(load):
    assert values(load(one_column(["x", ""]), site="columns.x.codes = { x = 1, '' = 0 }")) == [1, 0]


def test_units_are_converted_before_the_range_is_checked(load):
    cohort = load(
        one_column([6000, "7000 cGy"]), site="columns.x.unit = 'cGy'", variables="x = {unit='Gy', range=[0, 70]}"
    )
    assert values(cohort) == pytest.approx([60, 70])


@pytest.mark.parametrize(
    ("table", "site", "variables", "message"),
    [
        (one_column("FMFM"), "", "", r"'F' \(2\), 'M' \(2\).*declare the levels in the study, under \[variables.x\]"),
        (one_column("NPNP"), "", "", "declare the levels"),
        (one_column("FMFM"), "", SEX, "In row 2, 'F' is not one of female, male.*map each code"),
        (one_column(["male"] * 50 + ["m"] * 3), "", SEX, "3 of 53 values cannot be used: 'm'"),
        (one_column("FM"), "columns.x.codes = {F = 'femal'}", SEX, "Did you mean 'female'"),
        (one_column("FM"), "columns.x.codes = {F = 'female'}", "", "the study declares no levels"),
        (one_column(AGES), "", "x.range = [0, 64]", "5 of 20 values.*row 17, '65' is outside the range 0 to 64"),
        (one_column(["", "NA"]), "", "", "it has no values"),
        (one_column(AGES), "columns.x.unit = 'cc'", "x.unit = 'Gy'", "cannot be converted"),
        (one_column(AGES, "Age (months)"), "columns.x = 'Age (months)'", "x.unit = 'years'", "header says months"),
        ("patient_id,y,x\n,,months\np1,1,700\n", "", "x.unit = 'years'", "header says months"),
        (one_column(AGES), "columns.xx.missing = [99]", "", r"no column 'xx'. Did you mean 'x'.*under \[columns\]"),
        (one_column(AGES), "columns.x = 'y'", "", "both the outcome and the predictor"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_faulty_column_is_one_error(load, table, site, variables, message):
    with pytest.raises(InputError, match=f"clinical.csv.*{message}"):
        load(table, site=site, variables=variables)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("extraction", "no column 'extraction'. Did you mean 'extractions'"),
        ("Parotid_L.Dmen", "no column of .* unknown metric 'Dmen'. Did you mean 'Dmean'"),
        (D30, "the site file has no images"),
    ],
)
def test_an_unknown_predictor_gets_the_nearest(load, name, message):
    with pytest.raises(InputError, match=message):
        load(one_column([0, 1], "extractions"), [name])


@pytest.mark.parametrize("name", ["t.stage", "tumour.volume", "pet.mean", "age"])
def test_a_clinical_name_may_have_a_dot(load, name):
    cohort = load(one_column([1, 4], name), [name])
    assert predictor(name, "eqd2") == Predictor(name)
    assert (values(cohort), cohort.tabulated) == ([1, 4], ())


@pytest.mark.parametrize(
    ("site", "dose"),
    [
        (f"[columns.'{D30}']\ndose = 'physical'", "physical"),
        (f"[columns.{D30}]\ndose = 'EQD2'\nalpha_beta_gy = 3", "eqd2"),
        ("images = 'never read'\ntable.dose = 'physical'", "physical"),
    ],
)
def test_a_declared_dose_metric_needs_no_images(load, site, dose):
    cohort = load(one_column([55.5, "60 Gy"], D30), [D30], site=site, dose=dose)
    assert (cohort.columns[Predictor(D30, dose)].tolist(), cohort.tabulated) == ([55.5, 60], (D30,))


def test_a_volume_needs_no_dose_convention(load):
    assert load(one_column([30], "Parotid_L.volume_cc"), ["Parotid_L.volume_cc"]).tabulated == ("Parotid_L.volume_cc",)


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ("", "must be declared physical or EQD2"),
        ("table.dose = 'physical'", "holds physical dose, but the model uses EQD2"),
        ("table = {dose = 'eqd2', alpha_beta_gy = 2}", "alpha/beta = 2 Gy, but the study uses 3 Gy"),
    ],
)
def test_a_dose_metric_of_another_convention_is_refused(load, site, message):
    with pytest.raises(InputError, match=message):
        load(one_column([55, 60], D30), [D30], site=site)


def test_a_dose_metric_in_another_unit_is_refused_until_declared(load):
    def read(name, cells, unit=None, header=None):
        site = f"[columns.{name}]\ndose = 'physical'\nheader = '{header or name}'\n" + (
            f"unit = '{unit}'" if unit else ""
        )
        return values(load(one_column(cells, header or name), [name], site=site, dose="physical"))

    assert read(D30, [5500, 6000], "cGy") == pytest.approx([55, 60])
    assert read("Parotid_L.V20", [0.25, 1], "fraction") == [25, 100]
    with pytest.raises(InputError, match="such as cGy"):
        read(D30, [5500, 6000])
    with pytest.raises(InputError, match="may be fractions"):
        read("Parotid_L.V20", [0.25, 1])
    with pytest.raises(InputError, match="header says cc"):
        read("Parotid_L.V20", [12, 20], header="V20 (cc)")


def test_a_study_cannot_change_a_metric_s_unit(load):
    with pytest.raises(InputError, match="always a number in Gy"):
        load(
            one_column([55], D30),
            [D30],
            site="table.dose = 'physical'",
            dose="physical",
            variables=f"'{D30}'.unit = 'cGy'",
        )


def test_prediction_needs_no_outcome(load):
    cohort = load("patient_id,x\np2,4\np1,3\n", outcome=None)
    assert (cohort.patient_ids, values(cohort), cohort.outcomes) == (("p1", "p2"), [3, 4], None)


@pytest.mark.parametrize(
    ("others", "number", "is_code"),
    [
        (range(40, 80), 999, True),
        (range(40, 80), -9, True),
        ([0, 1] * 5, 9, True),
        ([1, 2, 3, 4] * 3, 99, True),
        (range(40, 80), 99, False),
        (range(60, 65), 99, False),
        ([0, 1, 2] * 3, 9, False),
        (range(-8, 8), -9, False),
        (range(0, 900, 50), 999, False),
    ],
)
def test_nines_far_from_the_rest_are_no_measurement(load, others, number, is_code):
    table = one_column([number, *others])
    assert reasons(load(table)) == ({"p000": "INVALID_VALUE"} if is_code else {})
    assert not load(table, variables="x.range = [-999, 999]").exclusions


def test_fractions_do_not_pass_for_a_clinical_percentage(load):
    with pytest.raises(InputError, match="may be fractions"):
        load(one_column([0.05, 0.12, 0.3]), variables="x.unit = '%'")


def test_all_absent_columns_are_named_at_once(load):
    with pytest.raises(InputError, match=r"3 columns are absent: 'orn', 'age' \(is it 'ages'\?\), 'sex'"):
        load(one_column([1, 2], "ages"), ["age", "sex"], outcome="orn")
