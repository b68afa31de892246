"""The stroke study with 20 imputations and each site left out, beside mice and glm on the pooled rows.

python benchmarks/imputation.py [--data ../shared/data] [--rscript Rscript]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from studies import seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from federations import logistic, write_sites, write_study

OUTCOME = "dead_or_dependent"
PREDICTORS = "age male not_alert systolic_bp total_anterior delay_hours atrial_fibrillation prior_aspirin hemianopia"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    table = options.data / "cohorts/stroke_ist.csv"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        body = 'missing = "impute"\nleave_one_site_out = true' + logistic("a", PREDICTORS.split())
        study, sites = write_study(folder, body, outcome=f'"{OUTCOME}"'), write_sites(folder, pd.read_csv(table))
        ours = seconds(["simulate", study, *sites.values(), "--out", folder / "out"])
        by_site = json.loads((folder / "out/results.json").read_text())["models"]["a"]["held_out"]["sites"]
    start = time.perf_counter()
    script = Path(__file__).with_suffix(".R")
    their_auc = subprocess.check_output([options.rscript, script, table, OUTCOME, *PREDICTORS.split()], text=True)
    theirs = time.perf_counter() - start
    print(f"fedntcp simulate {ours:6.1f} s, mean AUC {statistics.mean(own['auc'] for own in by_site.values()):.3f}")
    print(f"mice and glm     {theirs:6.1f} s, mean AUC {their_auc}")
    print(f"{theirs / ours:.1f} times as fast; the target is 2: {'met' if theirs >= 2 * ours else 'MISSED'}")
    return theirs < 2 * ours


if __name__ == "__main__":
    sys.exit(main())
