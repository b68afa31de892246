"""Approval, its refusals between real processes, and the ledger's export."""

import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from deploy.hospitals import PROPOSAL, SITES, STUDY, finish, wait_for_text, wait_until
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.disclosure import EXCEPTIONS, LIMITS, disclosures
from fedntcp_common.protocol.rounds import REQUESTS

REPOSITORY = Path(__file__).parents[2]
ALTERED_EQD2 = """
from fedntcp_common.dosimetry import dose
true_eqd2 = dose.eqd2_gy
dose.eqd2_gy = lambda dose_gy, fractions, alpha_beta_gy: true_eqd2(dose_gy, fractions, alpha_beta_gy + 0.1)
"""


def one_line(text):
    return " ".join(text.split())


def full_screen(federation, site):
    return one_line(federation.command(site, "site", "approve", "site.toml", PROPOSAL, "--full"))


@pytest.mark.slow
def test_a_study_waits_for_approval_and_stops_at_withdrawal(federation):
    federation.enrol()
    federation.approve("north", "west")
    for site in SITES:
        federation.start_site(site)
    study = federation.start_study()
    wait_for_text(study, "Paused: site 'south' has not approved the study")
    wait_until(lambda: re.search("north +online +approved\n +south +online +no: it has not appr", federation.status()))
    assert [federation.events(site, "replied") for site in SITES] == [[], [], []]
    federation.approve("south")
    finish(study)
    assert "finished" in federation.status()

    federation.command("south", "site", "withdraw", "site.toml", "xerostomia")
    assert "site 'south' has not approved" in finish(federation.start_study("--timeout", "1"), 1)

    with (federation.folder / "north" / "clinical.csv").open("a") as table:
        table.write("MARKER-NEW,30,60,1\n")
    assert "Site 'north' refuses the study: its cohort has changed" in finish(federation.start_study(), 1)

    check_the_ledger(federation)
    for path in (federation.folder / "coordinator").rglob("*"):
        assert path.is_dir() or b"MARKER" not in path.read_bytes(), path


def check_the_ledger(federation):
    folder = federation.folder / "south"
    assert "Withdrew from 'xerostomia'" in federation.command(
        "south", "site", "ledger", "site.toml", "--export", "l.html", "--all-values"
    )
    page = html.unescape((folder / "l.html").read_text())
    ages = np.loadtxt(folder / "clinical.csv", delimiter=",", skiprows=1, usecols=2)
    assert re.search(rf"The sum of each predictor\.<td>\(Parotids\.Dmean: [\d.]+; age: {ages.sum():.0f}\)", page)
    assert "was waiting for approval of 'xerostomia'" in page
    assert "<th>Refused requests<td>None." in page
    assert "MARKER" not in page
    next((folder / "site.state" / "answers").iterdir()).write_bytes(b"other")
    with pytest.raises(InputError, match="changed since the ledger recorded it"):
        federation.command("south", "site", "ledger", "site.toml")


def test_a_site_with_altered_eqd2_is_named_and_the_study_does_not_start(federation):
    federation.enrol()
    federation.approve()
    for site in SITES:
        federation.start_site(site, ALTERED_EQD2 if site == "south" else "")
    error = finish(federation.start_study(), 1).splitlines()[-1]
    assert "site 'south' computes other values for the test phantom" in error
    assert "north" not in error
    assert [event["requests"] for event in federation.events("north", "replied")] == [{"join": 1}]


def test_a_site_with_an_edited_ledger_neither_starts_nor_approves(federation):
    federation.enrol()
    federation.approve("north")
    path = federation.folder / "north" / "site.state" / "ledger.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"patients":120', b'"patients":121'))
    assert "fails verification" in finish(federation.start_site("north"), 1)
    for command in (["ledger", "site.toml"], ["approve", "site.toml", PROPOSAL]):
        with pytest.raises(InputError, match="fails verification"):
            federation.command("north", "site", *command)


def test_a_changed_study_must_be_proposed_again(federation):
    federation.enrol()
    (federation.folder / "coordinator" / "study.toml").write_text(STUDY.replace(', "age"', ""))
    assert "has not been proposed as it now stands" in finish(federation.start_study(), 1)


@pytest.mark.slow
def test_a_changed_roster_needs_consent_again(federation):
    federation.enrol()
    assert "south (NEW" in federation.approve("north")
    federation.approve("west")
    federation.command("coordinator", "server", "revoke", "south")
    assert "revoked this site's key" in finish_beside_server(federation, federation.start_site("south"))
    assert "Site 'south' has been revoked" in finish(federation.start_study(), 1)

    shutil.rmtree(federation.folder / "south" / "site.state")
    federation.enrol()
    federation.approve("south", "west")
    for site in SITES:
        federation.start_site(site)
    study = federation.start_study()
    wait_for_text(study, "Paused: site 'north' has not approved")
    screen = full_screen(federation, "north")
    assert "Sites with a new key: south." in screen
    assert "south (KEY CHANGED" in screen
    assert "west (as you last approved)" in screen
    finish(study)
    federation.assert_same_as_simulation()


def finish_beside_server(federation, site):
    server = federation.start("coordinator", "server", "start")
    output = finish(site, 1)
    server.terminate()
    finish(server)
    return output


def test_the_full_screen_shows_the_study_every_field_and_the_limits(federation):
    federation.enrol()
    screen = full_screen(federation, "north")
    for disclosure in disclosures(["join", "likelihood", "histogram", "measure_site", "groups_are_small"]):
        for name, description in disclosure.fields.items():
            assert f"{name}: {description}" in screen
    assert EXCEPTIONS["centroids"] not in screen
    assert EXCEPTIONS.keys() <= REQUESTS.keys()
    for text in (
        *LIMITS,
        EXCEPTIONS["histogram"],
        "logistic, on Parotids.Dmean, age",
        "120 patients",
        "training and validation",
    ):
        assert text in screen
    screen = full_screen(federation, "west")
    assert "validation only" in screen
    assert disclosures(["loss"])[0].purpose not in screen


def test_a_studys_text_cannot_steer_the_terminal(federation):
    study = STUDY.replace('outcome = "xerostomia"', 'outcome = "x\\u001b[2Jy"')
    (federation.folder / "coordinator" / "study.toml").write_text(study)
    table = federation.folder / "north" / "clinical.csv"
    table.write_text(table.read_text().replace("xerostomia", "x\x1b[2Jy"))
    federation.enrol()
    assert "Outcome: x [2Jy" in federation.approve("north")


@pytest.mark.parametrize(
    ("rule", "addition", "complaint"),
    [
        ("min_count = 8", "[privacy]\nmin_count = 4", "cannot lower"),
        ("validation_only = true", "", "would train there"),
    ],
)
def test_a_study_that_breaks_the_sites_rules_cannot_be_approved(federation, rule, addition, complaint):
    (federation.folder / "coordinator" / "study.toml").write_text(STUDY + addition)
    with (federation.folder / "north" / "site.toml").open("a") as site_file:
        site_file.write(f"[privacy]\n{rule}\n")
    federation.enrol()
    with pytest.raises(InputError, match=complaint):
        federation.approve("north")


def test_approval_needs_a_yes_or_the_right_fingerprint(federation):
    federation.enrol()
    fingerprint = federation.command("coordinator", "server", "propose", "study.toml").split()[2]
    for options, answer in (([], "n\n"), ([], "\n"), ([], ""), (["--fingerprint", fingerprint[:-1]], "y\n")):
        with pytest.raises(InputError, match="Nothing was changed"):
            federation.command("north", "site", "approve", "site.toml", PROPOSAL, *options, answer=answer)
    assert federation.events("north", "approved") == []
    spoken = fingerprint.lower().replace("-", " ")
    federation.command("north", "site", "approve", "site.toml", PROPOSAL, "--fingerprint", spoken, answer="")
    assert len(federation.events("north", "approved")) == 1


def test_every_outgoing_field_is_described():
    for disclosure in disclosures(REQUESTS):
        assert disclosure.purpose
        assert all(text and not text.startswith(" (") for text in disclosure.fields.values()), disclosure.name


def test_the_data_protection_page_is_current(tmp_path):
    for name in ("data-protection.md", "update_fields.py"):
        shutil.copy(REPOSITORY / "docs" / name, tmp_path)
    subprocess.run([sys.executable, tmp_path / "update_fields.py"], check=True)
    current, kept = ((folder / "data-protection.md").read_bytes() for folder in (tmp_path, REPOSITORY / "docs"))
    assert current == kept, "run: python docs/update_fields.py"
