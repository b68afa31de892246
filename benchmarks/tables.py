"""CPU time to build cohorts from simulated clinical tables, beside pandas' bare parse of the same files.

Then the wall and CPU time of whole commands on a long table and on a wide one. Linux only.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.models.published import find_model
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from fedntcp_common.variables.terms import parse_term
from intake_full_size import run

MODEL = "dutch-xerostomia-primary-grade2"
PREDICTORS = ("age", "male", "smoker", "stage", "weight", "score")
NEEDS = DataNeeds("outcome", tuple(map(Predictor, PREDICTORS)), {}, FeatureDefinition())


def write_site(path: Path, patients: int, rng: np.random.Generator) -> SiteFile:
    table = {
        "patient_id": [f"P-{number:06}" for number in rng.permutation(patients)],
        **{name: rng.integers(0, 2, patients) for name in ("outcome", "male", "smoker")},
        "age": rng.integers(30, 90, patients),
        "stage": rng.integers(1, 5, patients),
        "weight": rng.normal(75, 12, patients).round(1),
        "score": rng.normal(0, 3, patients).round(6),
    }
    pd.DataFrame(table).to_csv(path, index=False)
    return SiteFile(name=path.stem, clinical=path, state=path.parent)


def cpu_seconds(read: Callable[[SiteFile], object], sites: list[SiteFile]) -> float:
    start = time.process_time()
    for site in sites:
        read(site)
    return time.process_time() - start


def time_commands(folder: Path, rng: np.random.Generator) -> None:
    model = find_model(MODEL, folder)
    names = list(dict.fromkeys(parse_term(term).predictor("physical").name for term in model.equation.terms()))
    for patients, unused, suffix in ((30, 0, "csv"), (100_000, 0, "csv"), (2_000, 2_000, "csv"), (10_000, 20, "xlsx")):
        table = {"patient_id": [f"P-{number:06}" for number in range(patients)]}
        for name in (*names, *map(str, range(unused))):
            levels = model.variables[name].levels if name in model.variables else None
            table[name] = rng.choice(levels, patients) if levels else rng.uniform(0, 70, patients).round(3)
        frame = pd.DataFrame(table)
        (frame.to_csv if suffix == "csv" else frame.to_excel)(folder / f"clinical.{suffix}", index=False)
        (folder / "site.toml").write_text(f'name = "a"\nclinical = "clinical.{suffix}"\ntable.dose = "physical"\n')
        predict, check = (
            run(folder, "predict", MODEL, "site.toml", "--out", "r.csv"),
            run(folder, "site", "check", "site.toml"),
        )
        print(f"{patients:,} x {len(table):,}, {suffix}: predict {predict}; site check {check}")


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for count, patients in ((50, 2_000), (1, 100_000)):
            sites = [write_site(Path(folder, f"site{at}.csv"), patients, rng) for at in range(count)]
            ours = cpu_seconds(lambda site: build_cohort(site, NEEDS), sites)
            bare = cpu_seconds(lambda site: pd.read_csv(site.clinical), sites)
            print(f"{count} x {patients:,} patients: {ours:.2f} s to checked cohorts; pandas.read_csv {bare:.2f} s")
        time_commands(Path(folder), rng)


if __name__ == "__main__":
    main()
