"""Which patients the check page flags, for other organs, regimens and formats than those of the browser's tests."""

import re
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from fedntcp.synthetic.dicom_rt import DicomWriter
from fedntcp_client.pages.check_page.comparison import flag_unusual
from fedntcp_client.pages.check_page.flags import Flag, FlagKind
from fedntcp_client.pages.check_page.inspection import Course, Inspection, OrganView
from images import dvh_exports
from images.check_pages import page_in, rows_of
from images.exports import PLANES, box, make_dose, right_box, write_export


def findings(folder, patients, *features):
    (folder / "clinical.csv").write_text("patient_id,event\n" + "".join(f"{patient},1\n" for patient in patients))
    (folder / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    if features:
        model = f'{{ kind = "logistic", predictors = {list(features)} }}'
        (folder / "study.toml").write_text(f'name = "s"\noutcome = "event"\nmodels.a = {model}')
    return {patient: row["Findings"] for patient, row in rows_of(page_in(folder)).items()}


@pytest.mark.parametrize(
    ("contours", "expected"),
    [
        (box(), "$"),
        (box(np.delete(np.arange(-20.0, 21, 2), [8, 9, 10])), "Missing slices. Heart has no contour over 6 mm of its"),
        (box(np.delete(np.arange(-20.0, 21, 2), [3, 12])), "Missing slices. .* over 4 mm of its length in 2 places"),
        (box() + box([0, 3], x=(-20, -15), y=(0, 5)), "Stray island. Heart has an island of 0.15 cc, 2[456] mm away"),
        (box() + box([33, 36], x=(15, 20), y=(0, 5)), "Stray island. Heart has an island of 0.15 cc, 2[012] mm away"),
        (box() + box([0, 3], x=(2, 6), y=(0, 5)), "$"),
        (box() + right_box(), r"Contour in separate parts. Heart has 2 separate parts \(4.2 cc, 4.2 cc\).$"),
    ],
)
def test_a_contour_shows_its_own_faults(tmp_path, contours, expected):
    write_export(tmp_path / "images" / "p1", {"Heart": contours})
    assert re.match(expected, findings(tmp_path, ["p1"])["p1"])


def test_both_glands_in_one_roi_are_no_fault(tmp_path):
    write_export(tmp_path / "images" / "p1", {"Parotids": box() + right_box()})
    assert findings(tmp_path, ["p1"], "Parotids.Dmean") == {"p1": ""}


def test_one_patient_alone_shows_a_shifted_gland_and_an_implausible_fraction_size(tmp_path):
    rois = {"Parotid_L": box(y=(-35, -25)), "Parotid_R": right_box()}
    write_export(tmp_path / "images" / "p1", rois, RP=DicomWriter("p1").plan([5]))
    said = findings(tmp_path, ["p1"])["p1"]
    assert "66.7 Gy in 5 fractions, as only stereotactic" in said and "lies 35 mm from its usual position" in said


@pytest.mark.parametrize(
    ("offsets", "is_flagged"),
    [([0, 5, 10, 15, 20, 40, 45, 50, 55, 60], True), ([0, 10, 20, 25, 30, 35, 40, 50, 60], False)],
)
def test_a_dose_that_lacks_slices_is_told_from_one_with_thicker_slices(tmp_path, offsets, is_flagged):
    write_export(tmp_path / "images" / "p1", RD=make_dose(offsets=offsets))
    assert ("two slices of the dose lie 20 mm apart" in findings(tmp_path, ["p1"])["p1"]) is is_flagged


@pytest.mark.parametrize(("metric", "is_flagged"), [("Dmean", False), ("Dmin", True), ("D98", True)])
def test_a_small_patch_without_dose_is_flagged_where_it_decides_a_value(tmp_path, metric, is_flagged):
    dose = make_dose()
    pixels = dose.pixel_array.copy()
    pixels[10:, 8:, 18:] = 0
    dose.PixelData = pixels.tobytes()
    write_export(tmp_path / "images" / "p1", RD=dose)
    assert ("exactly 0 Gy" in findings(tmp_path, ["p1"], f"Parotid_L.{metric}")["p1"]) is is_flagged
    assert "exactly 0 Gy" in (tmp_path / "check.html").read_text(encoding="utf-8")


def test_a_lone_organ_is_placed_by_the_dose(tmp_path):
    for number in range(6):
        rois = {"Larynx": box(PLANES + (0 if number else 30))}
        write_export(tmp_path / "images" / f"p{number}", rois, writer=DicomWriter(f"p{number}"))
    said = findings(tmp_path, [f"p{number}" for number in range(6)])
    assert "30 mm from its usual position relative to the high-dose region, mainly towards the head" in said.pop("p0")
    assert not any(said.values())


def test_an_organ_less_its_target_is_shown_by_side_and_judged_as_it_was_drawn(tmp_path):
    rois = {"Parotid_L": box(), "Parotid_R": right_box(), "PTV": box([-3, 0, 3], x=(0, 40), y=(-10, 20))}
    write_export(tmp_path / "images" / "p1", rois)
    assert findings(tmp_path, ["p1"], "Parotids-PTV.Dmean") == {"p1": ""}
    row = rows_of(page_in(tmp_path))["p1"]
    assert [float(row[f"Parotid_{side}-PTV volume cc"]) for side in "LR"] == pytest.approx([2.4, 4.2], abs=0.05)


@pytest.mark.parametrize("export", [dvh_exports.eclipse(), dvh_exports.raystation()], ids=["eclipse", "raystation"])
def test_patients_with_only_dvhs_have_their_values_and_the_check_of_their_fractions(tmp_path, export):
    for number in range(6):
        (tmp_path / "images").mkdir(exist_ok=True)
        (tmp_path / "images" / f"p{number}.txt").write_text(export.replace("p1", f"p{number}"), encoding="utf-8")
    (tmp_path / "clinical.csv").write_text("patient_id,fractions\np0,5\n" + "".join(f"p{n},20\n" for n in range(1, 6)))
    (tmp_path / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    rows = rows_of(page := page_in(tmp_path))
    assert "The plan has 5 fractions, where 20 fractions are usual" in rows.pop("p0")["Findings"]
    even_gy = np.linspace(20, 60, 10_001)
    for row in rows.values():
        assert row["Status"] == "In"
        assert float(row["Rectum mean dose EQD2, Gy"]) == pytest.approx(
            np.mean(even_gy * (even_gy / 20 + 3) / 5), abs=0.05
        )
    assert "For 6 patients, only DVHs were exported" in page and "<polyline" in page and "<figure" not in page


def settled_page(folder, column, choice):
    (folder / "clinical.csv").write_text("patient_id,event\np1,1\n")
    (folder / "patients.csv").write_text(f"patient_id,{column}\np1,{choice}\n")
    (folder / "site.toml").write_text(
        'name = "north"\nclinical = "clinical.csv"\nimages = "images"\nimaging.patients = "patients.csv"\n'
    )
    return page_in(folder)


def test_the_peak_of_two_phases_is_that_of_their_sum(tmp_path):
    writer = DicomWriter("p1")
    boost = make_dose(0.5, plan="Boost")
    boost.PixelData = boost.pixel_array[::-1, ::-1, ::-1].tobytes()
    write_export(tmp_path / "images" / "p1", RD2=boost, RP2=writer.plan([10], "Boost"))
    row = rows_of(settled_page(tmp_path, "plan", "Plan + Boost"))["p1"]
    assert (row["Fractions"], float(row["Highest dose physical, Gy"])) == (
        "35",
        pytest.approx(66.7 + 13.3 / 2, abs=0.02),
    )


def test_the_scale_of_brachytherapy_ends_at_the_organs_and_not_at_the_source(tmp_path):
    writer, dose_gy = DicomWriter("p1"), np.full((10, 10, 10), 30.0)
    dose_gy[0, 0, 0] = 3000
    plan = writer.plan([5])
    plan.BrachyTreatmentType, plan.FractionGroupSequence[0].NumberOfBrachyApplicationSetups = "HDR", 1
    write_export(tmp_path / "images" / "p1", RP=plan, RD=writer.dose(dose_gy, [-45] * 3, [10] * 3, bits=32))
    page = settled_page(tmp_path, "fractions", "5 of 5")
    assert re.findall('y="27">(.*?)<', page)[-1] == "30" and "Doses above the scale" in page
    assert rows_of(page)["p1"]["Status"] == "In"


def flagged(inspections):
    flag_unusual(inspections)
    return {index: {flag.kind for flag in seen.flags} for index, seen in enumerate(inspections) if seen.flags}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("regimens", "wrong_peaks_gy", "wrong_counts"),
    [
        ([(70, 35), (66, 33), (60, 30)], [98, 50], [(74, 5), (74, 5), (70, 20)]),
        ([(70, 35), (55, 20), (30, 10)], [43, 110], [(74, 2), (32, 35)]),
        ([(40, 15), (26, 5)], [10, 80], [(28, 15), (42, 5)]),
        ([(78, 39), (36.25, 5)], [56], [(82, 5), (38, 39)]),
    ],
)
def test_a_plan_is_judged_against_the_regimens_of_its_site(seed, regimens, wrong_peaks_gy, wrong_counts):
    rng = np.random.default_rng(seed)
    plans = [(peak_gy, regimens[0][1]) for peak_gy in wrong_peaks_gy] + wrong_counts
    plans += [(gy * rng.uniform(1.04, 1.1), count) for gy, count in regimens * rng.integers(15, 200)]
    found = flagged([Inspection([], Course(peak_gy, None, count, False, False)) for peak_gy, count in plans])
    kinds = [FlagKind.HIGHEST_DOSE] * len(wrong_peaks_gy) + [FlagKind.FRACTIONS] * len(wrong_counts)
    assert found == {index: {kind} for index, kind in enumerate(kinds)}


def with_organ(structure, flags=(), **values):
    view = OrganView(structure, structure, False, **values)
    return Inspection([], organs=[view], flags=[Flag(kind, "", structure) for kind in flags])


def test_the_hearts_of_left_and_right_breast_patients_are_all_ordinary():
    rng = np.random.default_rng(0)
    means_gy = [45, *rng.uniform(0.3, 1, 140), *rng.uniform(3, 14, 60)]
    assert flagged([with_organ("Heart", mean_gy=mean_gy) for mean_gy in means_gy]) == {0: {FlagKind.MEAN_DOSE}}


@pytest.mark.parametrize(
    ("structure", "kind", "count", "expected"),
    [
        ("Glnd_Thyroid", FlagKind.PARTS, 2, 2),
        ("Glnd_Thyroid", FlagKind.PARTS, 12, 0),
        ("Glnd_Thyroid", FlagKind.MISSING_SLICES, 12, 12),
        ("PTV nodes", FlagKind.MISSING_SLICES, 12, 0),
    ],
)
def test_parts_are_not_flagged_where_a_structure_commonly_has_them(structure, kind, count, expected):
    assert len(flagged([with_organ(structure, [kind] * (number < count)) for number in range(40)])) == expected


def openkbp_site(data, folder, sources):
    for source in sources:
        for file in (data / source).glob("*/*"):
            (folder / "images" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / "images" / file.parent.name / file.name)
    pd.concat(pd.read_csv(data / source / "clinical.csv") for source in sources).to_csv(
        folder / "clinical.csv", index=False
    )
    (folder / "site.toml").write_text('name = "openkbp"\nclinical = "clinical.csv"\nimages = "images"\n')


@pytest.mark.slow
def test_at_most_one_in_ten_real_anatomies_is_flagged_and_errors_planted_in_them_are(shared_data, tmp_path):
    openkbp_site(shared_data / "openkbp", tmp_path, ["north", "south", "west"])
    rows = rows_of(page := page_in(tmp_path))
    ordinary = [patient for patient, row in rows.items() if row["Status"] == "In"]
    assert len(rows) == 155 and len(ordinary) >= 0.9 * 155 and "no CT" not in page

    def shifted(voxels, affine):
        affine[:3, 3] += shift_mm
        return voxels

    def without_three_slices(voxels, affine):
        axis = int(np.abs(affine[2, :3]).argmax())
        middle = int(np.median(np.nonzero(voxels)[axis]))
        np.moveaxis(voxels, axis, 0)[middle - 1 : middle + 2] = 0
        return voxels

    def with_an_island(voxels, affine):
        inside = np.argwhere(voxels)
        far = inside.mean(axis=0) + np.linalg.solve(affine[:3, :3], [45, 0, 0])
        voxels[tuple(slice(at, at + 2) for at in far.astype(int))] = 1
        return voxels

    errors = [
        ("dose", lambda voxels, _: voxels * (98 / voxels.max()), None, "The highest dose is 98.0 Gy"),
        ("dose", lambda voxels, _: voxels * (50 / voxels.max()), None, "The highest dose is 50.0 Gy"),
        ("Parotid_L", without_three_slices, None, "Missing slices. Parotid_L"),
        ("Bone_Mandible", without_three_slices, None, "Missing slices. Bone_Mandible"),
        ("Parotid_L", with_an_island, None, "Stray island. Parotid_L"),
        *(("Parotid_R", shifted, 35 * way, "Unusual position. Parotid_R") for way in (*np.eye(3), *-np.eye(3))),
    ]
    for patient, (name, change, shift_mm, _) in zip(ordinary, errors, strict=False):  # noqa: B007 (shifted reads it)
        image = nibabel.load(path := tmp_path / "images" / patient / f"{name}.nii.gz")
        affine = image.affine.copy()
        nibabel.save(nibabel.Nifti1Image(change(image.get_fdata(dtype=np.float32), affine), affine), path)
    rows = rows_of(page_in(tmp_path))
    for patient, (*_, expected) in zip(ordinary, errors, strict=False):
        assert expected in rows[patient]["Findings"], (patient, expected, rows[patient]["Findings"])
