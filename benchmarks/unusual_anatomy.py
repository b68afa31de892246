"""Automatic contours of OpenKBP's anatomies, with simulated resections of the mandible and simulated turns of the head.

    python benchmarks/unusual_anatomy.py contours-benchmark/contours/models/segmentation [--patients 31] [--out FILE]

automatic_contours.py trains the network. A contour is silently wrong if it is in no doubt and, beside the clinical
contour, its mean dose is 3 Gy further off or it holds 15% less of the organ than in the same patient's unchanged CT.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.models.model_file import read_segmenter
from fedntcp_common.segmentation.drawing import ContourPredictor
from fedntcp_common.segmentation.scan import spacing_mm
from openkbp_sites import DATA

JAW = "Bone_Mandible"
SOFT_TISSUE_HU = 40
RESECTIONS = {
    "chin, 15 mm": lambda x, y, z: abs(x) < 7.5,
    "chin, 60 mm": lambda x, y, z: abs(x) < 30,
    "body, 8 mm": lambda x, y, z: (x > 0) & (abs(y) < 4),
    "body, 15 mm": lambda x, y, z: (x > 0) & (abs(y) < 7.5),
    "body, 40 mm": lambda x, y, z: (x > 0) & (abs(y) < 20),
    "ramus, 15 mm": lambda x, y, z: (x < 0) & (abs(z - 15) < 7.5),
    "both bodies, 15 mm": lambda x, y, z: abs(y) < 7.5,
    "left half": lambda x, y, z: x > 0,
}
"""From the middle of the mandible."""
TURNS = {
    "turned 15": (0, 0, 15),
    "turned 25": (0, 0, 25),
    "turned -40": (0, 0, -40),
    "turned 90": (0, 0, 90),
    "prone": (0, 0, 180),
    "leaning 25": (0, 25, 0),
    "chin down 25": (25, 0, 0),
    "chin up 25": (-25, 0, 0),
    "chin up 40": (-40, 0, 0),
    "all three": (-20, 15, -25),
}
"""Degrees about x, y and z."""


def resected(ct, jaw, removes):
    inside = jaw.mask_on(ct.grid)
    z, y, x = np.ix_(*ct.grid.positions_mm)
    centre = [np.broadcast_to(along, inside.shape)[inside].mean() for along in (x, y, z)]
    gone = ndimage.binary_dilation(inside) & removes(x - centre[0], y - centre[1], z - centre[2])
    return Image(np.where(gone, np.float32(SOFT_TISSUE_HU), ct.values), ct.grid), inside & ~gone


def turned(ct, rotation, in_air):
    """On new axial slices. Beyond the cropped CT there is air, or its edge continues."""
    moved = Image(ct.values, Grid(rotation.apply(ct.grid.axes), ct.grid.positions_mm))
    coordinates = moved.grid.coordinates_along(ct.grid.axes)
    steps = spacing_mm(ct.grid)
    grid = Grid(
        ct.grid.axes, tuple(np.arange(a.min(), a.max() + s, s) for a, s in zip(coordinates, steps, strict=True))
    )
    return Image(np.where(moved.grid.covers(grid) | (not in_air), moved.at(grid), np.float32(-1000)), grid)


def judge(model, data, only, patient):
    torch.set_num_threads(1)
    case = Case(discover([data], None).sources(patient, PatientChoices(), None), Reading({}, "Gy"))
    ct, contour_predictor = case.ct_hu, ContourPredictor(read_segmenter(model))
    organs = {organ: case.finder.find(organ).occupancy for organ in read_segmenter(model).layout.organs}
    masks, dose_gy = {organ: own.mask_on(ct.grid) for organ, own in organs.items()}, case.dose.at(ct.grid, None)

    def rows(change, scan, true, rotation=None):
        back = Grid(rotation.apply(ct.grid.axes), ct.grid.positions_mm) if rotation else ct.grid
        for organ, drawn in contour_predictor.draw(scan).items():
            found = drawn.occupancy.mask_on(back) if drawn.mask else np.zeros_like(true[organ])
            both = (found & true[organ]).sum()
            yield {"patient": patient, "change": change, "organ": organ, "doubt": drawn.doubt} | {
                "dice": 2 * both / (found.sum() + true[organ].sum()),
                "share": both / true[organ].sum(),
                "error_gy": abs(dose_gy[found].mean() - dose_gy[true[organ]].mean()) if found.any() else np.nan,
            }

    results = list(rows("none", ct, masks))
    for change, removes in RESECTIONS.items():
        if only in change:
            scan, left = resected(ct, organs[JAW], removes)
            results += rows(change, scan, masks | {JAW: left})
    for change, degrees in TURNS.items():
        if only in change:
            rotation = Rotation.from_euler("xyz", degrees, degrees=True)
            results += rows(change, turned(ct, rotation, in_air=int(patient[-1]) % 2), masks, rotation)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, default=DATA / "west")
    parser.add_argument("--patients", type=int)
    parser.add_argument("--only", default="", help="the changes with this in their name")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, help="a CSV file for every contour's figures")
    options = parser.parse_args()
    patients = pd.read_csv(options.data / "clinical.csv").patient_id[: options.patients]
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        each = pool.map(partial(judge, options.model, options.data, options.only), patients)
        table = pd.DataFrame([row for rows in each for row in rows])
    unchanged = table.groupby(["patient", "organ"]).transform("first")
    table["in_doubt"] = table.doubt != ""
    worse = (table.error_gy > unchanged.error_gy + 3) | (table.share < 0.85 * unchanged.share)
    table["silently_wrong"] = worse & ~table.in_doubt
    if options.out:
        table.to_csv(options.out, index=False)
    table["organ"] = table.organ.str.replace("_[LR]$", "s", regex=True)
    table.loc[table.in_doubt, ["dice", "share", "error_gy"]] = np.nan
    summary = dict.fromkeys(["dice", "share", "error_gy"], "mean") | {"in_doubt": "sum", "silently_wrong": "sum"}
    print(
        table.groupby(["organ", "change"], sort=False)
        .agg(summary)
        .sort_index(level=0, sort_remaining=False)
        .round(2)
        .to_string()
    )


if __name__ == "__main__":
    main()
