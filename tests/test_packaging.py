"""The two ways in which users install fedntcp, each away from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    target = tmp_path / "installed"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, package)

    # -S leaves out the link to the checkout, while the dependencies still come from this environment.
    python = (sys.executable, "-S", "-m", "fedntcp")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])}
    assert "report.html" in run(*python, "demo", cwd=tmp_path, env=environment)
    assert "beetz-2012" in run(*python, "models", cwd=tmp_path, env=environment)
    sources = [marker.parent for marker in ROOT.glob("*/fedntcp*/py.typed")]
    tracked = {
        path.relative_to(own.parent) for own in sources for path in own.rglob("*.*") if "__pycache__" not in path.parts
    }
    assert source == "git" or [path for path in tracked if not (target / path).exists()] == []
