"""Made-up hospitals with a table each, and a federation of them on loopback."""

import json
import socket
import subprocess
import sys
import time
import zlib
from contextlib import chdir

import numpy as np
from typer.testing import CliRunner

from fedntcp.main import app
from fedntcp_client.deployment.membership import Membership

SITES = ("north", "south", "west")
TWENTY_SITES = ("west", *(f"site{number}" for number in range(19)))
PROPOSAL = "../coordinator/xerostomia.proposal"
STUDY = """
name = "xerostomia"
outcome = "xerostomia"
external_sites = ["west"]
cross_validation = { folds = 3 }

[models.dvh]
kind = "logistic"
predictors = ["Parotids.Dmean", "age"]
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_site(folder, patients=120):
    """A site named after its folder. Returns the site file."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(folder.name.encode()))
    doses_gy, ages = random.uniform(10, 60, patients), random.normal(60, 10, patients)
    events = random.random(patients) < 1 / (1 + np.exp(3.5 - 0.06 * doses_gy - 0.02 * ages))
    rows = [f"MARKER{n},{doses_gy[n]:.2f},{ages[n]:.0f},{int(events[n])}" for n in range(patients)]
    (folder / "clinical.csv").write_text("\n".join(["patient_id,Parotids.Dmean,age,xerostomia", *rows]) + "\n")
    (folder / "site.toml").write_text(
        f'name = "{folder.name}"\nclinical = "clinical.csv"\nsynthetic = true\n'
        'columns."Parotids.Dmean" = { dose = "eqd2", alpha_beta_gy = 3 }\n'
    )
    return folder / "site.toml"


class Deployment:
    """A coordinator and its sites, each in its own folder, with real processes for everything that keeps running."""

    def __init__(self, folder, sites=SITES):
        self.folder = folder
        self.sites = sites
        self.address = free_address()
        self.out = folder / "coordinator" / "results"
        self.processes = {}
        """The latest of each folder."""
        self._processes = []
        for site in sites:
            write_site(folder / site)
        (folder / "coordinator").mkdir()
        (folder / "coordinator" / "study.toml").write_text(STUDY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def command(self, where, *arguments, answer="y\n"):
        """Run a short command in this process, which is much quicker. Returns what it printed."""
        with chdir(self.folder / where):
            result = CliRunner().invoke(app, list(map(str, arguments)), input=answer, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def enrol(self, *init_options):
        self.command("coordinator", "server", "init", "test", "--address", self.address, *init_options)
        for site in self.sites:
            self.command(site, "site", "init", "site.toml", "../coordinator/test.invitation.toml")
            self.command("coordinator", "server", "enrol", f"../{site}/{site}.enrolment.toml")
        self.command("coordinator", "server", "propose", "study.toml")

    def approve(self, *sites):
        for site in sites or self.sites:
            screen = self.command(site, "site", "approve", "site.toml", PROPOSAL)
        return screen

    def start(self, where, *arguments, prelude=""):
        """`prelude` is Python that alters the process before the command runs."""
        script = f"{prelude}\nfrom fedntcp.main import main\nmain()"
        log = self.folder / f"{where}-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-c", script, *arguments],
                cwd=self.folder / where,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        self.processes[where] = process
        return process

    def start_site(self, site, prelude=""):
        return self.start(site, "site", "run", "site.toml", prelude=prelude)

    def start_study(self, *options):
        return self.start("coordinator", "server", "run", "study.toml", "--out", "results", *options)

    def status(self):
        return self.command("coordinator", "server", "status")

    def events(self, site, kind):
        entries = Membership(self.folder / site / "site.toml").approvals.ledger.entries()
        return [entry.event for entry in entries if entry.event["kind"] == kind]

    def real_and_simulated(self, sites=None):
        site_files = [self.folder / site / "site.toml" for site in sites or self.sites]
        self.command("coordinator", "simulate", "study.toml", *site_files, "--out", "simulated")
        return tuple(json.loads((self.out.parent / d / "results.json").read_text()) for d in ("results", "simulated"))

    def assert_same_as_simulation(self, sites=None):
        real, simulated = self.real_and_simulated(sites)
        assert real["models"]["dvh"]["coefficients"]["Parotids.Dmean"] > 0
        for key in ("models", "cohort", "pools", "comparisons", *(["sites"] if sites is None else [])):
            assert real[key] == simulated[key], key


def wait_until(condition, limit_s=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def wait_for_text(process, text):
    wait_until(lambda: text in process.log.read_text() or process.poll() is not None)
    assert text in process.log.read_text()


def finish(process, code=0):
    """Returns what the process printed."""
    assert process.wait(300) == code, process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    return process.log.read_text()


def at_sixth_round(action):
    """Makes a site act once its answer is in the ledger, but has not been sent."""
    return f"""
import os, pathlib, signal, time
from fedntcp_client.gate.gate import Gate
handle, rounds = Gate.handle, []
def disturbed(gate, payload):
    reply = handle(gate, payload)
    rounds.append(b"requests\\":[[" in payload)
    if rounds[-1] and sum(rounds) == 6:
        print("sixth round", flush=True)
        {action}
    return reply
Gate.handle = disturbed
"""


HOLD = at_sixth_round("while not pathlib.Path('go').exists(): time.sleep(0.05)")


def held_mid_study(federation):
    """Returns the study's process, while north sits on its sixth answer."""
    federation.approve()
    north = federation.start_site("north", HOLD)
    for site in SITES[1:]:
        federation.start_site(site)
    study = federation.start_study()
    wait_for_text(north, "sixth round")
    return study


def release(federation):
    (federation.folder / "north" / "go").touch()
