"""Train site_configs/gland-contours.toml on OpenKBP's north and south, and use it at west without its parotid files.

    python benchmarks/automatic_contours.py --work DIR

With --tuning, the last 20 patients of south stand in for west, which is then never read.
"""

import argparse
import json
import re
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.models.model_file import read_segmenter
from fedntcp_common.segmentation.agreement import agreement
from fedntcp_common.segmentation.drawing import ContourPredictor
from fedntcp_common.segmentation.scan import spacing_mm
from openkbp_sites import DATA, write_site

STUDY = Path(__file__).resolve().parents[1] / "site_configs" / "gland-contours.toml"
LEAST_DICE = {"Parotid_L": 0.77, "Parotid_R": 0.77, "Bone_Mandible": 0.85}
MOST_MINUTES = 20
TOXICITY = """name = "xerostomia"
outcome = "xerostomia"
external_sites = ["west"]
[models.dose]
kind = "logistic"
predictors = ["Parotids.Dmean"]
"""


def write_sites(work, data, tuning):
    sites = [write_site(work / name, data, [name]) for name in ("north", "south")]
    sites.append(write_site(work / "west", data, ["south" if tuning else "west"]))
    if tuning:
        table = pd.read_csv(data / "south" / "clinical.csv")
        table[:-20].to_csv(work / "south" / "clinical.csv", index=False)
        table[-20:].to_csv(work / "west" / "clinical.csv", index=False)
    return sites


def simulate(text, sites, out):
    """The results, and the minutes by the clock and of the processor."""
    (study := out.with_suffix(".toml")).write_text(text)
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "fedntcp", "simulate", study, *sites, "--out", out], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads((out / "results.json").read_text()), (time.perf_counter() - start) / 60, cpu_s / 60


def in_a_whole_scan(ct):
    """Off centre in about 50 x 50 x 60 cm, under a simulated skull and over simulated shoulders with their bones."""
    steps = spacing_mm(ct.grid)
    pads = (np.array([(330, 150), (110, 190), (170, 110)]) / steps[:, None]).astype(int)
    positions = tuple(
        at[0] + np.arange(-before, len(at) + after) * step
        for at, (before, after), step in zip(ct.grid.positions_mm, pads, steps, strict=True)
    )
    hu = np.pad(ct.values, pads, constant_values=-1000)
    z, y, x = (at - own.mean() for at, own in zip(np.ix_(*positions), ct.grid.positions_mm, strict=True))
    end = np.ptp(ct.grid.positions_mm[0]) / 2 + steps[0] / 2
    skull = np.sqrt((x / 75) ** 2 + (y / 95) ** 2 + ((z - end - 20) / 85) ** 2)
    neck, chest = (
        (x**2 + (y - 25) ** 2 < 60**2) & (z < -end),
        ((x / 200) ** 2 + ((y - 30) / 110) ** 2 < 1) & (z < -end - 60),
    )
    hu[neck | chest | ((skull < 1) & (z > end))] = 35
    hu[chest & ((x / 180) ** 2 + ((y - 30) / 92) ** 2 > 1)] = -90
    hu[chest & ((abs(x) - 65) ** 2 + (y - 30) ** 2 < 50**2) & (z < -end - 110)] = -800
    collar = (abs(x) < 140) & ((y + 45 - x**2 / 400) ** 2 + (z + end + 85) ** 2 < 8**2)
    spine, arms = (x**2 + (y - 40) ** 2 < 16**2) & (z < -end), chest & ((abs(x) - 165) ** 2 + (y - 30) ** 2 < 14**2)
    hu[collar | spine | arms | ((abs(skull - 0.9) < 0.04) & (z > end))] = 800
    return Image(hu, Grid(ct.grid.axes, positions))


def compare_with_whole_scans(work, patients=8):
    contour_predictor = ContourPredictor(read_segmenter(work / "contours" / "models" / "segmentation"))
    export, rows = discover([work / "west" / "images"], None), []
    for patient in pd.read_csv(work / "west" / "clinical.csv").patient_id[:patients]:
        case = Case(export.sources(patient, PatientChoices(), None), Reading({}, "Gy"))
        for scan, ct in (("cropped", case.ct_hu), ("padded", in_a_whole_scan(case.ct_hu))):
            for organ, drawn in contour_predictor.draw(ct).items():
                dice = (
                    agreement(drawn.occupancy, case.finder.find(organ).occupancy, ct.grid)["dice"] if drawn.mask else 0
                )
                rows.append({"scan": scan, "organ": organ, "dice": dice, "implausible": bool(drawn.doubt)})
    print(pd.DataFrame(rows).groupby(["organ", "scan"]).agg({"dice": "mean", "implausible": "sum"}).round(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a new folder")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    options.work.mkdir(parents=True)
    work, text = options.work, STUDY.read_text()
    sites = write_sites(work, options.data, options.tuning)
    if options.rounds:
        text = re.sub(r"(?m)^rounds = \d+", f"rounds = {options.rounds}", text)

    results, wall, cpu = simulate(text, sites, work / "contours")
    dice = {organ: own["dice"]["mean"] for organ, own in results["segmentation"]["sites"]["west"].items()}
    print(f"Segmentation: {wall:.1f} min by the clock, {cpu:.1f} min of CPU. Dice at west: {dice}")

    compare_with_whole_scans(work)
    clinical, _, _ = simulate(TOXICITY, sites, work / "clinical")
    shutil.rmtree(work / "west" / "site.state")
    for path in work.glob("west/images/*/Parotid_*"):
        path.unlink()
    filled, _, _ = simulate(TOXICITY + '[contours]\nmodel = "contours/models/segmentation"\n', sites, work / "filled")
    for name, own in (("its own parotids", clinical), ("automatic parotids", filled)):
        pooled = own["models"]["dose"]["external"]["pooled"]
        print(f"West with {name}: {pooled['n']} patients, AUC {pooled['auc']:.3f}, O:E {pooled['oe_ratio']:.3f}")
    met = all(dice[organ] >= least for organ, least in LEAST_DICE.items()) and wall <= MOST_MINUTES
    sys.exit(0 if met else f"Not met: Dice of {LEAST_DICE} within {MOST_MINUTES} minutes.")


if __name__ == "__main__":
    main()
