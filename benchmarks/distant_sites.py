"""Whole studies of three sites of 250 simulated patients, with real processes, over one shared line.

    python benchmarks/distant_sites.py [logistic] [stepwise] [classifiers] [--mbit-s 20] [--round-trip-ms 100]

Each has five folds, and each site is left out in turn. The time is that of `fedntcp server run`, once the sites have
approved and are waiting.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fedntcp_common.protocol.enrolment import split_address
from relay import HOST, Relay

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from deploy.hospitals import SITES, Deployment, finish, wait_for_text
from federations import logistic, made_up_cohort, model, write_sites
from poor_line import DETOUR

HEAD = 'name = "xerostomia"\noutcome = "outcome"\nleave_one_site_out = true\ncross_validation = { folds = 5 }\n'
FEW = ["dose", "age", "smoker"]
MANY = [*FEW, *(f"x{number}" for number in range(7))]
STUDIES = {
    "logistic": logistic("a", FEW),
    "stepwise": logistic("a", MANY, 'stepwise = "p"'),
    "classifiers": "".join(model(kind, kind, MANY) for kind in ("svm", "knn", "naive_bayes", "random_forest")),
}


def measure(name, **line):
    table, random = made_up_cohort(dict.fromkeys(SITES, 250)), np.random.default_rng(0)
    for number, term in enumerate(MANY[len(FEW) :]):
        table[term] = random.normal(size=len(table)) + 0.3 * table.outcome * (number < 2)
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        write_sites(deployment.folder, table)
        (deployment.folder / "coordinator/study.toml").write_text(HEAD + STUDIES[name])
        deployment.enrol()
        deployment.approve()
        with Relay(split_address(deployment.address)[1], **line) as relay:
            for daemon in [deployment.start_site(site, DETOUR.format(address=(HOST, relay.port))) for site in SITES]:
                wait_for_text(daemon, "Stop with Ctrl-C")
            start = time.monotonic()
            finish(deployment.start_study())
            elapsed_s, carried_mb = time.monotonic() - start, sum(relay.carried_bytes.values()) / 1e6
        rounds = json.loads((deployment.out / "results.json").read_text())["rounds"]
    print(f"{name:<12} {elapsed_s:5.1f} s  {rounds:3} rounds  {carried_mb:5.1f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--mbit-s", type=float, default=20)
    parser.add_argument("--round-trip-ms", type=float, default=100)
    line = vars(parser.parse_args())
    for name in line.pop("studies"):
        measure(name, **line)


if __name__ == "__main__":
    main()
