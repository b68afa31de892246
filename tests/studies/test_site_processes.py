"""A simulation of many sites shares them among processes."""

import pytest

from federations import logistic, made_up_cohort, write_sites, write_study
from fedntcp.api import site_processes
from fedntcp.api.simulation import Observer, simulate
from fedntcp_common.io.errors import InputError


@pytest.fixture
def started(monkeypatch):
    processes, start = [], site_processes.start_module
    monkeypatch.setattr(site_processes, "start_module", lambda name: processes.append(start(name)) or processes[-1])
    monkeypatch.setattr(site_processes, "_SITES_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(site_processes, "usable_cores", lambda: 3)
    return processes


@pytest.fixture
def files(tmp_path):
    study = write_study(tmp_path, 'external_sites = ["d"]\nleave_one_site_out = true' + logistic("m", ["dose", "age"]))
    return study, list(write_sites(tmp_path, made_up_cohort(dict.fromkeys("abcd", 90))).values())


def test_the_results_are_those_of_one_process(tmp_path, files, started, monkeypatch):
    shared = simulate(*files, tmp_path / "shared")
    assert [process.returncode is not None for process in started] == [True, True]
    monkeypatch.setattr(site_processes, "usable_cores", lambda: 1)
    alone = simulate(*files, tmp_path / "alone")
    assert len(started) == 2
    assert shared.models["m"].external.pooled.auc > 0.65
    assert (shared.models, shared.cohort, shared.sites) == (alone.models, alone.cohort, alone.sites)


def test_a_process_that_dies_ends_the_study_with_a_message(tmp_path, files, started):
    observer = Observer(on_round=lambda number, step: number == 4 and started[0].kill())
    with pytest.raises(InputError, match="crashed or ran out of memory"):
        simulate(*files, tmp_path / "out", observer)
    assert None not in [process.returncode for process in started]
