"""Times NVIDIA FLARE's rounds: three provisioned sites, TLS on loopback, FedAvg without training.

`deployment.py` runs this with the Python of FLARE's own environment, and reads the JSON on its last line.
"""

import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from nvflare.fuel.flare_api.flare_api import new_secure_session

SITES = ("site-1", "site-2", "site-3")
ADMIN = "admin@example.org"
TUNED_POLL_S = 0.05


def provision(folder, port):
    project = {
        "api_version": 3,
        "name": "benchmark",
        "description": "",
        "participants": [
            # FLARE listens on every interface unless its server has this name.
            {"name": "localhost", "type": "server", "org": "example", "fed_learn_port": port},
            *({"name": site, "type": "client", "org": "example"} for site in SITES),
            {"name": ADMIN, "type": "admin", "org": "example", "role": "project_admin"},
        ],
        "builders": [
            {"path": f"nvflare.lighter.impl.{builder}", "args": {}}
            for builder in ("workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder")
        ],
    }
    write_json(folder / "project.yml", project)
    command = [Path(sys.executable).with_name("nvflare"), "provision", "-p", "project.yml", "-w", "."]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    kits = folder / "benchmark" / "prod_00"
    server = json.loads((kits / "localhost" / "startup" / "fed_server.json").read_text())["servers"][0]
    assert server["service"]["target"] == f"localhost:{port}"
    return kits


def start(kit, role, *settings):
    module = f"nvflare.private.fed.app.{role}.{role}_train"
    options = ["-m", kit, "-s", f"fed_{role}.json", "--set", "secure_train=true", "org=example", "config_folder=config"]
    with (kit / "output.txt").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", module, *options, *settings], stdout=log, stderr=log, start_new_session=True
        )


def write_job(folder, weights, rounds, tuned):
    shutil.copytree(Path(__file__).with_name("flare_job"), folder / "app" / "custom")
    arguments = {
        "weights": weights,
        "times_file": str(folder / "times.json"),
        "num_clients": len(SITES),
        "num_rounds": rounds + 1,
        "task_check_period": TUNED_POLL_S if tuned else 0.5,
    }
    server = {"workflows": [{"id": "fedavg", "path": "timed_fedavg.TimedFedAvg", "args": arguments}]}
    client = {"executors": [{"tasks": ["train"], "executor": {"path": "timed_fedavg.NoTraining", "args": {}}}]}
    if tuned:
        server["server"] = {"task_request_interval": TUNED_POLL_S}
        client["default_task_fetch_interval"] = TUNED_POLL_S
    for role, config in (("server", server), ("client", client)):
        write_json(folder / "app" / "config" / f"config_fed_{role}.json", config | {"format_version": 2})
    write_json(folder / "meta.json", {"name": folder.name, "deploy_map": {"app": ["@ALL"]}, "min_clients": len(SITES)})


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def main(cases):
    """`cases` maps a name to the number of weights, the number of rounds and whether polling is tuned."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["HOME"] = temporary  # FLARE keeps settings there
        kits = provision(folder, port)
        processes = [start(kits / "localhost", "server"), *(start(kits / s, "client", f"uid={s}") for s in SITES)]
        try:
            session = new_secure_session(ADMIN, str(kits / ADMIN), timeout=60)
            medians = {}
            for number, (name, case) in enumerate(cases.items()):
                job = folder / f"job{number}"
                write_job(job, *case)
                session.monitor_job(session.submit_job(str(job)), timeout=300)
                medians[name] = statistics.median(json.loads((job / "times.json").read_text()))
            session.close()
        finally:
            for process in processes:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    print(json.dumps(medians))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
