"""The peers' side of benchmarks/intake.py, which runs this file with the peers' own Python.

Each tool computes six organs' DVHs in its default way, and prints its seconds and mean doses as JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import pydicom

ROIS = ["PAROTID_L", "PAROTID_R", "SUBMAND_L", "SUBMAND_R", "MANDIBLE", "ORAL_CAVITY"]
MASKS = ["Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R", "Bone_Mandible", "Cavity_Oral"]


def dicompyler_core(folder):
    from dicompylercore import dvhcalc

    structures, dose = (pydicom.dcmread(folder / name) for name in ("RS.dcm", "RD.dcm"))
    numbers = {roi.ROIName: roi.ROINumber for roi in structures.StructureSetROISequence}
    return [float(dvhcalc.get_dvh(structures, dose, numbers[name]).mean) for name in ROIS]


def platipy(folder):
    """It rasterises on the dose grid, and so is spared reading a CT."""
    from platipy.dicom.io.rtdose_to_nifti import convert_rtdose
    from platipy.dicom.io.rtstruct_to_nifti import transform_point_set_from_dicom_struct
    from platipy.imaging.dose.dvh import calculate_dvh_for_labels

    structures, dose = pydicom.dcmread(folder / "RS.dcm"), convert_rtdose(str(folder / "RD.dcm"))
    wanted = [roi for roi in structures.StructureSetROISequence if roi.ROIName in ROIS]
    drawings = {drawing.ReferencedROINumber: drawing for drawing in structures.ROIContourSequence}
    structures.StructureSetROISequence = wanted
    structures.ROIContourSequence = [drawings[roi.ROINumber] for roi in wanted]
    masks, names = transform_point_set_from_dicom_struct(dose, structures)
    means = calculate_dvh_for_labels(dose, dict(zip(names, masks, strict=True))).set_index("label")["mean"]
    return [float(means[name]) for name in ROIS]


def platipy_on_nifti(folder):
    import SimpleITK as sitk
    from platipy.imaging.dose.dvh import calculate_dvh_for_labels

    masks = {name: sitk.ReadImage(folder / f"{name}.nii.gz") for name in MASKS}
    return calculate_dvh_for_labels(sitk.ReadImage(folder / "dose.nii.gz"), masks)["mean"].astype(float).tolist()


def plastimatch(folder):
    """Its command line cannot choose ROIs, so it does them all."""
    with tempfile.TemporaryDirectory() as scratch:
        labels, names, dose, table = (Path(scratch, name) for name in ("ss.nrrd", "ss.txt", "dose.nrrd", "dvh.csv"))
        for arguments in (
            ["convert", "--input", folder / "RD.dcm", "--output-dose-img", dose],
            [
                "convert",
                "--input",
                folder / "RS.dcm",
                "--fixed",
                dose,
                "--output-ss-img",
                labels,
                "--output-ss-list",
                names,
            ],
            ["dvh", "--input-ss-img", labels, "--input-ss-list", names, "--input-dose", dose, "--output-csv", table],
        ):
            subprocess.run(["plastimatch", *arguments], check=True, capture_output=True)
        header = table.read_text().splitlines()[0].split(",")
        curves = np.loadtxt(table, delimiter=",", skiprows=1)
    return [float(np.trapezoid(curves[:, header.index(name)], curves[:, 0])) for name in ROIS]


def cc3d_per_threshold(path):
    import cc3d

    levels = np.load(path)
    return [
        int(np.bincount(cc3d.connected_components(levels >= gy, connectivity=6).ravel())[1:].max(initial=0))
        for gy in range(1, 61)
    ]


def main(tool, cores, repeats, *paths):
    work, paths, times = globals()[tool], list(map(Path, paths)), []
    values = work(paths[0])
    for _ in range(int(repeats)):
        start, start_cpu_s = time.perf_counter(), time.process_time()
        if int(cores) == 1:
            list(map(work, paths))
        else:
            with Pool(int(cores)) as pool:
                pool.map(work, paths)
        times.append((time.perf_counter() - start, time.process_time() - start_cpu_s))
    seconds, cpu_s = np.min(times, axis=0)
    print(json.dumps({"seconds": seconds, "cpu_s": cpu_s, "values": values}))


if __name__ == "__main__":
    main(*sys.argv[1:])
