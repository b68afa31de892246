"""Extraction beside dicompyler-core, platipy, plastimatch and cc3d, and how it scales. Linux only.

    apt-get install plastimatch
    python3 -m venv .venv-peers
    .venv-peers/bin/pip install dicompyler-core==0.5.6 platipy==0.7.2 connected-components-3d==4.1.1
    .venv/bin/python benchmarks/intake.py ../shared/data/dicom/head-neck [peers] [scaling]

The folder holds the public head-and-neck export as RS.dcm, RP.dcm and RD.dcm.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom

from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_client.intake.images.extraction import choose_sources, measure_patients
from fedntcp_client.intake.images.patient_features import FeatureRequest
from fedntcp_client.intake.tabulation import METRIC_SETS
from fedntcp_common.dosimetry.clusters import dose_levels, largest_clusters
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.organs import HEAD_AND_NECK
from fedntcp_common.variables.declarations import Predictor

PEERS = [Path(__file__).parents[1] / ".venv-peers/bin/python", Path(__file__).with_name("intake_peers.py")]
COHORT = 200
PREDICTORS = [
    Predictor(f"{organ}.{metric}", "physical")
    for organ in HEAD_AND_NECK
    for metric in METRIC_SETS["dvh"] + (METRIC_SETS["clusters"] if organ.startswith("Parotid") else [])
]
COMMAND = """
import resource, sys
from fedntcp.main import app
app(sys.argv[1:], standalone_mode=False)
peak_kb = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(peak_kb // 1024, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


@contextmanager
def on_cores(count):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    yield
    os.sched_setaffinity(0, allowed)


def peer(tool, cores, repeats, *paths):
    output = subprocess.run([*PEERS, tool, str(cores), str(repeats), *paths], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def best(work, repeats, timer=time.perf_counter):
    work()
    return min(timeit.repeat(work, timer=timer, number=1, repeat=repeats))


def make_cohort(case, folder, patients):
    """Links to one export whose IDs are blank, so that each folder is a patient. None is in the cache at first."""
    folder.mkdir()
    for source in case.glob("*.dcm"):
        dataset = pydicom.dcmread(source)
        dataset.PatientID = ""
        dataset.save_as(original := folder / f".{source.name}")
        for number in range(patients):
            (folder / f"{number:04}").mkdir(exist_ok=True)
            (folder / f"{number:04}" / source.name).hardlink_to(original)
    return folder


def run_command(*arguments):
    """Seconds, and the peak MB of the main process and of the largest worker."""
    start = time.perf_counter()
    output = subprocess.run([sys.executable, "-c", COMMAND, "extract", *arguments], check=True, stdout=subprocess.PIPE)
    assert b"empty values" not in output.stdout
    return time.perf_counter() - start, *map(int, output.stdout.splitlines()[-1].split())


def extract(path, cache=None):
    export = discover([path], cache)
    patients = choose_sources(export, ImageSettings(), dict.fromkeys(export.patient_ids))
    request = FeatureRequest(tuple(PREDICTORS), FeatureDefinition(), Reading({}, "Gy"))
    return dict(measure_patients(request, patients, cache, None))


def against_peers(case, scratch):
    print("One patient, one core, imports excluded. fedntcp: 37 DVH metrics of six organs, and parotid clusters.")
    with on_cores(1):
        own_s = best(lambda: extract(case), 7)
        results = {tool: peer(tool, 1, 3, case) for tool in ("dicompyler_core", "platipy", "plastimatch")}
    values = zip(PREDICTORS, extract(case)["head-neck"].values, strict=True)
    means = [value for predictor, value in values if predictor.name.endswith("Dmean")]
    for tool, result in ({"fedntcp": {"seconds": own_s, "values": means}} | results).items():
        seconds = result["seconds"]
        print(f"  {tool:16} {seconds:6.3f} s {seconds / own_s:5.1f}x   means {np.round(result['values'], 1)} Gy")

    fastest = min(results, key=lambda tool: results[tool]["seconds"])
    cohort = make_cohort(case, scratch / "cohort", COHORT)
    with on_cores(2):
        own_s = best(lambda: extract(cohort), 1)
        peer_s = peer(fastest, 2, 1, *cohort.glob("[0-9]*"))["seconds"]
    print(f"{COHORT} patients on two cores: {own_s:.1f} s; {fastest} on two {peer_s:.1f} s, {peer_s / own_s:.1f}x")


def cluster_pass(case, scratch):
    export = discover([case], None)
    loaded = Case(export.sources(export.patient_ids[0], PatientChoices(), None), Reading({}, "Gy"))
    for organ in HEAD_AND_NECK[:2]:
        gland = loaded.rois(organ)[0].occupancy
        low, high = gland.bounds_mm
        grid = Grid.centred((low + high) / 2, np.ceil((high - low) / 2).astype(int)[::-1], [2.0] * 3)
        levels = dose_levels(loaded.dose.at(grid, None), gland.mask_on(grid))
        np.save(scratch / "levels.npy", levels)
        with on_cores(1):
            own_s = best(lambda levels=levels: largest_clusters(levels, 1), 200)
            cc3d = peer("cc3d_per_threshold", 1, 50, scratch / "levels.npy")
        assert largest_clusters(levels, 1).tolist() == cc3d["values"]
        peer_s = cc3d["seconds"]
        print(f"60 cluster sizes of {organ}: {own_s * 1e3:.3f} ms; cc3d {peer_s * 1e3:.2f} ms, {peer_s / own_s:.1f}x")


def scaling(case, scratch):
    print("`fedntcp extract` with its default metrics on two cores, start-up included.")
    with on_cores(2):
        one_s = min(run_command(case, "--no-cache", "--out", scratch / "one.csv")[0] for _ in range(3))
        print(f"      1 patient  {one_s:6.2f} s")
        for patients in (200, 2000):
            cohort = make_cohort(case, scratch / str(patients), patients)
            (first_s, main_mb, worker_mb), (again_s, *_) = (
                run_command(cohort, "--out", cohort / "f.csv") for _ in range(2)
            )
            print(
                f"  {patients:5} patients {first_s:6.2f} s, peak {main_mb} MB and {worker_mb} MB a worker; "
                f"cached {again_s:.2f} s, {first_s / again_s:.0f}x"
            )


def main(case, *parts):
    with tempfile.TemporaryDirectory() as scratch:
        if "peers" in parts or not parts:
            cluster_pass(Path(case), Path(scratch))
            against_peers(Path(case), Path(scratch))
        if "scaling" in parts or not parts:
            scaling(Path(case), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
