"""Both kinds of study over the real deployment."""

import json

import pytest

from contours.scans import GLANDS, STUDY, write_site, write_study
from deploy.hospitals import Deployment, finish


@pytest.mark.slow
def test_sites_approve_and_run_a_segmentation_study_and_one_that_holds_a_network(trained, tmp_path):
    with Deployment(tmp_path, ("a", "ext")) as deployment:
        write_site(tmp_path / "a", dict.fromkeys(range(8), GLANDS))
        write_site(tmp_path / "ext", dict.fromkeys(range(50, 56), GLANDS[1:]))
        (tmp_path / "coordinator" / "study.toml").write_text(STUDY.format(rounds=2))
        deployment.enrol()

        def run(name):
            for site in deployment.sites:
                screen = deployment.command(site, "site", "approve", "site.toml", f"../coordinator/{name}.proposal")
            finish(deployment.start("coordinator", "server", "run", "study.toml", "--out", name))
            return " ".join(screen.split()), json.loads((tmp_path / "coordinator" / name / "results.json").read_text())

        for site in deployment.sites:
            deployment.start_site(site)
        screen, results = run("glands")
        assert "It trains a network to draw contours of Parotid_L" in screen and "6 patients, 0 excluded" in screen
        assert results["segmentation"]["sites"]["ext"]["Parotid_R"]["dice"]["n"] == 6
        deployment.command("ext", "site", "ledger", "site.toml", "--export", "ledger.html")
        page = (tmp_path / "ext" / "ledger.html").read_text(encoding="utf-8")
        assert "dice: (n: 6" in page and "without a mask came from at least 6 patients" in page

        write_study(tmp_path / "coordinator", trained.model)
        deployment.command("coordinator", "server", "propose", "study.toml")
        screen, results = run("t")
        assert "by the network 'glands', where a patient has none" in screen
        assert results["sites"]["ext"]["automatic_contours"]["Parotid_L"] == 6
