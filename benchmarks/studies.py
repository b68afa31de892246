"""Wall time of the commands that users run, against the targets for two cores.

python benchmarks/studies.py [--data ../shared/data]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from federations import logistic, made_up_cohort, write_sites, write_study

FEDNTCP = shutil.which("fedntcp", path=Path(sys.executable).parent)


def measure(name, target_s, arguments, runs=1, env=None):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([FEDNTCP, *map(str, arguments)], stdout=subprocess.DEVNULL, env=env, check=True)
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds)
    verdict = "met" if median < target_s else "MISSED"
    print(f"{name:<48} {median:7.2f} s  target {target_s} s: {verdict}")
    return median < target_s


def table_study(folder, table):
    predictors = [name for name in table if name not in ("patient_id", "site", "outcome")]
    body = "leave_one_site_out = true\n" + logistic("full", predictors) + logistic("small", predictors[:2])
    return ["simulate", write_study(folder, body), *write_sites(folder, table).values(), "--out", folder / "out"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "numba")}
        stroke = pd.read_csv(data / "outcomes" / "ist_stroke" / "cohort.csv")
        large = made_up_cohort({f"site{number:02}": 2000 for number in range(50)})
        met = [
            measure("fedntcp --help", 0.4, ["--help"], runs=7),
            measure("fedntcp demo, first run", 60, ["demo", "--out", folder / "demo"], env=cold),
            measure("simulate: ist_stroke, 10 sites", 10, table_study(folder / "stroke", stroke), runs=3),
            measure("simulate: 50 sites, 100,000 simulated patients", 60, table_study(folder / "large", large)),
        ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
