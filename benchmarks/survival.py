"""A Cox study of simulated patients, each site left out in turn, beside the same fits and metrics in pooled R.

    python benchmarks/survival.py [--rscript PATH] [--sites 50] [--patients 2000]

R needs survival and riskRegression. Both times are of whole processes, from CSV files to results. fedntcp's includes
the report. The targets, for two cores and the default size: under a minute, and at most half of R's time.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from federations import model, timed, write_sites, write_study
from outcomes.simulated import made_up_times

PREDICTORS = ("dose", "age", "smoker", "volume", "chemotherapy")
HORIZON_YEARS = 3
METRICS = ("auc", "c_index", "brier", "oe_ratio", "slope")


def seconds(name, command):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{name:<10} {wall_s:7.1f} s, with {sum(after[:2]) - sum(before[:2]):.1f} s of processor time", flush=True)
    return wall_s


def agree(folder):
    """Sites round their metrics, and fedntcp's baseline is coarser than R's, so those are compared in their errors."""
    ours = json.loads((folder / "out/results.json").read_text())["models"]["cox"]
    fit, sites = (pd.read_csv(folder / name, index_col=0) for name in ("fit.csv", "sites.csv"))
    apart = (fit.coefficient - pd.Series(ours["coefficients"])).abs().max()
    print(f"The coefficients differ by at most {apart:.1e}.")
    shares = {
        name: max(
            abs(own[name] - sites.loc[site, name]) / (np.ptp(own[f"{name}_ci"]) / 3.92)
            for site, own in ours["held_out"]["sites"].items()
        )
        for name in METRICS
    }
    print("Largest difference at a site, in standard errors:", *(f"{name} {own:.2f}" for name, own in shares.items()))
    return apart < 1e-6 and max(shares.values()) < 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--sites", type=int, default=50)
    parser.add_argument("--patients", type=int, default=2000, help="of each site")
    arguments = parser.parse_args()
    if not shutil.which(arguments.rscript):
        parser.error(f"{arguments.rscript} was not found. Put Rscript on the PATH, or give --rscript.")
    table = made_up_times({f"site{number:02}": arguments.patients for number in range(arguments.sites)})
    rng = np.random.default_rng(1)
    table = table.assign(volume=rng.lognormal(3, 0.3, len(table)), chemotherapy=rng.integers(2, size=len(table)))
    table = table.assign(years=np.ceil(table.years * 365.25) / 365.25).round(6)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        body = "leave_one_site_out = true" + model("cox", "cox", PREDICTORS)
        study, sites = write_study(folder, body, outcome=timed(horizon=HORIZON_YEARS)), write_sites(folder, table)
        table.to_csv(folder / "pooled.csv", index=False)
        simulate = [sys.executable, "-m", "fedntcp", "simulate", study, *sites.values(), "--out", folder / "out"]
        ours_s = seconds("fedntcp", simulate)
        r_s = seconds("R", [arguments.rscript, Path(__file__).with_suffix(".R"), folder, HORIZON_YEARS, *PREDICTORS])
        checks = {"The results agree": agree(folder), "Under a minute": ours_s < 60}
    checks[f"At most half of R's time ({ours_s / r_s:.2f})"] = ours_s <= r_s / 2
    for name, met in checks.items():
        print(f"{name}: {'met' if met else 'MISSED'}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
