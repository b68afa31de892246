"""Cohorts whose dose metrics come from image files."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk

from fedntcp.synthetic.dicom_rt import DicomWriter
from fedntcp_common.io.errors import InputError
from images.exports import write_export
from tables.cohorts import reasons, records, values

MEAN = "Parotid_L.Dmean"
DOSES_GY = {"001": 60, "002": 30, "HN3": 45, "extra": 10}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Uniform doses, so that each mean is known exactly. Patient `bare` has an empty contour."""
    folder = tmp_path_factory.mktemp("images")
    for patient, dose_gy in (DOSES_GY | {"bare": 20}).items():
        mask = np.zeros((12, 12, 12), np.uint8)
        mask[3:9, 3:9, 3:9] = patient != "bare"
        (folder / patient).mkdir()
        for name, array in {"dose": np.full(mask.shape, dose_gy, np.float32), "Parotid_L": mask}.items():
            image = sitk.GetImageFromArray(array)
            image.SetSpacing((3, 3, 3))
            sitk.WriteImage(image, folder / patient / f"{name}.nii.gz")
    return f"images = '{folder}'\n"


def test_each_patient_gets_their_own_dose_and_fractions(load, images):
    table = "patient_id,y,x,fractions\nhn3,1,7,15\n002,0,8,30\n001,1,9,30\n"
    steps = []
    cohort = load(table, [MEAN, "x"], site=images, progress=lambda *step: steps.append(step))
    eqd2 = [pytest.approx(dose) for dose in (60, 24, 54)]
    assert records(cohort) == [("001", True, eqd2[0], 9), ("002", False, eqd2[1], 8), ("hn3", True, eqd2[2], 7)]
    assert (cohort.image_ids, cohort.images_without_row) == (("001", "002", "HN3"), ("bare", "extra"))
    assert (cohort.tabulated, steps[-1]) == ((), (3, 3))


def test_each_kind_of_bad_patient_is_excluded(load, images):
    table = "patient_id,y,fractions\n001,1,30\n2,0,30\nHN3,1,\nbare,0,30\nextra,0,2.5\n"
    cohort = load(table, [MEAN], site=images)
    assert cohort.patient_ids == ("001",)
    assert reasons(cohort) == {
        "2": "NO_IMAGES",
        "HN3": "IMAGE_PROBLEM",
        "bare": "IMAGE_PROBLEM",
        "extra": "INVALID_VALUE",
    }
    assert "The images have '002'" in cohort.exclusions[0].detail


def test_a_dose_feature_that_no_model_uses_excludes_nobody(load, images):
    table = "patient_id,y,x,fractions\n001,1,1,30\n2,0,2,30\nHN3,1,3,\nbare,0,4,30\nextra,0,5,2.5\n"
    described = [MEAN, "Parotid_R.Dmean"]
    cohort = load(table, ["x", *described], site=images, optional=described)
    _, left, right = cohort.columns.values()
    assert (len(cohort.patient_ids), cohort.exclusions) == (5, ())
    assert left == pytest.approx([60, *[np.nan] * 4], nan_ok=True)
    assert np.isnan(right).all()
    assert "001 stays in" in cohort.notes[0]


def test_an_organ_that_is_only_described_spares_the_patients_of_a_modelled_one(load, images):
    table = "patient_id,y,fractions\n001,1,30\n002,0,30\nbare,0,30\n"
    cohort = load(table, [MEAN, "Parotid_R.Dmean"], site=images, optional=["Parotid_R.Dmean"])
    assert (cohort.patient_ids, reasons(cohort)) == (("001", "002"), {"bare": "IMAGE_PROBLEM"})


def test_leading_zeros_are_ignored_only_on_request(load, images):
    table = "patient_id,y\n1,1\n2,0\n"
    with pytest.raises(InputError, match=r"no ID, such as '1'.*The images have '001'.*ignore_leading_zeros"):
        load(table, [MEAN], site=images, dose="physical")
    cohort = load(table, [MEAN], site=images + "table.ignore_leading_zeros = true", dose="physical")
    assert values(cohort) == pytest.approx([60, 30])


def test_a_metric_that_no_patient_has_is_one_error(load, images):
    table = "patient_id,y\n001,1\n002,0\n"
    with pytest.raises(InputError, match=r"none of the 2 patients.*fraction"):
        load(table, [MEAN], site=images)
    with pytest.raises(InputError, match=r"'Bone_Mandible\.D30' could be computed for none"):
        load(table, [MEAN, "Bone_Mandible.D30"], site=images, dose="physical")


def test_a_folder_without_images_is_one_error(load, tmp_path):
    with pytest.raises(InputError, match=tmp_path.name):
        load("patient_id,y\n001,1\n", [MEAN], site=f"images = '{tmp_path}'")


def test_openkbp_needs_no_declarations(load, shared_data):
    folder = shared_data / "openkbp" / "west"
    cohort = load(
        folder / "clinical.csv", ["Bone_Mandible.D30", "extractions"], site=f"images = '{folder}'", outcome="orn"
    )
    with (folder / "clinical.csv").open(newline="") as file:
        rows = sorted((row["patient_id"], row["orn"] == "1", int(row["extractions"])) for row in csv.DictReader(file))
    assert [(patient, orn, extractions) for patient, orn, _, extractions in records(cohort)] == rows
    assert all(0 < d30_gy < 80 for _, _, d30_gy, _ in records(cohort))


def test_a_phase_that_was_not_exported_is_noticed_in_physical_dose_too(load, tmp_path):
    for name in ("p1", "p2"):
        write_export(tmp_path / name, writer=DicomWriter(name))
    cohort = load("patient_id,y,fractions\np1,1,25\np2,0,35\n", [MEAN], site=f"images = '{tmp_path}'", dose="physical")
    assert reasons(cohort) == {"p2": "IMAGE_PROBLEM"}
