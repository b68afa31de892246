"""Each network at full size over the real deployment, with processes and TLS on loopback. Needs Linux, for /proc.

    python benchmarks/network_deployment.py [densenet40] [rcnn] [--rounds 3] [--data ../shared/data/openkbp]

North has three times the patients of south, so their peaks show whether a site's memory grows with its cohort.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from deployment import Deployment, cpu_s, peak_mb
from openkbp_sites import DATA, study_text, write_site

MODELS = {"densenet40": {"kind": "densenet40"}, "rcnn": {"kind": "rcnn", "structures": ["Parotids"], "patience": 0}}
PATIENTS = {"north": 60, "south": 20, "west": 20}
COUNTING = """
from fedntcp_client.gate.gate import Gate
def counted(gate, payload, handle=Gate.handle):
    print("received", len(payload), flush=True)
    return handle(gate, payload)
Gate.handle = counted
"""


def measure(kind, rounds, data):
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        for site, patients in PATIENTS.items():
            write_site(deployment.folder / site, data, [site], patients)
        (deployment.folder / "coordinator" / "study.toml").write_text(study_text(MODELS[kind] | {"epochs": rounds}))
        deployment.enrol()
        for site in PATIENTS:
            deployment.command(site, "site", "approve", "site.toml", "../coordinator/openkbp.proposal")
        daemons = {site: deployment.start_site(site, COUNTING) for site in PATIENTS}
        start = time.perf_counter()
        study = deployment.start_study()
        _, status, usage = os.wait4(study.pid, 0)
        wall_s, log = time.perf_counter() - start, study.log.read_text()
        if status:
            sys.exit(log)
        print(f"{kind}, {rounds} rounds: {wall_s:.0f} s wall, from the first request to the report")
        print("  the plan said:", re.search("network: 1 fit.*", log)[0])
        print(f"  coordinator: {usage.ru_utime + usage.ru_stime:.0f} s CPU, peak {usage.ru_maxrss / 1024:.0f} MB")
        for site, daemon in daemons.items():
            received = sum(map(int, re.findall(r"received (\d+)", daemon.log.read_text())))
            sent = sum(event["bytes"] for event in deployment.events(site, "replied"))
            disk = sum(path.stat().st_size for path in (deployment.folder / site / "site.state").rglob("*"))
            print(
                f"  {site}, {PATIENTS[site]} patients: {cpu_s(daemon):.0f} s CPU, peak {peak_mb(daemon.pid):.0f} MB, "
                f"received {received / 1e6:.0f} MB, sent {sent / 1e6:.0f} MB, {disk / 1e6:.0f} MB on disk",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        measure(kind, arguments.rounds, arguments.data)


if __name__ == "__main__":
    main()
