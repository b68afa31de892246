"""CPU time to build cohorts from simulated clinical tables, beside pandas' bare parse of the same files."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from fedntcp_client.intake.build_cohort import build_cohort
from fedntcp_client.site_file import SiteFile
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.variables import DataNeeds, Predictor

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


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for count, patients in ((50, 2_000), (1, 100_000)):
            sites = [write_site(Path(folder, f"site{at}.csv"), patients, rng) for at in range(count)]
            ours = cpu_seconds(lambda site: build_cohort(site, NEEDS), sites)
            bare = cpu_seconds(lambda site: pd.read_csv(site.clinical), sites)
            print(f"{count} x {patients:,} patients: {ours:.2f} s to checked cohorts; pandas.read_csv {bare:.2f} s")


if __name__ == "__main__":
    main()
