"""DVHs as V columns of the clinical table."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_common.dosimetry.features import parse_metric
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints
from fedntcp_common.io.errors import InputError
from tables.cohorts import reasons, values

PHYSICAL = '[table]\ndose = "physical"\n'
THYROID = PHYSICAL + '[columns]\n"Glnd_Thyroid.V*" = "thyroid_V*"\n"Glnd_Thyroid.volume_cc" = "thyroid_cc"\n'
RECTUM = PHYSICAL + '[columns]\n"Rectum.V*cc" = "cc_*"\n'
DOSES = np.arange(1, 71)
RAMP = np.interp(DOSES, (20, 60), (100, 0))
"""Even from 20 to 60 Gy."""


def table(rows, header="Rectum.V{}", doses=DOSES, **others):
    frame = pd.DataFrame(rows, columns=[header.format(dose) for dose in doses]).assign(**others)
    return frame.assign(patient_id=[f"p{at}" for at in frame.index], y=frame.index % 2).to_csv(index=False)


def first_row(cohort):
    return {predictor.name.partition(".")[2]: column[0] for predictor, column in cohort.columns.items()}


def eqd2(gy):
    return gy * (gy / 20 + 3) / 5


def test_metrics_of_an_even_spread(load):
    expected = {"Dmean": 40, "Dmin": 20, "Dmax": 60, "D25": 50, "D2cc": 59, "V30.5": 73.75, "V50cc": 20}
    expected["gEUD8"] = np.mean(np.arange(20.5, 60) ** 8) ** (1 / 8)
    text = table([RAMP], **{"Rectum.volume_cc": 80})
    cohort = load(text, [f"Rectum.{name}" for name in expected], site=PHYSICAL, dose="physical")
    assert first_row(cohort) == pytest.approx(expected)
    assert "Rectum.gEUD8" in cohort.tabulated


def test_eqd2_converts_each_step_and_not_the_physical_column_of_that_name(load):
    cohort = load(
        table([RAMP] * 3, fractions=[20, 20, ""]), ["Rectum.Dmean", "Rectum.V40", "Rectum.V60"], site=PHYSICAL
    )
    physical_gy = np.roots([1 / 20, 3, -300]).max()
    expected = {"Dmean": eqd2(np.arange(20.5, 60)).mean(), "V40": 50, "V60": (60 - physical_gy) * 2.5}
    assert first_row(cohort) == pytest.approx(expected, abs=0.01)
    assert "number of fractions" in cohort.exclusions[0].detail


@pytest.mark.parametrize(
    ("header", "doses", "rows", "entry"),
    [
        ("rectum V{} (%)", DOSES, RAMP, '"Rectum.V*" = "Rectum_V* (%)"'),
        ("V{}cGy", DOSES * 100, RAMP, '"Rectum.V*" = "V*cGy"'),
        ("r{}", DOSES[::-1], RAMP[::-1] / 100, '"Rectum.V*" = { header = "r*", unit = "fraction" }'),
        ("Rectum.V{}Gy", DOSES, np.where(DOSES > 60, np.nan, RAMP), ""),
        ("Rectum.V{}cc", DOSES, RAMP * 0.8, ""),
        ("rectum.v{}", DOSES[4::5], RAMP[4::5], ""),
    ],
)
def test_other_headers_and_units(load, header, doses, rows, entry):
    site = f"{PHYSICAL}[columns]\n{entry}"
    cohort = load(table([rows], header, doses), ["Rectum.Dmean", "Rectum.V30"], site=site, dose="physical")
    assert first_row(cohort) == pytest.approx({"Dmean": 40, "V30": 75})


def test_both_of_a_pair(load):
    right = {
        f"Parotid_R.V{dose}": share for dose, share in zip(DOSES, np.interp(DOSES, (0, 20), (100, 0)), strict=True)
    }
    text = table([RAMP], "Parotid_L.V{}", **{"Parotid_L.volume_cc": 10, "Parotid_R.volume_cc": 30})
    text = pd.concat([pd.read_csv(pd.io.common.StringIO(text)), pd.DataFrame([right])], axis=1).to_csv(index=False)
    names = ["Parotids.Dmean", "Parotid_Ipsi.Dmean", "Parotid_Contra.Dmean", "Parotids.volume_cc"]
    cohort = load(text, names, site=PHYSICAL, dose="physical")
    assert [column[0] for column in cohort.columns.values()] == pytest.approx([17.5, 40, 10, 40])


def test_one_bad_dvh_costs_one_patient(load):
    rows = np.tile(RAMP, (20, 1))
    rows[1, 30], rows[2, 65], rows[3] = np.nan, 80, 99
    cohort = load(table(rows), ["Rectum.Dmean"], site=PHYSICAL, dose="physical")
    assert reasons(cohort) == {"p1": "MISSING_VALUE", "p2": "INVALID_VALUE", "p3": "INVALID_VALUE"}
    assert "rises at 66 Gy" in cohort.exclusions[1].detail
    assert values(cohort) == pytest.approx([40] * 17)


def test_a_dvh_that_stops_early_gives_only_what_it_holds(load):
    text = table([RAMP[:50]], doses=DOSES[:50])
    assert values(load(text, ["Rectum.D50"], site=PHYSICAL, dose="physical")) == pytest.approx([40])
    for metric in ("Dmean", "Dmax", "gEUD8", "D10", "V55"):
        with pytest.raises(InputError, match=r"stops at 50 Gy, with 25\.0% of the volume left"):
            load(text, [f"Rectum.{metric}"], site=PHYSICAL, dose="physical")


@pytest.mark.parametrize(
    ("text", "site", "metric", "dose", "words"),
    [
        (table([RAMP]), "", "Dmean", "physical", "declared physical or EQD2"),
        (table([RAMP]), PHYSICAL, "Dmean", "eqd2", 'Add a column "fractions"'),
        (table([RAMP], fractions=2), PHYSICAL, "Dmean", "eqd2", "30 Gy a fraction"),
        (table([RAMP]), '[table]\ndose = "eqd2"\nalpha_beta_gy = 3', "Dmean", "physical", "it holds EQD2"),
        (table([RAMP]), PHYSICAL, "D2cc", "physical", "its volume is not given"),
        (table([RAMP * 0.8], **{"Rectum.volume_cc": 80}), PHYSICAL, "Dmean", "physical", "may be in cc"),
        (table([RAMP / 100]), PHYSICAL, "Dmean", "physical", 'unit = "fraction"'),
        (table([-np.diff(RAMP, prepend=100)]), PHYSICAL, "Dmean", "physical", "which a cumulative DVH cannot"),
        (table([[100, 75, 0]], doses=(5, 30, 60)), PHYSICAL, "Dmean", "physical", "no point between 5 and 30 Gy"),
        (table([RAMP[24:]], "Rectum.V{}cc", DOSES[24:]), PHYSICAL, "Dmean", "physical", "needs the whole volume"),
        (table([RAMP], "rektum_V{}"), PHYSICAL, "Dmean", "physical", r'add "Rectum.V\*" = "rektum_V\*"'),
        (table([RAMP]), '[columns]\n"Rectum.V*" = "r_V*"', "Dmean", "physical", "no header is like"),
        (table([RAMP], "V{}00"), '[columns]\n"Rectum.V*" = "V*"', "Dmean", "physical", "Put cGy after"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(load, text, site, metric, dose, words):
    with pytest.raises(InputError, match=words):
        load(text, [f"Rectum.{metric}"], site=site, dose=dose)


def test_a_negative_exponent_is_another_column(load):
    text = "patient_id,y,PTV.gEUD10,PTV.gEUD-10\np1,1,61,58\n"
    assert values(load(text, ["PTV.gEUD-10"], site=PHYSICAL, dose="physical")) == [58]


@given(st.lists(st.floats(0, 1), min_size=3, max_size=40), st.floats(-30, 30), st.floats(0.01, 10))
def test_geud_rises_with_its_exponent_between_the_lowest_and_highest_dose(shares, exponent, more):
    shares = np.array([*sorted(np.round(shares, 4), reverse=True), 0])
    dvh = DvhPoints.of(np.arange(1.0, len(shares) + 1), shares, None).dvh(10, 3)
    lower, higher = (dvh.differential.geud_gy(own) for own in (exponent, exponent + more))
    assert dvh.value(parse_metric("Dmin")) <= lower <= higher * (1 + 1e-6) <= dvh.value(parse_metric("Dmax"))
    assert dvh.value(parse_metric("gEUD1")) == pytest.approx(dvh.mean_gy)


@pytest.mark.parametrize(
    ("key", "structure", "site"), [("thyroid_any_event", "Glnd_Thyroid", THYROID), ("rectum", "Rectum", RECTUM)]
)
def test_real_dvhs_give_the_geuds_of_r(load, shared_data, key, structure, site):
    expected = json.loads((shared_data / "cohorts/reference.json").read_text())["lkb"][key]
    names = {f"{structure}.gEUD{1 / 0.09}": "n_0.09", f"{structure}.gEUD1": "n_1"}
    path = shared_data / "cohorts" / expected["file"]
    cohort = load(path, [*names, f"{structure}.V70"], site=site, dose="physical", outcome=expected["outcome"])
    assert len(cohort.patient_ids) == expected["patients"]
    for column, n in zip(cohort.columns.values(), names.values(), strict=False):
        found = dict(zip(cohort.patient_ids, column, strict=True))
        assert {name: found[name] for name in expected["first_geud"][n]} == pytest.approx(
            expected["first_geud"][n], rel=1e-9
        )
