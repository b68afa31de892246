"""DVHs as text from a planning system."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedntcp
from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from images import dvh_exports as made
from images.dvh_exports import write
from images.exports import assert_measures, assert_no_dose, choices, measure, write_export

LAYOUTS = {
    **{f"eclipse {form}": made.eclipse(form=form) for form in ("absolute", "relative", "differential")},
    "raystation": made.raystation(),
    "raystation 12, a file a structure": {f"{organ}.dvh": made.raystation([organ], "Unit") for organ in made.ORGANS},
    "monaco": made.monaco(),
    "monaco differential": made.monaco(differential=True),
    "tomotherapy": {"p1.csv": made.tomotherapy()},
    "planiq": made.planiq(),
    "slicer": {"p1/dvh.csv": made.slicer()},
    "brainlab": {"DVH exports/p1_dvh.txt": made.brainlab()},
    "pinnacle": made.pinnacle(),
}
EVEN_GY = np.linspace(20, 60, 100_001)
EQD2_GY = EVEN_GY * (EVEN_GY / 20 + 3) / 5


def mean(folder, structure="Rectum", physical=True, **options):
    return measure(folder, structure, ["Dmean"], physical, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_analytic_values(tmp_path, layout):
    write(tmp_path, LAYOUTS[layout])
    for physical, gy in ((True, EVEN_GY), (False, EQD2_GY)):
        expected = {"Dmean": gy.mean(), "D25": gy[75_000], "V45": 100 * (gy >= 45).mean(), "Dmax": gy[-1]}
        expected |= {f"gEUD{a}": np.mean(gy**a) ** (1 / a) for a in (-10, 0.5, 11)}
        row = measure(tmp_path, "Rectum", list(expected), physical, fractions=20)
        assert (row.pop("patient_id"), row.pop("problems")) == ("p1", "")
        assert row == pytest.approx(expected, rel=1e-3)
    row = measure(tmp_path, "Lungs", ["Dmean", "volume_cc", "V20cc"])
    if layout.startswith(("raystation", "tomotherapy")):
        assert_no_dose(row, "its volume is not given")
    else:
        assert [row["Dmean"], row["volume_cc"], row["V20cc"]] == pytest.approx([17.5, 4000, 1500])
    assert mean(tmp_path, "Lung_Contra")["Dmean"] == pytest.approx(10)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", ["eclipse absolute", "raystation", "monaco", "planiq"])
def test_saved_on_a_german_windows(tmp_path, layout, encoding):
    text = re.sub(r"(?<=\d)\.(?=\d)", ",", LAYOUTS[layout]).replace("\n", "\r\n")
    assert mean(write(tmp_path, text, encoding))["Dmean"] == pytest.approx(40)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (made.eclipse().partition("\n5000 ")[0], "stops at 49.5 Gy"),
        (made.raystation().partition("0\n3650")[0], "cut short"),
        (made.planiq().partition("7\t41.5")[0], "cut short"),
        (made.monaco(differential=True).partition("Rectum     32.25")[0], "cut short"),
        (made.monaco(differential=True).replace("63.75     0", "63.75     1e9", 1), "its unit is wrong"),
        (made.eclipse(form="differential").replace("]: 80.0", "]: N/A"), "its volume is not stated"),
        (made.eclipse(form="relative").replace("]: 80.0", "]: -80"), "not possible"),
        (made.eclipse().replace("Cover.[%]: 100.0", "Cover.[%]: 97.0"), "3% of it lies outside the dose grid"),
        (made.eclipse().replace("Dose [Gy]: 40.0", "Dose [Gy]: 45.0"), "the file states 45.00 Gy"),
        (made.eclipse().replace("Dose [cGy]", "Dose [Gy]"), "its unit is wrong"),
        (made.eclipse(form="relative").replace("63.000", "not defined"), "Export absolute dose"),
        (made.eclipse().replace("\n3000 ", "\n3000 1 "), "is not 3 numbers"),
        (made.eclipse() + made.eclipse("p2"), "several exports"),
        (made.raystation().replace("grid: 0%", "grid: 12 %"), "12% of it lies outside"),
        (made.raystation(name="Evaluation dose: EQD2"), "not the physical dose"),
        (made.monaco().replace("Dose Units: Gy", "Dose Units: %"), "Export absolute dose"),
        (made.planiq().replace("\n30\t60\t", "\n30\t\t"), "in place of a number"),
        (made.planiq().replace("\n30\t", "\n3\t"), "in rising order"),
        (made.planiq().replace("Volume (cc)", "Volume (%)"), "Check its unit"),
        (made.slicer().replace("\n30,", "\n30,1,2,"), "longer than the header"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_refusals(tmp_path, text, words):
    row = mean(write(tmp_path, text))
    assert_no_dose(row, words)


@given(st.sampled_from(["eclipse relative", "raystation", "monaco", "planiq"]), st.floats(0, 1), st.integers(1, 4000))
def test_a_file_with_a_piece_missing_never_crashes(tmp_path_factory, layout, place, length):
    text = LAYOUTS[layout]
    at = int(place * len(text))
    with suppress(InputError):
        table = fedntcp.extract(
            write(tmp_path_factory.mktemp("cut"), text[:at] + text[at + length :]), "PTV 70", "D50", True
        )
        assert all(60 < d50 < 70 or problem.endswith((".", "?")) for _, d50, problem in table.to_numpy())
        assert "Error" not in table.problems[0]


def test_saved_again_by_a_spreadsheet(tmp_path):
    assert mean(write(tmp_path, re.sub(r"(\S+)\t(\S+)", r'"\1";"\2"', made.raystation())))["Dmean"] == pytest.approx(40)
    header, rows = made.slicer().replace(",", ";").split("\n", 1)
    assert mean(write(tmp_path, f"My plan\n\n{header}\nGy;%\n{rows};;\nTotal;9\n"))["Dmean"] == pytest.approx(40)


def test_several_plans_are_neither_added_nor_guessed(tmp_path):
    write(tmp_path, made.eclipse(plans=(("Plan: A", 1), ("Plan: B", 0.5), ("Plan sum: All", 1.5))))
    assert_no_dose(mean(tmp_path), "several plans: 'A', 'B', 'All'")
    assert_no_dose(mean(tmp_path, patients=choices(tmp_path, plan="A + B")), "cannot be added")
    assert mean(tmp_path, patients=choices(tmp_path, plan="b"))["Dmean"] == pytest.approx(20)
    assert mean(tmp_path, patients=choices(tmp_path, plan="A", fractions="15 of 20"))["Dmean"] == pytest.approx(30)
    assert_no_dose(
        mean(tmp_path, "Rectum", False, fractions=30, patients=choices(tmp_path, plan="All")), "summed count"
    )
    accepted = mean(tmp_path, "Rectum", False, patients=choices(tmp_path, plan="All", fractions=30))
    assert accepted["Dmean"] == pytest.approx(1.5 * EQD2_GY.mean(), rel=1e-4)


def test_files_that_name_no_plan_are_each_one(tmp_path):
    write(tmp_path, {"p1/photons.txt": made.planiq(), "p1/protons.txt": made.brainlab().replace("50.000", "25.000", 1)})
    assert_no_dose(mean(tmp_path), "'photons.txt', 'protons.txt'")
    assert mean(tmp_path, patients=choices(tmp_path, plan="protons"))["Dmean"] == pytest.approx(20)


def test_eqd2_needs_the_fractions(tmp_path):
    assert_no_dose(mean(write(tmp_path / "a", made.monaco()), physical=False), "Add a column fractions")
    assert_no_dose(mean(tmp_path / "a", physical=False, fractions=2), "30 Gy a fraction")
    assert mean(write(tmp_path / "b", made.pinnacle()), physical=False)["Dmean"] == pytest.approx(EQD2_GY.mean(), 1e-4)
    assert_no_dose(mean(tmp_path / "b", fractions=35), "plan has 20 fractions")


def test_images_come_first_and_other_tables_are_no_patients(tmp_path):
    write_export(tmp_path / "first")
    clinical = "ID,age,sex,stage,Dose (Gy),Volume (cc)\n1,60,1,2,70,30\n"
    write(tmp_path, {"p1.txt": made.eclipse(), "first/plan.txt": made.planiq(), "clinical.csv": clinical})
    assert_measures(measure(tmp_path))


def test_a_changed_file_is_read_again(tmp_path):
    files, cache = made.pinnacle(), tmp_path / "cache"
    assert mean(write(tmp_path / "in", files), cache=cache)["Dmean"] == pytest.approx(40)
    write(tmp_path / "in", {"Data/roi0.csv": files["Data/roi0.csv"][:200]})
    assert_no_dose(mean(tmp_path / "in", cache=cache), "roi0.csv has no Points")


def test_a_site_joins_with_a_folder_of_exports(tmp_path):
    write(tmp_path, {"a.txt": made.eclipse(), "copy of a.txt": made.eclipse(), "dvh/p2.csv": made.tomotherapy()})
    (tmp_path / "table.csv").write_text("patient_id,y,fractions\np1,1,20\np2,0,20\np3,0,20\n")
    (tmp_path / "site.toml").write_text('name = "n"\nclinical = "table.csv"\nimages = "."')
    geud, wanted = Predictor("Rectum.gEUD4", "eqd2"), WholeDvh("Rectum", "physical")
    needs = DataNeeds("y", (geud,), {}, FeatureDefinition(), dvhs=(wanted,))
    for _ in ("computed", "cached"):
        cohort = build_cohort(read_site_file(tmp_path / "site.toml"), needs)
        assert cohort.patient_ids == ("p1", "p2")
        assert cohort.columns[geud] == pytest.approx(np.mean(EQD2_GY**4) ** 0.25, rel=1e-4)
        assert cohort.dvhs[wanted].geud_gy(1) == pytest.approx(40)
        assert geud.name in cohort.tabulated


def test_the_real_eclipse_export_agrees_with_what_it_states(shared_data):
    path = shared_data / "cohorts/dvh_exports/eclipse.txt"
    stated = {"LIVER": (1635.9, 7.070, 2.764, 56.342), "LEFT_KIDNEY": (195.7, 10.207, 7.031, 38.468)}
    for organ, expected in stated.items():
        row = measure(path, organ, ["volume_cc", "Dmean", "D50", "Dmax"])
        assert list(row.values())[1:-1] == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize(
    ("name", "organ", "metrics"),
    [
        ("brainlab.txt", "Brainstem", {"volume_cc": 24.549, "V4.375": 12.75}),  # its row for 10% of 43.75 Gy
        ("planiq.txt", "Brainstem", {"volume_cc": 24.523, "V1cc": 3.556}),
        ("slicer_rt.csv", "*Skull", {"volume_cc": 3449.52, "V0.5": 38.663147}),
    ],
)
def test_other_real_exports_give_the_values_that_they_list(shared_data, name, organ, metrics):
    row = measure(shared_data / "cohorts/dvh_exports" / name, organ, list(metrics))
    assert {name: row[name] for name in metrics} == pytest.approx(metrics)
