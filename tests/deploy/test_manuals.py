"""The documented commands, the containers' and the services', run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import fedntcp
from deploy.hospitals import SITES, TWENTY_SITES, Deployment, finish, wait_for_text, wait_until

REPOSITORY = Path(__file__).parents[2]
COMPOSE = REPOSITORY / "docker" / "compose.yaml"


def documented(page):
    """The commands in the page's first block of shell, by subcommand."""
    block = re.search(r"```sh\n(fedntcp .*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)[1]
    return {words[2]: words[1:] for words in (shlex.split(line, comments=True) for line in block.splitlines())}


@pytest.mark.slow
def test_three_sites_following_the_manuals_get_the_results_of_simulate(federation):
    site, coordinator = documented("site-administrator.md"), documented("coordinator.md")
    assert list(site) == ["init", "check", "approve", "run"]

    def typed(where, words, name="north"):
        words = [word.replace("fed.example.org:8443", federation.address).replace("north", name) for word in words]
        command = [Path(sys.executable).with_name("fedntcp"), *words]
        done = subprocess.run(command, cwd=federation.folder / where, input="y\n", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def mail(name, sender, receiver):
        shutil.copy(federation.folder / sender / name, federation.folder / receiver)

    typed("coordinator", coordinator["init"])
    server = federation.start("coordinator", *coordinator["start"])
    for name in SITES:
        mail(site["init"][-1], "coordinator", name)
        seen_at_site = typed(name, site["init"])
        mail(f"{name}.enrolment.toml", name, "coordinator")
        fingerprints = re.findall(r"[0-9A-F-]{39}", typed("coordinator", coordinator["enrol"], name))
        assert fingerprints == re.findall(r"[0-9A-F-]{39}", seen_at_site)
        assert len(fingerprints) == 2
    typed("coordinator", coordinator["propose"])
    wait_for_text(server, "Listening")
    for name in SITES:
        typed(name, site["check"])
        typed(name, site["approve"])
        federation.start(name, *site["run"])
    wait_until(lambda: len(re.findall("online +approved", federation.status())) == 3)
    typed("coordinator", coordinator["run"])
    federation.assert_same_as_simulation()
    wait_until(lambda: server.log.read_text().count("Listening") == 2)
    assert "finished" in typed("coordinator", coordinator["status"])


def images():
    """The command of each final stage of the Dockerfile."""
    stages = (REPOSITORY / "docker" / "Dockerfile").read_text().split("\nFROM base AS ")
    assert re.search(r"^USER [1-9]\d*$", stages[0], re.MULTILINE)
    assert not any("USER" in stage for stage in stages[1:])
    return {
        stage.split()[0]: [word for line in re.findall(r"(?:ENTRYPOINT|CMD) (.*)", stage) for word in json.loads(line)]
        for stage in stages[1:]
    }


def test_the_services_start_what_the_images_start():
    for name, command in images().items():
        unit = (REPOSITORY / "systemd" / f"fedntcp-{name}.service").read_text()
        assert f"\nExecStart=/opt/fedntcp/bin/{' '.join(command)}\n" in unit
        assert "\nUser=fedntcp\n" in unit


@pytest.mark.slow
def test_the_compose_files_commands_run_a_study_natively(federation):
    federation.enrol()
    federation.approve()
    processes = []
    for service in yaml.safe_load(COMPOSE.read_text())["services"].values():
        assert "ports" not in service
        folder = re.fullmatch(r".*/(\w+):/work", service["volumes"][0])[1]
        processes.append(federation.start(folder, *images()[service["build"]["target"]][1:]))
    wait_until(lambda: federation.status().count("online") == 3)
    finish(federation.start_study())
    federation.assert_same_as_simulation()
    for process in processes:
        process.terminate()
        finish(process)


def test_docker_accepts_the_compose_file(tmp_path):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    settings = {"FEDNTCP_USER": "1000:1000", "FEDNTCP_FOLDERS": str(tmp_path)}
    subprocess.run([*command, "-f", COMPOSE, "config", "--quiet"], env=os.environ | settings, check=True)


@pytest.mark.slow
def test_twenty_sites_complete_a_study(tmp_path):
    with Deployment(tmp_path, TWENTY_SITES) as federation:
        federation.enrol()
        federation.approve()
        for site in federation.sites:
            federation.start_site(site)
        finish(federation.start_study())
        federation.assert_same_as_simulation()


def test_the_commented_study_and_site_files_work_as_they_stand(federation):
    shutil.copytree(
        REPOSITORY / "site_configs", federation.folder / "examples", ignore=shutil.ignore_patterns("*.state")
    )
    federation.command("examples", "simulate", "study.toml", "site.toml", "--out", "results")
    examples = federation.folder / "examples"
    results = json.loads((examples / "results" / "results.json").read_text())
    assert results["models"]["parotid"]["cross_validated"]["pooled"]["n"] == 37
    from_python = fedntcp.simulate(examples / "study.toml", str(examples / "site.toml"), examples / "again")
    assert from_python.models["parotid"].coefficients == results["models"]["parotid"]["coefficients"]
    assert set(fedntcp.__all__) <= set(dir(fedntcp))
