"""`extract`, `site check` and `predict` on exports of a hospital's size, first and cached. Linux only.

    python benchmarks/intake_full_size.py ../shared/data/dicom/head-neck [FOLDER TO KEEP THE FILES IN]

The public head-and-neck export gets a simulated CT of 512 x 512 x 200 voxels and its dose on a 1 mm grid, as DICOM and
as NIfTI. The patients are links to the same files, so the disk's speed plays no part.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from fedntcp.synthetic.dicom_rt import item
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.organs import HEAD_AND_NECK

PATIENTS = 10
MODEL = "dijkema-2010-lkb-left"


def load(folder):
    export = discover([folder], None)
    return Case(export.sources(export.patient_ids[0], PatientChoices(), None), Reading({}, "Gy"))


def simulated_ct(case):
    """A noisy cylinder of tissue, with the mandible in it."""
    mandible = case.rois("Bone_Mandible")[0].occupancy
    grid = Grid.centred(mandible.bounds_mm.mean(axis=0), (200, 512, 512), (2.0, 1.0, 1.0))
    y, x = np.ogrid[-256:256, -256:256]
    plane = np.where(x**2 + (y - 30) ** 2 < 100**2, 30, -1000) + np.random.default_rng(0).normal(0, 15, (512, 512))
    return grid, plane.astype(np.int16) + np.int16(900) * mandible.mask_on(grid)


def write_dicom(source, folder, case, grid, hu):
    folder.mkdir(parents=True)
    own = case.dose.phases[0].doses_gy[0].grid
    fine = Grid(own.axes, tuple(np.arange(along[0], along[-1], 1.0) for along in own.positions_mm))
    files = {name: pydicom.dcmread(source / f"{name}.dcm") for name in ("RS", "RP", "RD")}
    dose = files["RD"]
    dose.NumberOfFrames, dose.Rows, dose.Columns = fine.shape
    dose.update({"BitsAllocated": 32, "BitsStored": 32, "HighBit": 31, "DoseGridScaling": 1e-6, "PixelSpacing": [1, 1]})
    dose.ImagePositionPatient = [round(along[0], 3) for along in fine.positions_mm[::-1]]
    dose.GridFrameOffsetVector = list(range(fine.shape[0]))
    dose.PixelData = (case.dose.at(fine, None) * 1e6).astype("<u4").tobytes()
    z, y, x = (along.round(3).tolist() for along in grid.positions_mm)
    for number, plane in enumerate(hu):
        ct = files[f"CT{number}"] = item(SOPClassUID=pydicom.uid.CTImageStorage, SeriesInstanceUID="1.2.3")
        ct.file_meta = pydicom.FileMetaDataset()
        ct.set_pixel_data(plane, "MONOCHROME2", 16)
        ct.update({"FrameOfReferenceUID": dose.FrameOfReferenceUID, "RescaleSlope": 1, "RescaleIntercept": 0})
        ct.update({"ImagePositionPatient": [x[0], y[0], z[number]], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
        ct.PixelSpacing = [1, 1]
    for name, dataset in files.items():
        dataset.PatientID = ""
        dataset.save_as(folder / f"{name}.dcm", enforce_file_format=True)


def write_nifti(folder, case, grid, hu):
    """Everything on the CT's grid, as converters write it."""
    folder.mkdir(parents=True)
    masks = {organ: case.rois(organ)[0].occupancy.mask_on(grid).astype(np.uint8) for organ in HEAD_AND_NECK}
    for name, values in (masks | {"ct": hu, "dose": case.dose.at(grid, None) * case.dose.covers(grid)}).items():
        image = sitk.GetImageFromArray(values)
        image.SetSpacing((1, 1, 2))
        image.SetOrigin([along[0] for along in grid.positions_mm[::-1]])
        sitk.WriteImage(image, folder / f"{name}.nii.gz")


def write_site(folder):
    """Copies the patient in `.original`."""
    names = [f"p{number}" for number in range(PATIENTS)]
    for name in names:
        (folder / "images" / name).mkdir(parents=True)
        for file in (folder / ".original").iterdir():
            (folder / "images" / name / file.name).hardlink_to(file)
    (folder / "clinical.csv").write_text("patient_id,fractions\n" + "".join(f"{name},35\n" for name in names))
    (folder / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')


def children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(folder, *arguments):
    """Wall and CPU seconds. A site that has joined no federation fails its check, after writing the page."""
    cpu_s, start = children_cpu_s(), time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "fedntcp", *arguments], cwd=folder, capture_output=True, text=True)
    assert "empty values" not in done.stdout and ("Wrote" in done.stdout or "check.html" in done.stdout), done
    return f"{time.perf_counter() - start:5.2f} s ({children_cpu_s() - cpu_s:5.2f} s of CPU)"


def main(source, kept=None):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(kept or scratch)
        case = load(Path(source))
        grid, hu = simulated_ct(case)
        write_dicom(Path(source), root / "DICOM files/.original", case, grid, hu)
        write_nifti(root / "NIfTI files/.original", case, grid, hu)
        for folder in sorted(root.iterdir()):
            write_site(folder)
            print(f"{PATIENTS} patients as {folder.name}: first run; again")
            for command in (
                "extract images --out features.csv --fractions 35",
                f"predict {MODEL} site.toml --out risks.csv",
                "site check site.toml",
            ):
                print(f"  {command.split()[0]:8}", "; ".join(run(folder, *command.split()) for _ in range(2)))


if __name__ == "__main__":
    main(*sys.argv[1:])
