"""The walk-through's commands, run as they are written, and the small studies that it uses."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from deploy.hospitals import free_address
from fedntcp_common.study.study_file import read_study

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["xerostomia-rcnn", "orn-densenet"])
def test_a_small_study_reads_the_columns_and_organs_of_the_full_one(name):
    full, small = (read_study(REPOSITORY / "site_configs" / f"{name}{size}.toml") for size in ("", "-small"))
    assert (small.outcome, small.variables) == (full.outcome, full.variables)
    assert set(small.needs.predictors) == set(full.needs.predictors)
    assert {maps.structures for maps in small.needs.maps} == {maps.structures for maps in full.needs.maps}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="the page is written for bash")
def test_the_walk_through_leads_from_nothing_to_reports_and_predictions(tmp_path):
    page = (REPOSITORY / "docs" / "walk-through.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("127.0.0.1:8443", free_address())
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", f"exec < <(yes)\n{script}"],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(1800) == 0, (tmp_path / "log").read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    def results(study):
        return json.loads((tmp_path / "rehearsal" / "coordinator" / study / "results.json").read_text())

    def external_auc(study, model):
        return results(study)["models"][model]["external"]["pooled"]["auc"]

    assert results("survey")["survey"]["variables"]["smoking"]["south"] == "absent"
    amended = results("amended")
    assert (
        "smoking" in amended["models"]["cox"]["coefficients"].keys() - results("first")["models"]["cox"]["coefficients"]
    )
    assert amended["sites"]["south"]["borrows"] == ["smoking"]
    assert amended["models"]["cox"]["held_out"]["pooled"]["auc"] > 0.6
    assert external_auc("beetz", "beetz") > 0.7
    assert external_auc("parotid-clusters", "svm_1") > 0.6
    assert external_auc("xerostomia-rcnn-small", "rcnn") > external_auc("xerostomia-rcnn-small", "without_dose")
    assert external_auc("orn-densenet-small", "mdn40") > 0.6
    east = tmp_path / "rehearsal" / "east"
    risks = list(csv.DictReader((east / "risks.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["patient_id"] for row in risks if not row["risk"]] == ["east-012"]
    assert len(list((east / "pictures").glob("east-001-*.png"))) == 2
