"""A network over the real deployment, with processes that die in the middle of training."""

import json

import pytest

from deploy.hospitals import Deployment, finish, wait_until
from networks.heads import DENSENET, write_site, write_study


@pytest.mark.slow
def test_a_run_survives_the_death_of_a_site_and_of_the_coordinator(tmp_path, monkeypatch):
    # Threads and graphics cards change the rounding. So all that trains is a new process, with these settings.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Deployment(tmp_path, ("a", "b", "ext")) as deployment:
        for site in deployment.sites:
            write_site(tmp_path / site, patients=12, events=6)
        top = 'external_sites = ["ext"]\ninner_folds = 2'
        write_study(tmp_path / "coordinator", top, net=DENSENET | {"epochs": 12, "patience": 12})
        deployment.enrol()
        for site in deployment.sites:
            deployment.command(site, "site", "approve", "site.toml", "../coordinator/test.proposal")
        daemons = {site: deployment.start_site(site) for site in deployment.sites}

        def steps():
            replies = deployment.events("a", "replied")
            return sum(event["requests"].get("network_step", 0) for event in replies if not event["repeated"])

        study = deployment.start_study()
        wait_until(lambda: steps() >= 2, limit_s=600)
        daemons["a"].kill()
        daemons["a"].wait()
        deployment.start_site("a")
        wait_until(lambda: steps() >= 6, limit_s=600)
        study.kill()
        study.wait()
        assert steps() < 12
        assert "net: 1 fit of" in finish(deployment.start_study())
        assert steps() == 12

        site_files = [tmp_path / site / "site.toml" for site in deployment.sites]
        finish(deployment.start("coordinator", "simulate", "study.toml", *site_files, "--out", "simulated"))
        real, simulated = deployment.out, deployment.out.with_name("simulated")
        assert len({(out / "models" / "net" / "parameters.safetensors").read_bytes() for out in (real, simulated)}) == 1
        models = [json.loads((out / "results.json").read_text())["models"] for out in (real, simulated)]
        assert models[0] == models[1]

        deployment.command("a", "site", "ledger", "site.toml", "--export", "ledger.html")
        assert "too large to keep for every round" in (tmp_path / "a" / "ledger.html").read_text(encoding="utf-8")
