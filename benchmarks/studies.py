"""Wall time of the commands that users run, against the targets for two cores.

    python benchmarks/studies.py [targets] [shapes] [--data ../shared/data]

targets  --help, the demo, and two table studies, each against its target.
shapes   Studies of simulated patients that are large in one way each, and the Python call on a small one.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fedntcp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from federations import logistic, made_up_cohort, model, write_sites, write_study

FEDNTCP = shutil.which("fedntcp", path=Path(sys.executable).parent)


def seconds(arguments, runs=1, env=None):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([FEDNTCP, *map(str, arguments)], stdout=subprocess.DEVNULL, env=env, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(name, target_s, arguments, runs=1, env=None):
    median = seconds(arguments, runs, env)
    verdict = "met" if median < target_s else "MISSED"
    print(f"{name:<48} {median:7.2f} s  target {target_s} s: {verdict}", flush=True)
    return median < target_s


def simulation(folder, table, body):
    return ["simulate", write_study(folder, body), *write_sites(folder, table).values(), "--out", folder / "out"]


def table_study(folder, table):
    predictors = [name for name in table if name not in ("patient_id", "site", "outcome")]
    body = "leave_one_site_out = true\n" + logistic("full", predictors) + logistic("small", predictors[:2])
    return simulation(folder, table, body)


def targets(folder, data):
    cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "numba")}
    stroke = pd.read_csv(data / "outcomes" / "ist_stroke" / "cohort.csv")
    large = made_up_cohort({f"site{number:02}": 2000 for number in range(50)})
    met = [
        measure("fedntcp --help", 0.4, ["--help"], runs=7),
        measure("fedntcp demo, first run", 60, ["demo", "--out", folder / "demo"], env=cold),
        measure("simulate: ist_stroke, 10 sites", 10, table_study(folder / "stroke", stroke), runs=3),
        measure("simulate: 50 sites, 100,000 simulated patients", 60, table_study(folder / "large", large)),
    ]
    return all(met)


def wide_cohort(sites, patients, columns):
    """With correlated columns x0, x1, ... that follow the dose a little. Every fourth is 0 or 1."""
    table = made_up_cohort({f"site{number:02}": patients for number in range(sites)})
    rng = np.random.default_rng(1)
    shared = 0.5 * rng.normal(size=len(table)) + 0.03 * (table.dose.to_numpy() - 30)
    values = rng.normal(size=(len(table), columns)) + shared[:, None]
    values[:, ::4] = values[:, ::4] > 0.5
    return table.join(pd.DataFrame(values.round(4)).add_prefix("x"))


def terms(count):
    return ["dose", *(f"x{index}" for index in range(count - 1))]


def shaped_studies():
    """By name: the sites, the patients of each, and the study. Unless it says otherwise, it has five folds."""
    by_site, pair = "leave_one_site_out = true\n", logistic("m", terms(10)) + logistic("n", terms(2))
    kinds = "".join(model(kind, kind, terms(10)) for kind in ("svm", "knn", "naive_bayes", "random_forest"))
    many = "".join(logistic(f"m{index}", ["dose", f"x{index}"]) for index in range(30))
    ridge = logistic("m", terms(30), "ridge = [0.1, 1, 10, 100, 1000]")
    return {
        "one small model": (2, 60, logistic("m", terms(3))),
        "200 predictors": (4, 1000, logistic("m", terms(200))),
        "stepwise among 30 predictors": (4, 250, logistic("m", terms(30), 'stepwise = "aic"')),
        "5 ridge penalties, 5 repeats": (4, 250, "[cross_validation]\nrepeats = 5\n" + ridge),
        "50 repeats of 10 folds": (4, 250, "[cross_validation]\nfolds = 10\nrepeats = 50\n" + logistic("m", terms(8))),
        "30 models, 4 subgroups, by site": (4, 250, by_site + 'subgroups = ["smoker", "age>=60"]\n' + many),
        "SVM, kNN, naive Bayes and forest": (2, 2500, kinds),
        "large sites, by site and by fold": (2, 100_000, by_site + "[cross_validation]\n" + pair),
        "small sites, by site": (50, 40, by_site + pair),
    }


def shapes(folder):
    for index, (name, (sites, patients, body)) in enumerate(shaped_studies().items()):
        columns = 1 + max(int(number) for number in re.findall(r'"x(\d+)"', body))
        arguments = simulation(folder / str(index), wide_cohort(sites, patients, columns), body)
        label = f"simulate: {name} ({sites} x {patients:,})"
        print(f"{label:<64} {seconds(arguments):7.2f} s", flush=True)
        if index == 0:
            _, study, *site_files, _, out = arguments
            fastest = min(timeit.repeat(partial(fedntcp.simulate, study, site_files, out), number=1, repeat=3))
            print(f"{'  the same by fedntcp.simulate, once imported':<64} {fastest:7.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["targets", "shapes"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = "targets" not in arguments.parts or targets(Path(scratch), arguments.data)
        if "shapes" in arguments.parts:
            shapes(Path(scratch))
    sys.exit(not met)


if __name__ == "__main__":
    main()
