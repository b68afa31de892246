"""Four simulated hospitals that differ in ROI names, grids and fractionation, but share one dose-response."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedntcp.synthetic.anatomy import Head
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_common.files import write_atomically
from fedntcp_common.progress import Progress
from fedntcp_common.spreadsheet import to_csv

TRUE_COEFFICIENTS = {
    "intercept": -6.0,
    "Parotids.Dmean": 0.13,
    "Glnd_Submands.Dmean": 0.02,
    "baseline_dryness": 1.0,
    "age": 0.01,
}
"""The log odds of xerostomia. Doses are EQD2 in Gy, with α/β = 3 Gy."""

_ORGANS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R", "Bone_Mandible")
_LOW_CORNER_MM, _HIGH_CORNER_MM = np.array([-84.0, -84.0, -80.0]), np.array([84.0, 48.0, 48.0])
_SEED = 1


@dataclass(frozen=True)
class SyntheticStudy:
    hospitals: tuple[str, ...]
    coefficients: dict[str, float]


@dataclass(frozen=True)
class Hospital:
    name: str
    patients: int
    roi_names: tuple[str, ...]
    look_alike: str
    slice_mm: float
    dose_grid_mm: float
    dose_bits: int
    prescription_gy: float
    fractions: int


_ENGLISH = ("Lt Parotid", "Rt Parotid", "Lt SMG", "Rt SMG", "Mandible")
_FRENCH = ("Parotide G", "Parotide D", "Sous-max G", "Sous-max D", "Mandibule")
_GERMAN = ("Parotis li", "Parotis re", "Submandibularis li", "Submandibularis re", "Unterkiefer")
HOSPITALS = (
    Hospital("north", 80, _ORGANS, "Parotid_L_PRV", 3.0, 3.0, 32, 70.0, 35),
    Hospital("east", 70, _GERMAN, "Parotis li - PTV", 2.5, 4.0, 16, 66.0, 30),
    Hospital("south", 64, _FRENCH, "Parotide G opt", 4.0, 2.5, 16, 69.96, 33),
    Hospital("west", 76, _ENGLISH, "Lt Parotid - PTV", 3.0, 3.5, 16, 55.0, 20),
)
_GLAND_NOT_DRAWN, _TWO_PLANS = "north-007", "east-012"


def write_hospitals(folder: Path, progress: Progress | None = None) -> SyntheticStudy:
    """Writes `<hospital>/clinical.csv` and `<hospital>/dicom/<patient>/`. Two patients have a faulty export."""
    rng = np.random.default_rng(_SEED)
    done, total = 0, sum(hospital.patients for hospital in HOSPITALS)
    for hospital in HOSPITALS:
        rows = []
        for number in range(1, hospital.patients + 1):
            patient_id, head = f"{hospital.name}-{number:03}", Head.draw(rng)
            write_patient(folder / hospital.name / "dicom" / patient_id, hospital, head)
            rows.append({"patient_id": patient_id} | _draw_clinical(rng, hospital, head))
            done += 1
            if progress:
                progress(done, total)
        write_atomically(folder / hospital.name / "clinical.csv", to_csv(list(rows[0]), (row.values() for row in rows)))
    return SyntheticStudy(tuple(hospital.name for hospital in HOSPITALS), dict(TRUE_COEFFICIENTS))


def write_patient(folder: Path, hospital: Hospital, head: Head) -> None:
    writer = DicomWriter(folder.name)
    contours = {organ: gland.contours(hospital.slice_mm) for organ, gland in head.glands.items()}
    contours["Bone_Mandible"] = head.mandible(hospital.slice_mm)
    rois = {name: contours[organ] for name, organ in zip(hospital.roi_names, _ORGANS, strict=True)}
    rois[hospital.look_alike] = contours["Parotid_L"][-4:]
    if writer.patient_id == _GLAND_NOT_DRAWN:
        rois["Parotid_R"] = []

    step = hospital.dose_grid_mm
    corners = zip(_LOW_CORNER_MM, _HIGH_CORNER_MM, strict=True)
    z, y, x = np.ix_(*(np.arange(low, high + step, step, dtype=np.float32) for low, high in reversed(list(corners))))
    dose_gy = hospital.prescription_gy * head.dose_share(x, y, z)
    grid = (_LOW_CORNER_MM.tolist(), [step] * 3)
    dose = writer.dose(dose_gy, *grid, bits=hospital.dose_bits)
    save(folder, RS=writer.structure_set(rois), RP=writer.plan([hospital.fractions]), RD=dose)
    if writer.patient_id == _TWO_PLANS:
        replan = writer.dose(0.9 * dose_gy, *grid, plan="Replan")
        save(folder, RP2=writer.plan([hospital.fractions], "Replan"), RD2=replan)


def true_mean_eqd2_gy(hospital: Hospital, head: Head, stem: str) -> float:
    """Of a pair of glands. It comes from the formulas, so a study has to recover it through the whole intake."""
    pair = [head.glands[f"{stem}_{side}"] for side in "LR"]
    doses_gy = np.array([hospital.prescription_gy * head.dose_share(*gland.points_mm().T) for gland in pair])
    eqd2_gy = doses_gy * (doses_gy / hospital.fractions + 3) / 5
    return float(np.average(eqd2_gy.mean(axis=1), weights=[gland.volume_cc for gland in pair]))


def _draw_clinical(rng: np.random.Generator, hospital: Hospital, head: Head) -> dict[str, int | str]:
    age, baseline_dryness = int(np.clip(rng.normal(61, 9), 30, 88)), int(rng.random() < 0.25)
    values = {"intercept": 1.0, "age": age, "baseline_dryness": baseline_dryness}
    for stem in ("Parotid", "Glnd_Submand"):
        values[f"{stem}s.Dmean"] = true_mean_eqd2_gy(hospital, head, stem)
    risk = 1 / (1 + math.exp(-sum(TRUE_COEFFICIENTS[name] * value for name, value in values.items())))
    return {
        "xerostomia": int(rng.random() < risk),
        "age": age,
        "sex": "F" if rng.random() < 0.3 else "M",
        "chemotherapy": int(rng.random() < 0.6),
        "baseline_dryness": baseline_dryness,
    }
