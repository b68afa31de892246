"""The physicist's page."""

import html
import re
from datetime import date

import numpy as np
import pytest

from fedntcp.synthetic.dicom_rt import DicomWriter, item
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.pages.check_page import write_check_page
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from images.check_pages import rows_of
from images.exports import box, box_eqd2, make_dose, write_export

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number in range(1, 13):
        writer = DicomWriter(f"p{number}")
        rois, dose = {"Lt Parotid": box(), HOSTILE: box(), "Parotid_R_PRV": box()}, make_dose(writer=writer)
        if number == 1:
            rois["Lt Parotid"] = []
        elif number == 2:
            rois["Lt Parotid"] = box(x=(-10, 40), y=(-20, 30))
        elif number == 3:
            dose.PixelData = (dose.pixel_array * (np.arange(23) < 17)).astype("<u2").tobytes()
        elif number == 4:
            dose.ReferencedStructureSetSequence = [item(ReferencedSOPInstanceUID=writer.uid_of("Structures"))]
            stored = item(DVHType="CUMULATIVE", DoseUnits="GY", DVHDoseScaling=1, DVHData=[30, 4, 2, 4])
            stored.DVHReferencedROISequence = [item(ReferencedROINumber=1)]
            dose.DVHSequence = [stored]
        write_export(
            folder / "images" / str(number), rois, writer=writer, RD=dose, RP=writer.plan([1 if number == 5 else 25])
        )
    rows = "".join(f"p{number},{'' if number == 6 else number % 2}\n" for number in (*range(1, 12), 13))
    (folder / "clinical.csv").write_text(f"patient_id,xerostomia\n{rows}")
    (folder / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    return read_site_file(folder / "site.toml")


def page_of(site, path, *features):
    predictors = tuple(Predictor(name, "eqd2") for name in features)
    write_check_page(site, DataNeeds("xerostomia", predictors, {}, FeatureDefinition()) if features else None, path)
    return path.read_text(encoding="utf-8")


def summaries(page):
    return {patient: f"{row['Status']} {row['Findings']}".strip() for patient, row in rows_of(page).items()}


def test_it_says_who_is_out_and_what_is_worth_a_look(site, tmp_path):
    page = page_of(site, tmp_path / "check.html", "Parotid_L.Dmean")
    said = summaries(page)
    for patient, pattern in {
        "p1": "Out .*'Lt Parotid' is empty",
        "p2": "Check .*volume of 52.5 cc, and the median at this site is 4.2 cc",
        "p3": "Check .*exactly 0 Gy",
        "p4": "Check .*47.00 Gy here, but 31.00 Gy",
        "p5": "Out .*Gy a fraction",
        "p6": "Out Outcome missing",
        "p7": "In$",
        "p12": "Out No row in the clinical table",
        "p13": "Out No dose or contours found",
    }.items():
        assert re.match(pattern, said[patient]), said[patient]
    assert "8 of 13 patients" in page
    assert page.count('<polyline class="stored"') == 1
    assert html.escape(HOSTILE) in page
    assert HOSTILE not in page and not re.search("https?:", page)
    assert "There is no CT to show for any patient" in page


def test_it_shows_the_values_that_the_study_will_use_and_names_it(site, tmp_path):
    predictors = (Predictor("Parotid_L.Dmean", "eqd2"), Predictor("Parotid_L.Dmean", "physical"))
    needs = DataNeeds("xerostomia", predictors, {}, FeatureDefinition(alpha_beta_gy=10))
    write_check_page(site, needs, tmp_path / "check.html", study_name="dry-mouth")
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    row, eqd2_gy = rows_of(page)["p7"], (5 * box_eqd2(1, 25) + 7 * 47) / 12
    assert (row["Fractions"], row["Outcome"], row["Parotid_L volume cc"]) == ("25", "yes", "4.20")
    assert float(row["Parotid_L.Dmean EQD2, Gy"]) == pytest.approx(eqd2_gy, abs=0.02)
    assert float(row["Parotid_L.Dmean physical, Gy"]) == pytest.approx(47, abs=0.02)
    assert float(row["Highest dose physical, Gy"]) == pytest.approx(40 + 0.3 * 44 + 0.2 * 45 + 0.1 * 45, abs=0.02)
    assert f'<td class="number">47.00<td class="number">{row["Parotid_L.Dmean EQD2, Gy"]}' in page
    assert "<b>dry-mouth</b>" in page and f'datetime="{date.today()}' in page and "α/β = 10 Gy" in page


def test_without_a_study_the_images_decide(site, tmp_path):
    said = summaries(page_of(site, tmp_path / "check.html"))
    assert {patient for patient, line in said.items() if line.startswith("Out")} == {"p1", "p5", "p12", "p13"}


def test_a_fault_that_stops_the_study_heads_the_page(site, tmp_path):
    page = page_of(site, tmp_path / "check.html", "Parotids.Dmean")
    assert "The study cannot run on these data" in page
    assert "Parotid_R: no ROI was found" in summaries(page)["p7"]
    assert "PRV" not in summaries(page)["p7"], "a margin structure is never offered for its organ"


def test_a_table_alone_lists_its_patients(site, tmp_path):
    page = page_of(site.model_copy(update={"images": None}), tmp_path / "check.html")
    assert "12 of 12 patients" in page and len(rows_of(page)) == 12 and "no CT" not in page


def test_a_second_page_is_drawn_from_the_cache(site, tmp_path, monkeypatch):
    first = re.sub("<time.*?/time>", "", page_of(site, tmp_path / "check.html"))
    monkeypatch.setattr("fedntcp_client.intake.images.workers._Worker", None)
    assert re.sub("<time.*?/time>", "", page_of(site, tmp_path / "check.html")) == first


def test_a_patient_who_is_set_aside_is_out(site, tmp_path):
    needs = DataNeeds("xerostomia", (Predictor("Parotid_L.Dmean", "eqd2"),), {}, FeatureDefinition())
    write_check_page(site, needs, tmp_path / "check.html", protect=lambda cohort: cohort.without(["p7"]))
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert re.match("Out Set aside because of an earlier study", summaries(page)["p7"])
    assert "7 of 13 patients" in page
