"""Deployment on one machine, with real processes and TLS on loopback. Needs Linux, for /proc.

    python -m venv .venv-flare && .venv-flare/bin/pip install nvflare==2.9.0
    .venv/bin/python benchmarks/deployment.py [rounds] [sites] [idle] [--flare .venv-flare]

Each part takes under three minutes. With none named, `rounds` runs.

rounds  Three sites, no training, beside NVIDIA FLARE. Ours include the gate, the masks and the ledger.
sites   A whole study among 20 sites.
idle    A daemon that has nothing to do, with the coordinator up and down.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.joining import convene
from no_training import NoTraining

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from deploy.hospitals import SITES, TWENTY_SITES, Deployment, finish, wait_for_text  # noqa: E402

SIZES = {"small": (10, 100), "24 MB": (6_000_000, 10)}
"""The number of weights, and of rounds."""
FLARE_ROUNDS = {"tuned": 10, "default": 3}
IDLE_S = 60


@contextmanager
def approved(sites=SITES):
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), sites) as deployment:
        deployment.enrol()
        deployment.approve()
        yield deployment


def cpu_s(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def our_rounds():
    medians = {}
    with approved() as deployment:
        prelude = f"import sys; sys.path.append({str(HERE)!r}); import no_training"
        daemons = [deployment.start_site(site, prelude) for site in SITES]
        state = CoordinatorState(deployment.folder / "coordinator" / "coordinator.state")
        study = read_study(deployment.folder / "coordinator" / "study.toml")
        with hosting(state) as host, Journal(host.link(state.enrolled()), state.study_folder(study)) as journal:
            federation = Federation(journal, study.fingerprint)
            federation.run(convene(study, federation, SITES))
            for name, (size, count) in SIZES.items():
                start = weights = np.random.default_rng(0).standard_normal(size, np.float32)
                ends, before_s = [], np.array([time.process_time(), sum(map(cpu_s, daemons))])
                for _ in range(count + 1):
                    total = federation.run(federation.total(NoTraining(part=Part(sites=SITES), weights=weights)))
                    weights = (total.weights / len(SITES)).astype(np.float32, copy=False)
                    ends.append(time.perf_counter())
                own_s, sites_s = ([time.process_time(), sum(map(cpu_s, daemons))] - before_s) / (count + 1)
                assert np.allclose(weights, start + count + 1, atol=1e-3)
                medians[name] = statistics.median(np.diff(ends))
                print(
                    f"fedntcp, {name}: {medians[name]:.3f} s a round. CPU: coordinator {own_s:.3f} s, sites "
                    f"{sites_s:.3f} s. Peak memory: {peak_mb('self'):.0f} MB, a site {peak_mb(daemons[0].pid):.0f} MB."
                )
    return medians


def rounds(flare):
    ours = our_rounds()
    if not (python := flare / "bin" / "python").exists():
        return print(f"FLARE is not installed in {flare}, so it was not measured.")
    cases = {
        f"{name}, {polling} polling": (size, count, polling == "tuned")
        for name, (size, _) in SIZES.items()
        for polling, count in FLARE_ROUNDS.items()
    }
    output = subprocess.check_output([python.absolute(), HERE / "flare_rounds.py", json.dumps(cases)], text=True)
    for case, median_s in json.loads(output.splitlines()[-1]).items():
        print(f"FLARE, {case}: {median_s:.3f} s a round, {median_s / ours[case.split(',')[0]]:.1f} times as long.")
    return None


def sites():
    with approved(TWENTY_SITES) as deployment:
        start = time.perf_counter()
        daemons = [deployment.start_site(site) for site in TWENTY_SITES]
        finish(deployment.start_study())
        elapsed_s = time.perf_counter() - start
        count = json.loads((deployment.out / "results.json").read_text())["rounds"]
        memory_mb = max(peak_mb(daemon.pid) for daemon in daemons)
        print(f"20 sites: {count} rounds in {elapsed_s:.1f} s from a cold start. A site's peak: {memory_mb:.0f} MB.")


def idle():
    with approved() as deployment:
        server, daemon = deployment.start("coordinator", "server", "start"), deployment.start_site("north")
        wait_for_text(server, "Site 'north' has approved")
        for situation in ("up", "down"):
            before_s = cpu_s(daemon)
            time.sleep(IDLE_S)
            print(f"Idle daemon, coordinator {situation}: {(cpu_s(daemon) - before_s) / IDLE_S:.2%} of a core.")
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["rounds"])
    parser.add_argument("--flare", type=Path, default=HERE.parent / ".venv-flare", help="FLARE's environment")
    arguments = parser.parse_args()
    for name in arguments.parts:
        {"rounds": lambda: rounds(arguments.flare), "sites": sites, "idle": idle}[name]()
