"""Wall time of each kind of study and of the commands around it, on few and on many simulated patients.

    python benchmarks/commands.py [WORD ...] [--patients 250 25000] [--keep FOLDER]

There are four sites, with so many patients each. With words, only the commands whose names hold one of them run.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from federations import logistic, model, timed, write_sites, write_study
from outcomes.simulated import made_up_grades, made_up_times

FEW = ["dose", "age", "smoker"]
MANY = [*FEW, *(f"x{number}" for number in range(17))]
GAPS = [*FEW, *(f"gaps{number}" for number in range(5))]
STUDIES = {
    "survey": ('"outcome"', f"describe = {MANY}"),
    "Cox, competing event": (timed(), model("m", "cox", FEW)),
    "Weibull": (timed(), model("m", "weibull", FEW)),
    "ordinal": ('{ column = "grade", ordinal = true, min_grade = 2 }', model("m", "ordinal", FEW)),
    "imputation": ('"outcome"', 'missing = "impute"' + logistic("m", GAPS)),
    "splines, Firth": ('"outcome"', logistic("m", ["rcs(dose, 4)", "age", "smoker", "age:smoker"], "firth = true")),
    "lasso": ('"outcome"', logistic("m", MANY, "lasso = [0.1, 0.03, 0.01, 0.003]")),
    "LKB": ('"late"', '[models.m]\nkind = "lkb"\nstructure = "Rectum"\ndose = "physical"'),
    "two groups of sites": ('"outcome"', 'site_groups = { g = ["a", "b"], h = ["c", "d"] }' + logistic("m", FEW)),
}


def cohort(patients):
    sizes, rng = dict.fromkeys("abcd", patients), np.random.default_rng(0)
    table = made_up_times(sizes, competing=0.05).assign(grade=made_up_grades(sizes).grade)
    columns = {name: rng.normal(size=len(table)) for name in MANY[len(FEW) :]}
    columns |= {name: np.where(rng.random(len(table)) < 0.1, np.nan, rng.normal(size=len(table))) for name in GAPS[3:]}
    middle_gy, spread_gy = rng.uniform(15, 55, len(table)), rng.uniform(3, 15, len(table))
    columns |= {f"Rectum.V{gy}": 100 * ndtr((middle_gy - gy) / spread_gy) * (gy < 80) for gy in range(2, 82, 2)}
    columns["late"] = (rng.random(len(table)) < ndtr((middle_gy + spread_gy - 50) / 15)).astype(int)
    return table.assign(outcome=(table.grade > 1).astype(int)).join(pd.DataFrame(columns)).round(4)


def commands(folder, patients):
    sites = write_sites(folder, cohort(patients), '[table]\ndose = "physical"')
    for number, (name, (outcome, body)) in enumerate(STUDIES.items()):
        study = write_study(folder, body, f"study{number}", outcome)
        yield f"simulate: {name}", ["simulate", study, *sites.values(), "--out", f"out{number}"]
    yield "report: Cox", ["report", "out1"]
    for name, number in (("Cox", 1), ("imputation", 4), ("LKB", 7)):
        yield f"predict: {name}", ["predict", f"out{number}/models/m", sites["a"], "--out", f"risks{number}.csv"]
    yield "site check: imputation", ["site", "check", sites["a"], "study4.toml"]
    yield "site init --table", ["site", "init", "draft.toml", "--table", "a/clinical.csv"]
    yield "new", ["new", "orn-time-to-event"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--patients", nargs="+", type=int, default=[250, 25_000])
    parser.add_argument("--keep", type=Path, help="a folder for the files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for patients in options.patients:
            folder = (options.keep or Path(scratch)).absolute() / str(patients)
            for name, arguments in commands(folder, patients):
                if any(word in name for word in options.words):
                    start = time.perf_counter()
                    done = subprocess.run(
                        [sys.executable, "-m", "fedntcp", *arguments], cwd=folder, capture_output=True
                    )
                    failure = done.stderr.decode().strip()[-200:] if done.returncode else ""
                    print(f"{name:<32} {patients:>7,} {time.perf_counter() - start:6.1f} s  {failure}", flush=True)


if __name__ == "__main__":
    main()
