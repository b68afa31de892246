"""Founding a federation, enrolling in it, and `site check`."""

import os
import shutil
import socket

import pytest

from deploy.hospitals import PROPOSAL, finish, free_address, wait_for_text
from deploy.studies import failures, state_of
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Identity, Invitation, full_address, split_address
from fedntcp_server.deployment.certificates import issue_certificate
from fedntcp_server.deployment.host import hosting

INVITATION = "../coordinator/test.invitation.toml"


def init(federation, *options, address=None):
    return federation.command(
        "coordinator", "server", "init", "test", "--address", address or federation.address, *options
    )


def test_check_names_each_failure_with_its_remedy(federation, monkeypatch):
    assert "skip  connection     Site" in federation.command("north", "site", "check", "site.toml")
    init(federation)
    federation.command("north", "site", "init", "site.toml", INVITATION)
    assert "server is running" in failures(federation)["connection"]
    with hosting(state_of(federation)):
        assert list(failures(federation)) == ["enrolment"]
        federation.enrol()
        assert failures(federation) == {}
        assert "FAIL" not in federation.command("north", "site", "check", "site.toml", PROPOSAL)
        with monkeypatch.context() as patch:
            for name in ("no_proxy", "NO_PROXY", "https_proxy"):
                patch.delenv(name, raising=False)
            patch.setenv("HTTPS_PROXY", free_address())
            assert "Check HTTPS_PROXY" in failures(federation)["proxy"]
        with monkeypatch.context() as patch:
            patch.setattr("fedntcp_client.deployment.connection.CLOCK_TOLERANCE_S", -1)
            assert "NTP" in failures(federation)["clock"]
    init(federation, "--replace")
    (federation.folder / "north" / "clinical.csv").write_text("id,age\n1,60\n")
    with hosting(state_of(federation)):
        assert list(failures(federation)) == ["data", "TLS"]
        with pytest.raises(InputError, match="Not ready: data, TLS"):
            federation.command("north", "site", "check", "site.toml")


def test_check_reads_the_ids_under_the_sites_own_header(federation):
    table, site_file = (federation.folder / "north" / name for name in ("clinical.csv", "site.toml"))
    table.write_text(table.read_text().replace("patient_id", "MRN"))
    site_file.write_text(site_file.read_text() + 'columns.patient_id = "MRN"\n')
    assert "data" not in failures(federation)


def test_help_is_plain_text(federation):
    assert " [required]" in federation.command("north", "site", "check", "--help")


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_state_folders_are_private_and_no_private_key_is_exchanged(federation):
    federation.enrol()
    assert state_of(federation).folder.stat().st_mode & 0o077 == 0
    keys = Membership(federation.folder / "north" / "site.toml").approvals.keys
    secrets = [keys.mask.private_bytes_raw().hex(), keys.ledger.private_bytes_raw().hex(), "PRIVATE KEY"]
    for name in ("north/north.enrolment.toml", "coordinator/test.invitation.toml", "coordinator/xerostomia.proposal"):
        assert not any(secret.encode() in (federation.folder / name).read_bytes() for secret in secrets)
    (federation.folder / "north" / "site.state").chmod(0o755)
    assert "chmod 700" in failures(federation)["state"]


def test_init_again_changes_nothing_unless_told_to_replace(federation):
    federation.enrol()
    before = state_of(federation).read()
    init(federation)
    assert state_of(federation).read() == before
    with pytest.raises(InputError, match="--replace"):
        init(federation, address="127.0.0.1:9")
    init(federation, "--replace")
    assert state_of(federation).read().enrolled == before.enrolled
    federation.command("coordinator", "server", "propose", "study.toml")
    with pytest.raises(InputError, match="not from the federation that this site joined"):
        federation.approve("north")
    with pytest.raises(InputError, match="Nothing was changed"):
        federation.command("north", "site", "init", "site.toml", INVITATION, answer="n\n")
    federation.command("north", "site", "init", "site.toml", INVITATION)
    federation.approve("north")


@pytest.mark.parametrize(
    ("address", "listen"), [("localhost", "127.0.0.1:8443"), ("fed.example.org:443", "0.0.0.0:443")]
)
def test_a_federation_on_one_machine_listens_only_on_loopback(federation, address, listen):
    init(federation, address=address)
    assert state_of(federation).read().listen == listen


def test_an_institutions_certificate(federation, tmp_path):
    def options(host, ca=None):
        authority, pem = issue_certificate(host)
        (tmp_path / "root.pem").write_text(ca or authority)
        (tmp_path / "host.pem").write_bytes(pem)
        return "--certificate", tmp_path / "host.pem", "--key", tmp_path / "host.pem", "--ca", tmp_path / "root.pem"

    with pytest.raises(InputError, match="mismatch"):
        init(federation, *options("other.example.org"))
    with pytest.raises(InputError, match="sites would refuse"):
        init(federation, *options("127.0.0.1")[:4])
    with pytest.raises(InputError, match="not a certificate"):
        init(federation, *options("127.0.0.1", "text"))
    with pytest.raises(InputError, match="cannot be loaded"):
        init(federation, "--certificate", tmp_path / "root.pem", "--key", tmp_path / "root.pem")
    with pytest.raises(InputError, match="go together"):
        init(federation, "--key", tmp_path / "host.pem")
    federation.enrol(*options("127.0.0.1"))
    with hosting(state_of(federation)):
        assert failures(federation) == {}


def test_a_name_or_a_key_is_enrolled_only_once(federation):
    federation.enrol()
    north, south, _ = state_of(federation).enrolled()
    with pytest.raises(InputError, match="has a key of 'north'"):
        state_of(federation).enrol(north.model_copy(update={"site": "oslo"}))
    with pytest.raises(InputError, match="enrolled with other keys"):
        state_of(federation).enrol(south.model_copy(update={"site": "North"}))
    with pytest.raises(InputError, match="Did you mean 'south'"):
        federation.command("coordinator", "server", "revoke", "suoth")
    federation.command("coordinator", "server", "revoke", "south")
    listing = federation.command("coordinator", "server", "sites")
    assert f"{north.fingerprint}  enrolled  north" in listing
    assert f"{south.fingerprint}  revoked   south" in listing


def test_a_proposal_must_hold_the_sites_own_keys_and_the_studys_sites(federation):
    federation.enrol()
    with pytest.raises(InputError, match="external site 'west' is not on the roster"):
        federation.command("coordinator", "server", "propose", "study.toml", "--site", "north")
    shutil.rmtree(federation.folder / "north" / "site.state")
    federation.command("north", "site", "init", "site.toml", INVITATION)
    with pytest.raises(InputError, match="with this site's keys"):
        federation.approve("north")


def test_a_proposal_from_a_version_with_other_defaults_is_refused(federation):
    federation.enrol()
    path = federation.folder / "north" / PROPOSAL
    path.write_bytes(path.read_bytes().replace(b'"seed":0,', 9 * b" "))
    with pytest.raises(InputError, match="another version"):
        federation.approve("north")


def test_fingerprints_survive_a_mail_program_but_not_a_change(federation):
    federation.enrol()
    for document, name in ((Invitation, "coordinator/test.invitation.toml"), (Identity, "north/north.enrolment.toml")):
        path = federation.folder / name
        original = document.read(path).fingerprint
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        assert document.read(path).fingerprint == original
        path.write_bytes(path.read_bytes().replace(b'"test"', b'"best"').replace(b'"north"', b'"forth"'))
        assert document.read(path).fingerprint != original


@pytest.mark.parametrize(
    ("where", "command", "complaint"),
    [
        ("north", "site init site.toml north.enrolment.toml", "not an invitation"),
        ("north", f"site approve site.toml {INVITATION}", "not a proposal"),
        ("north", "site withdraw site.toml xerostomia", "No study named"),
        ("north", "site ledger site.toml --export clinical.csv", "must end in .html"),
        ("north", "server status", "no federation here"),
        ("north", "server init test --address localhost --state .", "holds other files"),
        ("coordinator", "server enrol test.invitation.toml", "not a site's enrolment file"),
        ("coordinator", "server propose study.toml --site nort", "Did you mean 'north'"),
    ],
)
def test_slips_get_a_clear_message(federation, where, command, complaint):
    federation.enrol()
    with pytest.raises(InputError, match=complaint):
        federation.command(where, *command.split())


def test_addresses():
    assert [full_address(text) for text in ("Fed.Example.org", "https://fed.example.org:443/", "[::1]:9")] == [
        "fed.example.org:8443",
        "fed.example.org:443",
        "[::1]:9",
    ]
    for text in ("", "http://fed.example.org", "a b", "host:0", "host:99999", "host/path", "user@host"):
        with pytest.raises(InputError, match="not an address"):
            full_address(text)


def test_a_taken_port_and_a_second_daemon_are_refused(federation):
    federation.enrol()
    taken = pytest.raises(InputError, match="Cannot listen")
    with socket.create_server(split_address(federation.address)), taken, hosting(state_of(federation)):
        pass
    first = federation.start_site("north")
    wait_for_text(first, "Trying again")
    assert "already running" in finish(federation.start_site("north"), 1)
    first.terminate()
    finish(first)
