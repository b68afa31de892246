"""The networks on OpenKBP at a coarse grid: north and south train, and west is external.

    python benchmarks/network_accuracy.py [dn40] [mdn40] [rcnn] [seeds] [full] [--data ../shared/data/openkbp]
    python benchmarks/network_accuracy.py [dn40-sites] [rcnn-sites]

Each run is one `fedntcp simulate`, from the image files to the report. docs/networks.md says how the settings were
chosen. `full` is for a graphics card: the papers' own sizes and settings, with a tenth of the rCNN's steps.
The second command leaves each site out in turn, beside a logistic model of one dose metric.
"""

import argparse
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedntcp
from openkbp_sites import CLINICAL, DATA, study_text, write_site

DN40 = {
    "kind": "densenet40",
    "contours": True,
    "voxel_mm": 5,
    "width": 0.25,
    "dropout": 0.2,
    "epochs": 12,
    "decay_after": 0.75,
    "zoom": 0,
    "flip": True,
}
RCNN = {
    "kind": "rcnn",
    "structures": ["Parotids"],
    "box_mm": [168, 64, 64],
    "voxel_mm": [6, 4, 8],
    "optimiser": "adam",
    "learning_rate": 0.0003,
    "batch_size": 8,
    "epochs": 32,
    "max_rounds": 16,
    "decay_after": 0.75,
    "patience": 0,
}
MODELS = {
    "DN40": DN40,
    "mDN40": DN40 | {"predictors": CLINICAL},
    "rCNN": RCNN,
    "rCNN without dose": RCNN | {"without": "dose"},
    "DN40, full size": {"kind": "densenet40"},
    "rCNN, full size": {"kind": "rcnn", "structures": ["Parotids"], "iterations": 10_000, "max_rounds": 10},
}
BY_SITE = {
    "dn40-sites": ("orn", DN40, "Bone_Mandible.D30"),
    "rcnn-sites": ("xerostomia", RCNN | {"width": 0.25}, "Parotids.Dmean"),
}
SITES = ("north", "south", "west")
LIMIT_S = 15 * 60


def external_auc(folder, data, name, seed=0, pooled=False):
    """From a cold cache."""
    shutil.rmtree(folder, ignore_errors=True)
    sources = {"both": ["north", "south"]} if pooled else {"north": ["north"], "south": ["south"]}
    sites = [write_site(folder / site, data, own) for site, own in (sources | {"west": ["west"]}).items()]
    (folder / "study.toml").write_text(study_text(MODELS[name], seed))
    start = time.perf_counter()
    command = [sys.executable, "-m", "fedntcp", "simulate", folder / "study.toml", *sites, "--out", folder / "out"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    wall_s = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    metrics = json.loads((folder / "out" / "results.json").read_text())["models"]["network"]["external"]["pooled"]
    print(
        f"{name}, {'pooled' if pooled else 'federated'}, seed {seed}: AUC {metrics['auc']:.3f} "
        f"({metrics['auc_ci'][0]:.2f} to {metrics['auc_ci'][1]:.2f}), O:E {metrics['oe_ratio']:.2f}, "
        f"n = {metrics['n']}; {wall_s:.0f} s wall, {usage.ru_utime + usage.ru_stime:.0f} s CPU, "
        f"{usage.ru_maxrss / 1024:.0f} MB",
        flush=True,
    )
    return metrics["auc"], wall_s


def each_site_left_out(folder, data, outcome, network, metric):
    """The mean AUC of the network, and of the logistic model."""
    sites = [write_site(folder / site, data, [site]) for site in SITES]
    models = {"network": network, "simple": {"kind": "logistic", "predictors": [metric]}}
    aucs = {name: [] for name in models}
    for site in SITES:
        study = {"name": "openkbp", "outcome": outcome, "external_sites": [site], "models": models}
        results = fedntcp.simulate(study, sites, folder / f"without-{site}")
        for name, label in zip(models, (network["kind"], metric), strict=True):
            found = results.models[name].external.pooled
            aucs[name].append(found.auc)
            low, high = found.auc_ci
            print(f"{site} left out, {label}: AUC {found.auc:.3f} ({low:.2f} to {high:.2f}), n = {found.n}", flush=True)
    return map(statistics.mean, aucs.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=["dn40", "mdn40", "rcnn", "seeds"])
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    verdicts = {}
    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def run(name, seed, pooled):
            return external_auc(Path(scratch) / "run", arguments.data, name, seed, pooled)

        for name, least in (("DN40", 0.88), ("mDN40", 0.88), ("rCNN", 0.80)):
            if name.lower() in arguments.checks:
                auc, wall_s = run(name, 0, False)
                verdicts[f"{name} reaches {least}"] = auc >= least
                verdicts[f"{name} takes under 15 minutes"] = wall_s < LIMIT_S
        if "rcnn" in arguments.checks:
            verdicts["the rCNN does worse without dose"] = (
                run("rCNN without dose", 0, False)[0] < run("rCNN", 0, False)[0]
            )
        for check in sorted(BY_SITE.keys() & arguments.checks):
            network, simple = each_site_left_out(Path(scratch) / check, arguments.data, *BY_SITE[check])
            verdicts[f"{check}: the mean AUC ({network:.3f}) is within 0.02 of the simple model's ({simple:.3f})"] = (
                network >= simple - 0.02
            )
        if "full" in arguments.checks:
            for name in ("DN40, full size", "rCNN, full size"):
                run(name, 0, False)
        if "seeds" in arguments.checks:
            federated, pooled = (statistics.mean(run("DN40", seed, p)[0] for seed in range(3)) for p in (False, True))
            verdicts[f"federated ({federated:.3f}) is within 0.03 of pooled ({pooled:.3f})"] = (
                abs(federated - pooled) <= 0.03
            )
    for target, met in verdicts.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
