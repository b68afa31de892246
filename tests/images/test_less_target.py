"""An organ less a target, and ROIs with a margin."""

import numpy as np
import pytest

from fedntcp_common.dosimetry.roi_names import compound_name, is_derived, standard_name
from images import dvh_exports as made
from images.exports import (
    PLANES,
    assert_measures,
    assert_no_dose,
    box,
    choices,
    circle,
    measure,
    right_box,
    write_export,
)
from images.test_roi_names import NAMES

LUNGS = {"Lung L": box(), "Lung R": right_box()}
GTV = box(x=(24.3, 40), y=(-5, 15))
"""It takes 5.7 mm off the left lung, which leaves 3.003 cc at 46.145 Gy."""
LESS_GTV = {"volume_cc": 7.203, "mean_gy": (3.003 * 46.145 + 4.2 * 35) / 7.203}


@pytest.mark.parametrize(
    "rois",
    [
        LUNGS | {"GTV": GTV, "GTV+5mm": box(x=(19, 45)), "PTV": box()},
        LUNGS | {"GTVp": box(x=(24.3, 28), y=(-5, 15)), "gtv_n": box(x=(26, 40), y=(-5, 15))},
        {"Lungen": box() + right_box(), "GTV": GTV},
        LUNGS | {"Lung L": box(x=(10, 24.3)), "GTV": GTV},
        {"Both lungs minus GTV": box(x=(10, 24.3)) + right_box()},
        LUNGS | {"Lungs-GTV": box(x=(10, 24.3)) + right_box(), "GTV": box()},
    ],
    ids=["subtracted", "two targets", "one ROI", "drawn around it", "spelled otherwise", "its own ROI"],
)
def test_lungs_less_the_gtv(tmp_path, rois):
    assert_measures(measure(write_export(tmp_path, rois), "Lungs-GTV"), **LESS_GTV)


def test_a_target_inside_the_organ_leaves_a_hole(tmp_path):
    write_export(tmp_path, {"Heart": box(), "PTV_70": box(PLANES[2:5], x=(12, 18), y=(2, 8)), "PTV_54": box()})
    assert_measures(measure(tmp_path, "Heart-PTV_70"), 4.2 - 0.324, (4.2 * 47 - 0.324 * 45.5) / 3.876)


@pytest.mark.parametrize(("radii", "left_mm"), [((12, 8), 8), ((12, 16), 12)], ids=["inside", "outside"])
def test_a_target_that_shares_the_organs_surface(tmp_path, radii, left_mm):
    ring = [circle(z, radius) for z in PLANES for radius in radii]
    write_export(tmp_path, {"Heart": [circle(z, 12) for z in PLANES], "GTV": ring})
    radius_mm = np.sqrt(measure(tmp_path, "Heart-GTV")["volume_cc"] / 0.021 / np.pi)
    assert radius_mm == pytest.approx(left_mm, abs=0.2)
    assert_no_dose(measure(tmp_path, "Heart-PTV", roi_names={"PTV": "Heart"}), "nothing of it is left")


def test_a_target_in_doubt_is_for_the_site_to_name(tmp_path):
    write_export(tmp_path, LUNGS | {"GTVp": GTV, "GTV old": box(), "Node": box(x=(35, 40))})
    assert_no_dose(measure(tmp_path, "Lungs-GTV"), "GTV: it could be any of 'GTVp', 'GTV old'")
    assert_no_dose(measure(tmp_path, "Lungs-CTV"), "CTV: no ROI was found")
    assert_measures(measure(tmp_path, "Lungs-GTV", roi_names={"GTV": "GTVp + Node"}), **LESS_GTV)
    assert_measures(measure(tmp_path, "Lungs-GTV", patients=choices(tmp_path, GTV="GTVp")), **LESS_GTV)
    assert_measures(measure(tmp_path, "Lungs-GTV", patients=choices(tmp_path, GTV="removed")), 8.4, 41)


def test_dvhs_cannot_be_subtracted(tmp_path):
    made.write(tmp_path, made.eclipse().replace("PTV 70", "GTV").replace("Rectum", "Lungs-PTV"))
    row = measure(tmp_path, "Lungs-GTV")
    assert_no_dose(row, "Export its own DVH")
    assert "PTV" not in row["problems"]
    made.write(tmp_path, made.eclipse().replace("Rectum", "Lunge gesamt ohne GTV"))
    assert_measures(measure(tmp_path, "Lungs-GTV"), 80, 40)


MARGINS = ["{}_PRV", "PRV {}", "{}+3mm", "{} 5 mm", "{}_03", "{}_opt", "{} ring", "z{}", "_{}", "{}-PTV", "{}PRV05"]


@pytest.mark.parametrize("organ", ["Parotid_L", "SpinalCord", "Lungs", "Lungs-GTV", "Pituitary"])
def test_a_margin_is_neither_matched_nor_offered(tmp_path, organ):
    names = [own.format(organ) for own in MARGINS]
    write_export(tmp_path, {name: box() for name in [*names, "Lips"]})
    for patients in (None, choices(tmp_path, Parotid_L="Parotid_L_")):
        row = measure(tmp_path, organ, patients=patients)
        assert np.isnan(row["Dmean"])
        assert not [name for name in names if name in row["problems"]]


def test_an_organs_own_name_is_never_taken_for_a_margin():
    names = [name for organ in filter(None, NAMES) for name in NAMES[organ].split("|")]
    assert not list(filter(is_derived, [*names, "Laringe", "Optic nerve L", "Zunge", "Parotid L new"]))


def test_names_of_the_organs_of_the_shipped_models():
    names = {"Пищевод": "Esophagus", "Sydän": "Heart", "Enddarm": "Rectum", "直肠": "Rectum", "左肺": "Lung_L"}
    names |= {"Štítná žláza": "Glnd_Thyroid", "Sköldkörtel": "Glnd_Thyroid", "Πνεύμονας δεξιά": "Lung_R"}
    names |= {"Rectum wall": None, "Anorectum": None, "Parathyroid": None, "Thyroid cartilage": None}
    assert {name: standard_name(name) for name in names} == names
    names = {"Lung_total": "Lungs", "Lung L+R": "Lungs", "Poumons - GTV": "Lungs-GTV", "Lt lung-ptv": "Lung_L-PTV"}
    names |= {"Lung": None, "Lung-GTV": None, "Lungs+GTV": None, "Lungs-GTV+5": None, "_Lungs": None}
    assert {name: compound_name(name) for name in names} == names
