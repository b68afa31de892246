"""The Flower App, on an unmodified SuperLink and SuperNodes."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from deploy.hospitals import STUDY, Deployment, free_address, wait_until

BIN = Path(sys.executable).parent


@pytest.mark.slow
def test_flwr_run_gives_the_results_of_the_simulation(tmp_path):
    federation, link = Deployment(tmp_path, ("north", "west")), free_address()
    home = tmp_path / "coordinator"
    (home / "study.toml").write_text(STUDY.replace("cross_validation = { folds = 3 }", ""))
    federation.enrol()
    federation.approve()
    federation.command("coordinator", "new", "flower-app", "--out", "app")
    (tmp_path / "flwr").mkdir()
    (tmp_path / "flwr/config.toml").write_text(
        f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{link}"\ninsecure = true\n'
    )
    environment = os.environ | {"FLWR_HOME": str(tmp_path / "flwr"), "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.05"}
    environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"

    with ExitStack() as running:

        def start(name, program, address, *options):
            log = tmp_path / f"{name}.log"
            command = [BIN / program, "--insecure", "--host", "127.0.0.1", "--port", address.split(":")[1], *options]
            output = running.enter_context(log.open("w"))
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, cwd=tmp_path)
            running.callback(process.wait, 60)
            running.callback(process.terminate)
            return log

        log = start("superlink", "flower-superlink", link, "--disable-runtime-dependency-installation")
        wait_until(lambda: link in log.read_text())
        for site in federation.sites:
            site_file = f'site="{tmp_path / site / "site.toml"}"'
            start(site, "flower-supernode", free_address(), "--superlink", link, "--node-config", site_file)
        paths = f'study="{home / "study.toml"}" state="{home / "coordinator.state"}" out="{federation.out}"'
        command = [BIN / "flwr", "run", home / "app", "here", "--stream", "--run-config", paths]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900, check=False)
    assert "The report is" in done.stdout, done.stdout + done.stderr
    federation.assert_same_as_simulation()
    assert len(federation.events("north", "replied")) > len(federation.events("west", "replied")) > 0
    assert "MARKER" not in log.read_text() + done.stdout
