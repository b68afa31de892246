"""A CT that is not in Hounsfield units reaches no network."""

import numpy as np
import pytest
import SimpleITK as sitk

from fedntcp.synthetic.anatomy import Anatomy
from fedntcp.synthetic.dicom_rt import save
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_common.dosimetry.hounsfield import require_hounsfield_units
from fedntcp_common.dosimetry.problems import NotComputable
from images.exports import WRITER, write_export

FAULTS = {
    "stored values": lambda hu: hu + 1024,
    "stored values with an intercept of 1000": lambda hu: np.maximum(hu + 1000, 0),
    "intercept applied twice": lambda hu: hu - 1024,
    "intercept applied twice, and clipped": lambda hu: np.maximum(hu - 1024, -1024),
    "normalised": lambda hu: (hu - hu.mean()) / hu.std(),
    "windowed": lambda hu: hu.clip(-160, 240),
}


def simulated_scan(field_mm):
    across = np.linspace(-field_mm / 2, field_mm / 2, 96)
    z, y, x = np.meshgrid(np.arange(-60, 40, 5.0), across, across, indexing="ij")
    rng = np.random.default_rng(0)
    return Anatomy.draw(rng).ct_hu(x, y, z) + rng.normal(0, 15, x.shape)


def padded(ct, padding):
    """Outside the scanner's round field."""
    y, x = np.ix_(*(np.linspace(-1, 1, size) for size in ct.shape[1:]))
    return ct if padding is None else np.where(x**2 + y**2 > 1, padding, ct)


def assert_only_hounsfield_units_pass(hu):
    for padding in (None, -1000, -2000, -3024):
        require_hounsfield_units(padded(hu, padding))
        for name, fault in FAULTS.items():
            if padding == -1000 and name in ("normalised", "windowed"):
                continue  # it would be a patient who fills the field, with air in the corners
            with pytest.raises(NotComputable, match="not in Hounsfield units"):
                require_hounsfield_units(padded(fault(hu), padding))
                pytest.fail(f"{name}, with padding {padding}")


@pytest.mark.parametrize("field_mm", [200, 350, 600])
def test_simulated_scans(field_mm):
    assert_only_hounsfield_units_pass(simulated_scan(field_mm))


def test_a_scan_whose_round_field_lies_off_centre():
    require_hounsfield_units(np.pad(padded(simulated_scan(400), -3024), ((0, 0), (0, 40), (0, 40)), "minimum"))


def test_real_scans(shared_data):
    for path in sorted(shared_data.glob("openkbp/west/*/ct.nii.gz")):
        hu = sitk.GetArrayFromImage(sitk.ReadImage(path)).astype(np.float32)
        assert_only_hounsfield_units_pass(hu)
        assert_only_hounsfield_units_pass(np.pad(hu[::3], ((0, 0), (35, 35), (35, 35)), constant_values=-1000))


@pytest.mark.parametrize(("intercept", "words"), [(0, "intercept was not applied"), (-2048, "applied twice")])
def test_a_ct_with_a_wrong_intercept_is_a_problem_for_whatever_reads_it(tmp_path, intercept, words):
    hu = simulated_scan(300)
    hu[0, 48, 48] = 2000  # a tooth
    for number, image in enumerate(WRITER.ct_slices(hu, (0, 0, 0), (5, 3, 3))):
        image.update({"RescaleIntercept": intercept, "PixelRepresentation": 1})
        image.PixelData = padded(hu + 1024, -2000)[number].astype("<i2").tobytes()
        save(tmp_path, **{f"CT{number}": image})
    case = Case(discover([write_export(tmp_path)], None).sources("p1", PatientChoices(), None), Reading({}, "Gy"))
    with pytest.raises(NotComputable, match=words):
        _ = case.ct_hu
