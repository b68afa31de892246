"""The physicist's page."""

import base64
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from fedntcp.synthetic.dicom_rt import DicomWriter, item
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.pages.check_page import write_check_page
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from images.exports import box, make_dose, write_export

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number in range(1, 13):
        writer = DicomWriter(f"p{number}")
        rois, dose = {"Lt Parotid": box(), HOSTILE: box()}, make_dose(writer=writer)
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
    lines = (
        " ".join(re.sub("<.*?>", " ", text).split()) for text in re.findall("<summary>(.*?)</summary>", page, re.S)
    )
    return {line.split()[1]: html.unescape(line) for line in lines}


def test_it_says_who_is_out_and_what_is_worth_a_look(site, tmp_path):
    page = page_of(site, tmp_path / "check.html", "Parotid_L.Dmean")
    said = summaries(page)
    for patient, pattern in {
        "p1": "out .*'Lt Parotid' is empty",
        "p2": "look .*volume of 52.5 cc is far from",
        "p3": "look .*exactly 0 Gy",
        "p4": "look .*47.00 Gy here, but 31.00 Gy",
        "p5": "out .*Gy a fraction",
        "p6": "out .*Outcome missing",
        "p7": "in p7$",
        "p12": "out .*No row in the clinical table",
        "p13": "out .*No dose or contours found",
    }.items():
        assert re.match(pattern, said[patient]), said[patient]
    assert "8 of 13 patients" in page
    assert page.count('<polyline class="stored"') == 1
    assert html.escape(HOSTILE) in page
    assert not re.search("<script|https?:", page)

    picture = np.array(Image.open(io.BytesIO(base64.b64decode(re.findall('base64,(.*?)"', page)[-1]))), int)
    rows, columns = np.nonzero(picture[:, :170, 2] - picture[:, :170, 0] > 100)
    assert (np.ptp(columns), np.ptp(rows)) == pytest.approx((20 * 176 / 150, 10 * 176 / 150), abs=2)


def test_without_a_study_the_images_decide(site, tmp_path):
    said = summaries(page_of(site, tmp_path / "check.html"))
    assert {patient for patient, line in said.items() if line.startswith("out")} == {"p1", "p5", "p12", "p13"}


def test_a_fault_that_stops_the_study_heads_the_page(site, tmp_path):
    page = page_of(site, tmp_path / "check.html", "Parotids.Dmean")
    assert "The study cannot run on these data" in page
    assert "Parotid_R: no ROI was found" in summaries(page)["p7"]


def test_a_table_alone_lists_its_patients_in_one_entry(site, tmp_path):
    page = page_of(site.model_copy(update={"images": None}), tmp_path / "check.html")
    assert "12 of 12 patients" in page and "p1 · p10 · p11" in page and 'class="patient"' not in page


def test_a_second_page_is_drawn_from_the_cache(site, tmp_path, monkeypatch):
    first = page_of(site, tmp_path / "check.html")
    monkeypatch.setattr("fedntcp_client.intake.images.workers._Worker", None)
    assert page_of(site, tmp_path / "check.html") == first


def test_a_patient_who_is_set_aside_is_out(site, tmp_path):
    needs = DataNeeds("xerostomia", (Predictor("Parotid_L.Dmean", "eqd2"),), {}, FeatureDefinition())
    write_check_page(site, needs, tmp_path / "check.html", protect=lambda cohort: cohort.without(["p7"]))
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert re.match("out .*Set aside because of an earlier study", summaries(page)["p7"])
    assert "7 of 13 patients" in page
