"""Four simulated hospitals that differ in ROI names, grids and fractionation, but share one dose-response."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedntcp.synthetic.anatomy import Anatomy
from fedntcp.synthetic.clinical import draw_baseline, draw_details, draw_dysphagia, draw_follow_up
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_common.statistics.arrays import Floats

_ORGANS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R", "Bone_Mandible")
_LOW_CORNER_MM, _HIGH_CORNER_MM = np.array([-84.0, -84.0, -80.0]), np.array([84.0, 48.0, 48.0])
_CT_LOW_CORNER_MM, _CT_HIGH_CORNER_MM, _CT_PIXEL_MM = np.array([-96.0, -96.0, -72.0]), np.array([96.0, 96.0, 48.0]), 3.0
_SEED = 1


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
    years_until_lost: float
    """The mean time after which a patient stops coming."""

    def eqd2_gy(self, head: Anatomy, points_mm: Floats) -> Floats:
        doses_gy = self.prescription_gy * head.dose_share(*points_mm.T)
        return doses_gy * (doses_gy / self.fractions + 3) / 5


_ENGLISH = ("Lt Parotid", "Rt Parotid", "Lt SMG", "Rt SMG", "Mandible")
_FRENCH = ("Parotide G", "Parotide D", "Sous-max G", "Sous-max D", "Mandibule")
_GERMAN = ("Parotis li", "Parotis re", "Submandibularis li", "Submandibularis re", "Unterkiefer")
HOSPITALS = (
    Hospital("north", 80, _ORGANS, "Parotid_L_PRV", 3.0, 3.0, 32, 70.0, 35, 30),
    Hospital("east", 70, _GERMAN, "Parotis li - PTV", 2.5, 4.0, 16, 66.0, 30, 10),
    Hospital("south", 64, _FRENCH, "Parotide G opt", 4.0, 2.5, 16, 69.96, 33, 15),
    Hospital("west", 76, _ENGLISH, "Lt Parotid - PTV", 3.0, 3.5, 16, 55.0, 20, 20),
)
_GLAND_NOT_DRAWN, _TWO_PLANS = "north-007", "east-012"


def write_hospitals(folder: Path, progress: Progress, *, with_ct: bool) -> None:
    """Writes `<hospital>/clinical.csv` and `<hospital>/dicom/<patient>/`. Two patients have a faulty export."""
    rng = np.random.default_rng(_SEED)
    details_rng, late_rng = rng.spawn(2)
    done, total = 0, sum(hospital.patients for hospital in HOSPITALS)
    for hospital in HOSPITALS:
        rows = []
        for number in range(1, hospital.patients + 1):
            patient_id, head = f"{hospital.name}-{number:03}", Anatomy.draw(rng)
            export = folder / hospital.name / "dicom" / patient_id
            write_patient(export, hospital, head)
            if with_ct:
                write_ct(export, hospital, head)
            glands_gy = [true_mean_eqd2_gy(hospital, head, stem) for stem in ("Parotid", "Glnd_Submand")]
            row = {"patient_id": patient_id} | draw_baseline(rng, *glands_gy)
            mandible_gy = hospital.eqd2_gy(head, np.concatenate(head.mandible(hospital.slice_mm))).mean()
            row |= draw_details(details_rng, bool(row["xerostomia"]), mandible_gy)
            row |= draw_follow_up(late_rng, bool(row["orn"]), mandible_gy, hospital.years_until_lost)
            rows.append(row | draw_dysphagia(late_rng, glands_gy[1], bool(row["chemotherapy"])))
            done += 1
            progress(done, total)
        write_atomically(folder / hospital.name / "clinical.csv", to_csv(list(rows[0]), (row.values() for row in rows)))


def write_patient(folder: Path, hospital: Hospital, head: Anatomy) -> None:
    writer = DicomWriter(folder.name)
    contours = {organ: gland.contours(hospital.slice_mm) for organ, gland in head.glands.items()}
    contours["Bone_Mandible"] = head.mandible(hospital.slice_mm)
    rois = {name: contours[organ] for name, organ in zip(hospital.roi_names, _ORGANS, strict=True)}
    rois[hospital.look_alike] = contours["Parotid_L"][-4:]
    if writer.patient_id == _GLAND_NOT_DRAWN:
        rois["Parotid_R"] = []

    spacing_mm = [hospital.dose_grid_mm] * 3
    dose_gy = hospital.prescription_gy * head.dose_share(*_lattice(_LOW_CORNER_MM, _HIGH_CORNER_MM, spacing_mm))
    grid = (_LOW_CORNER_MM.tolist(), spacing_mm)
    dose = writer.dose(dose_gy, *grid, bits=hospital.dose_bits)
    save(folder, RS=writer.structure_set(rois), RP=writer.plan([hospital.fractions]), RD=dose)
    if writer.patient_id == _TWO_PLANS:
        replan = writer.dose(0.9 * dose_gy, *grid, plan="Replan")
        save(folder, RP2=writer.plan([hospital.fractions], "Replan"), RD2=replan)


def write_ct(folder: Path, hospital: Hospital, head: Anatomy) -> None:
    """The slices lie at the contours' heights."""
    low_mm, spacing_mm = _CT_LOW_CORNER_MM.copy(), [hospital.slice_mm, _CT_PIXEL_MM, _CT_PIXEL_MM]
    low_mm[2] -= low_mm[2] % hospital.slice_mm
    hu = head.ct_hu(*_lattice(low_mm, _CT_HIGH_CORNER_MM, spacing_mm))
    for image in DicomWriter(folder.name).ct_slices(hu, low_mm.tolist(), spacing_mm):
        save(folder, **{f"CT{image.InstanceNumber:02}": image})


def _lattice(low_mm: Floats, high_mm: Floats, spacing_mm: list[float]) -> tuple[Floats, ...]:
    """x, y and z between two corners, which broadcast to frames, rows and columns. The spacing is in that order."""
    axes = zip(low_mm[::-1], high_mm[::-1], spacing_mm, strict=True)
    return np.ix_(*(np.arange(low, high + step, step, dtype=np.float32) for low, high, step in axes))[::-1]


def true_mean_eqd2_gy(hospital: Hospital, head: Anatomy, stem: str) -> float:
    """Of a pair of glands. It comes from the formulas, so a study has to recover it through the whole intake."""
    pair = [head.glands[f"{stem}_{side}"] for side in "LR"]
    means_gy = [hospital.eqd2_gy(head, gland.points_mm()).mean() for gland in pair]
    return float(np.average(means_gy, weights=[gland.volume_cc for gland in pair]))
