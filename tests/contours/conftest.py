import json
from types import SimpleNamespace

import pytest

from contours.scans import GLANDS, STUDY, write_site
from federations import recording_link
from fedntcp_common.study.study_file import read_study
from fedntcp_server.run import run_study


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """Site b has submandibular contours of only two patients, and some of a's patients lack a parotid."""
    folder = tmp_path_factory.mktemp("segmentation")
    organs = {
        "a": {seed: GLANDS[seed % 4 == 0 :] for seed in range(8)},
        "b": {seed: GLANDS if seed < 12 else GLANDS[:2] for seed in range(10, 16)},
        "ext": dict.fromkeys(range(20, 24), GLANDS),
    }
    sites = {name: write_site(folder / name, own) for name, own in organs.items()}
    (folder / "study.toml").write_text(STUDY.format(rounds=110))
    study, out = read_study(folder / "study.toml"), folder / "out"
    link = recording_link(study, sites, out)
    plans = []
    run_study(study, link, list(sites), out, simulated=True, on_plan=plans.append)
    results = json.loads((out / "results.json").read_text())
    return SimpleNamespace(
        sites=sites, link=link, out=out, results=results, plans=plans, model=out / "models" / "segmentation"
    )
