"""Today's commands on what version 0.1.0 wrote. Every expected value comes from that version: see README.md."""

import html
import json
import re
import socket
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from typer.testing import CliRunner

from deploy.hospitals import SITES, Deployment, finish, wait_for_text
from fedntcp.main import app
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.protocol.proposal import read_proposal
from fedntcp_common.study.study_file import read_study

PORT = 18443
TABLE_MODELS = (
    *("logistic", "stepwise", "ridge", "published", "intercept", "platt", "isotonic"),
    *("svm", "knn", "naive_bayes", "random_forest"),
)


def command(folder, *arguments):
    with chdir(folder):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python has filters from 3.11.4 on
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def federation(tmp_path):
    """The invitation's fingerprint covers the port, so tests that run side by side must take turns."""
    (tmp_path / "deployment").mkdir()
    with FileLock(Path(tempfile.gettempdir()) / f"fedntcp-test-{PORT}.lock"):
        socket.create_server(("127.0.0.1", PORT)).close()  # fails if another program has the port
        with Deployment(tmp_path / "deployment", sites=()) as deployment:
            deployment.expected = read_json(unpack(tmp_path) / "deployment" / "expected.json")
            yield deployment


def test_study_files_keep_their_fingerprints(released):
    expected = read_json(released / "fingerprints.json")
    assert len(expected) == 15
    assert {path: read_study(released / path).fingerprint for path in expected} == expected


def test_the_example_site_file_opens(released):
    site = read_site_file(released / "site_configs" / "site.toml")
    assert (site.name, site.clinical.name) == ("example", "simulated_clinical.csv")


def test_keys_proposals_and_approvals_open_and_a_withdrawal_stands(federation):
    proposals = {path.stem: read_proposal(path) for path in federation.folder.glob("coordinator/*.proposal")}
    assert {name: proposal.fingerprint for name, proposal in proposals.items()} == federation.expected["proposals"]
    for site in SITES:
        member = Membership(federation.folder / site / "site.toml")
        assert member.identity.fingerprint == federation.expected["identities"][site]
        names = {"xerostomia", "interrupted"} if site == "north" else set(proposals)
        approved = {approval.study.fingerprint for approval in member.approvals.all()}
        assert approved == {proposals[name].study.fingerprint for name in names}


def shown_values(page, pattern):
    """The value of every field of every stored answer. Version 0.1.0 had other words for a few."""
    values = re.findall(pattern, page.read_text(encoding="utf-8"))
    words = {"True": "yes", "False": "no", "()": "none", "[]": "none"}
    return sorted(re.sub(r"True|False|\(\)|\[\]", lambda match: words[match[0]], value) for value in values)


@pytest.mark.parametrize("site", SITES)
def test_a_ledger_verifies_and_exports_the_same_answers(federation, site):
    printed = federation.command(site, "site", "ledger", "site.toml", "--export", "ledger.html", "--all-values")
    assert "The ledger is intact" in printed and federation.expected["ledgers"][site] in printed
    before = shown_values(federation.folder / site / "released-ledger.html", r"<tr><td>.*?<td>(.*?)<td>")
    assert len(before) > 20 and shown_values(federation.folder / site / "ledger.html", r"<td>([^<]*)</tr>") == before
    page = (federation.folder / site / "ledger.html").read_text(encoding="utf-8")
    assert "Version 0.1.0 did not record group sizes" in page and "Smallest group:" not in page


@pytest.mark.parametrize("name", ["sites", "status"])
def test_the_coordinator_shows_the_same_sites_and_status(federation, name):
    assert federation.command("coordinator", "server", name) == federation.expected[name]


@pytest.mark.slow
def test_approved_studies_run_without_a_new_approval_and_a_revocation_stands(federation):
    before = read_json(federation.out / "results.json")["models"]["dvh"]
    server = federation.start("coordinator", "server", "start")
    wait_for_text(server, "Listening")
    for site in SITES:
        assert federation.command(site, "site", "check", "site.toml").count("are as approved") >= 2
        federation.start_site(site)
    assert "revoked this site's key" in finish(federation.start_site("east"), 1)
    for study, out in (("xerostomia.toml", "results"), ("interrupted.toml", "interrupted")):
        finish(federation.start("coordinator", "server", "run", study, "--out", out, "--timeout", "60"))
        now = read_json(federation.out.with_name(out) / "results.json")["models"]["dvh"]
        assert now["coefficients"] == pytest.approx(before["coefficients"], rel=1e-7)
    for site in SITES:
        assert len(federation.events(site, "approved")) == 3 and not federation.events(site, "refused")
        assert "The ledger is intact" in federation.command(site, "site", "ledger", "site.toml")


@pytest.mark.parametrize(
    ("study", "model", "tolerance"),
    [
        *(("tables", model, 1e-12) for model in TABLE_MODELS),
        *(("networks", model, 1e-5) for model in ("densenet40", "rcnn")),
    ],
)
def test_a_saved_model_predicts_the_same_risks(released, tmp_path, study, model, tolerance):
    out = tmp_path / "risks.csv"
    command(released / study, "predict", f"results/models/{model}", "patients/site.toml", "--out", out)
    before, now = pd.read_csv(released / study / f"{model}.csv"), pd.read_csv(out)
    assert before.risk.max() - before.risk.min() > 100 * tolerance
    pd.testing.assert_frame_equal(now.iloc[:, :2], before, rtol=0, atol=tolerance)


def test_a_saved_segmentation_network_draws_the_same_glands(released, tmp_path):
    out = tmp_path / "features.csv"
    options = ("--structure", "Parotid_L", "--structure", "Parotid_R", "--metric", "Dmean", "--physical", "--no-cache")
    model = "results/models/segmentation"
    command(released / "contours", "extract", "patients", "--contours", model, *options, "--out", out)
    before, now = pd.read_csv(released / "contours" / "features.csv"), pd.read_csv(out)
    pd.testing.assert_frame_equal(now[before.columns], before, rtol=0, atol=1e-4)


@pytest.mark.parametrize("study", ["deployment/coordinator", "tables", "networks", "contours"])
def test_the_report_is_rebuilt_from_the_results(released, study):
    out = released / study / "results"
    stored = (out / "results.json").read_bytes()
    command(out.parent, "report", "results")
    assert (out / "results.json").read_bytes() == stored
    page, results = (out / "report.html").read_text(encoding="utf-8"), json.loads(stored)
    if study == "contours":
        values = [organ["dice"]["mean"] for organ in results["segmentation"]["sites"]["ext"].values()]
    else:
        values = [model["external"]["pooled"]["auc"] for model in results["models"].values()]
    assert values and all(f"{value:.2f}" in page for value in values)


@pytest.mark.parametrize(
    ("study", "used", "added_later"),
    [
        ("deployment/coordinator", "2 times, and each patient's out-of-fold risks were averaged", "AUCs were averaged"),
        ("deployment/coordinator", "Intervals take the predictions as given", "was given the percentile"),
        ("tables", "spans the mean logit plus and minus two standard deviations", "covers the predictions that occur"),
        ("contours", "kept each organ's surest connected piece above 0.4.", "turned head"),
    ],
)
def test_a_rebuilt_report_describes_the_methods_that_were_used(released, study, used, added_later):
    command(released / study, "report", "results")
    page = html.unescape((released / study / "results" / "report.html").read_text(encoding="utf-8"))
    assert used in page and added_later not in page
