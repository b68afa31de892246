"""Real exports and analytic shapes, against values that this code did not produce."""

import numpy as np
import pandas as pd
import pydicom
import pytest

import fedntcp
from fedntcp_client.intake.dicom.dose_files import read_dose_gy, read_stored_dvhs
from images.exports import assert_no_dose, measure

HEAD_AND_NECK = {
    "head-neck": {
        "Parotid_L": (30.94, 23.62),
        "Parotid_R": (30.20, 54.73),
        "Glnd_Submand_L": (7.28, 31.07),
        "Glnd_Submand_R": (5.38, 69.46),
        "Bone_Mandible": (96.17, 40.36),
        "Cavity_Oral": (80.53, 25.18),
    },
    "head-neck-three-phases": {"Parotid_L": (25.71, 19.98), "Parotid_R": (23.17, 24.60), "Cavity_Oral": (68.56, 18.27)},
}


@pytest.mark.parametrize("case", HEAD_AND_NECK)
def test_head_and_neck_volumes_and_means(shared_data, case):
    (row,) = fedntcp.extract(shared_data / "dicom" / case, HEAD_AND_NECK[case], physical=True).to_dict("records")
    assert row["problems"] == ""
    for organ, (volume_cc, mean_gy) in HEAD_AND_NECK[case].items():
        assert row[f"{organ}.volume_cc"] == pytest.approx(volume_cc, rel=0.01)
        assert row[f"{organ}.Dmean"] == pytest.approx(mean_gy, abs=0.15)


def test_breast_means_match_the_planning_system(shared_data):
    folder, means_gy = shared_data / "dicom/breast-stored-dvh", {"Heart": 0.643, "Lt Lung": 0.904, "Breast": 5.609}
    for name, mean_gy in (means_gy | {"Tumor Bed": 14.286}).items():
        assert measure(folder, name)["Dmean"] == pytest.approx(mean_gy, rel=0.015)
    stored_gy = [
        np.trapezoid(percent, dose_gy) / 100 for dose_gy, percent in read_stored_dvhs(folder / "RD.dcm").values()
    ]
    assert all(np.isclose(stored_gy, mean_gy, atol=0.002).any() for mean_gy in means_gy.values())


def test_ambiguous_exports_give_their_problem(shared_data):
    folder = shared_data / "dicom"
    assert_no_dose(measure(folder / "head-neck-three-phases", physical=False), "25 + 7 + 3")
    assert_no_dose(measure(folder / "head-neck-three-phases", "Bone_Mandible"), "is empty")
    assert_no_dose(measure(folder / "brain-two-plans", "Brainstem"), "'imrt 4', 'VMAT'")
    assert measure(folder / "brain-two-plans/imrt", "Brainstem")["problems"] == ""
    assert fedntcp.extract(folder / "doses-only").problems.str.contains("No structure set").tolist() == [True, True]


def test_the_plans_dose_equals_its_beams_and_is_not_added_to_them(shared_data):
    folder = shared_data / "dicom/phantom-plan-and-beams"
    beams = measure([folder / f"{name}.dcm" for name in ("RS", "RP", "RD2", "RD3")], "Cube101010")
    assert measure(folder, "Cube101010")["Dmean"] == pytest.approx(beams["Dmean"], rel=1e-3)
    assert beams["Dmean"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("name", "step"), [("falling-offsets", -1), ("no-preamble", 1)])
def test_unusual_doses_read_as_pydicom_reads_them(shared_data, name, step):
    path = shared_data / f"dicom/doses-only/{name}.dcm"
    dataset, dose = pydicom.dcmread(path, force=True), read_dose_gy(path)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    np.testing.assert_allclose(dose.values[::step], dataset.pixel_array * dataset.DoseGridScaling, rtol=1e-6)
    z_mm = np.array(dataset.GridFrameOffsetVector, float) + dataset.ImagePositionPatient[2]
    np.testing.assert_allclose(dose.grid.positions_mm[0][::step], z_mm)


def test_the_analytic_benchmark_of_nelms(shared_data):
    folder = shared_data / "nelms"
    truth = pd.read_csv(folder / "truth.csv", index_col=["structure_file", "dose_file"])
    names = {
        file: pydicom.dcmread(folder / "structures" / file, specific_tags=[0x30060020])
        .StructureSetROISequence[-1]
        .ROIName
        for file in truth.index.levels[0]
    }
    rows = [measure([folder / "structures" / s, folder / "dose" / d], names[s], truth.columns) for s, d in truth.index]
    errors = (pd.DataFrame(rows, truth.index)[truth.columns] / truth - 1).abs()
    assert (errors <= 0.03).to_numpy().mean() >= 0.97
    assert errors.Dmean.max(skipna=False) <= 0.005


def test_openkbp_agrees_with_its_voxel_counts(shared_data):
    reference = pd.read_csv(shared_data / "openkbp/voxel_reference.csv").query("site == 'west'")
    table = fedntcp.extract(shared_data / "openkbp/west", metrics=["volume_cc", "Dmean"], physical=True)
    assert not table.problems.str.len().any()
    table = table.set_index("patient_id")
    ours = [
        table.loc[r.patient_id, [f"{r.structure}.volume_cc", f"{r.structure}.Dmean"]] for r in reference.itertuples()
    ]
    volumes_cc, means_gy = np.array(ours, float).T
    assert volumes_cc == pytest.approx(reference.volume_cc, abs=0.001)
    # The reference does not interpolate between its 4 mm voxels.
    assert means_gy == pytest.approx(reference.Dmean_Gy, abs=1)
    assert np.median(abs(means_gy - reference.Dmean_Gy)) < 0.15


def test_roi_names_from_clinics(shared_data):
    names = pd.read_csv(shared_data / "roi_names.csv")
    assert [fedntcp.standard_name(name) or "none" for name in names.name] == names.expected.tolist()
