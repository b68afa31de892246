"""Running as a container does: under a user number that has no name, and with no home to write to."""

import os
import subprocess
import sys

import pytest

from networks.heads import RCNN, write_site, write_study

pytest.importorskip("pwd")

NAMELESS = """import pwd
def unknown(uid):
    raise KeyError(f"getpwuid(): uid not found: {uid}")
pwd.getpwuid = unknown
"""


def run_nameless(folder, *arguments, **settings):
    """The lookup fails in worker processes too. A test without privileges cannot take another user number."""
    (folder / "sitecustomize.py").write_text(NAMELESS)
    environment = {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, sys.path)]), "TMPDIR": str(folder)}
    environment |= {name: value for name, value in os.environ.items() if name.startswith(("FLWR_", "LD_"))}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_segmentation_network_needs_no_user_name(tmp_path):
    run_nameless(tmp_path, "-c", "import fedntcp_common.segmentation.drawing")


@pytest.mark.slow
@pytest.mark.parametrize("home", [{}, {"HOME": os.devnull}], ids=["no home", "read-only home"])
def test_a_study_with_a_network_clusters_and_figures(tmp_path, home):
    sites = [write_site(tmp_path / name, 12, 5) for name in ("a", "ext")]
    clusters = {"kind": "logistic", "predictors": ["Bone_Mandible.cluster1_40"], "ridge": 1}
    study = write_study(tmp_path, net=RCNN | {"epochs": 1}, clusters=clusters)
    run_nameless(tmp_path, "-m", "fedntcp", "simulate", study, *sites, "--out", "out", **home)
    run_nameless(tmp_path, "-m", "fedntcp", "explain", "out/models/net", sites[1], "P00", "--out", "pictures", **home)
    assert (tmp_path / "out" / "report.html").exists() and (tmp_path / "pictures" / "P00-saliency.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("module", ["fedntcp_client.deployment.daemon", "fedntcp_common.flower.superlink"])
def test_the_services_need_no_home(tmp_path, module):
    run_nameless(tmp_path, "-c", f"import {module}")
