"""Each test meets a fault, and follows what the message says."""

import errno
import json
import os
import shutil
import time
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from deploy.hospitals import SITES, finish, held_mid_study, release, wait_for_text, wait_until
from deploy.studies import Interrupted, failures, member_of, run, server, state_of, stop_at
from fedntcp_client.gate.gate import Gate
from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import encode
from fedntcp_common.protocol.budget import MAX_RUNS
from fedntcp_common.protocol.rounds import RefusalCode, RoundReply, approval_probe, refusal_in
from fedntcp_server.deployment import pausing
from fedntcp_server.federation.federation import SiteRefusedError
from fedntcp_server.federation.link import in_process_link

OTHER_RELEASE = "import fedntcp_common; fedntcp_common.__version__ = '9.9'"
OTHER_PROTOCOL = f"{OTHER_RELEASE}; from fedntcp_common.protocol import version; version.PROTOCOL = '99.1'"
FULL_WHILE_TOLD = """
import errno, os, pathlib
fsync = os.fsync
def full(descriptor):
    if pathlib.Path("full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    fsync(descriptor)
os.fsync = full
"""


def add_patients(federation, site, number):
    """Fewer than `min_count` new patients would wait for a later study."""
    with (federation.folder / site / "clinical.csv").open("a") as table:
        table.writelines(f"NEW{number}-{each},{30 + each},60,{each % 2}\n" for each in range(10))


def test_a_changed_cohort_needs_only_that_sites_approval_until_the_restarts_are_used(approved):
    with server(approved) as greetings:
        seen = [run(approved, greetings)]
        for number in range(MAX_RUNS):
            add_patients(approved, "north", number)
            assert "its cohort has changed" in failures(approved)["approval"]
            with pytest.raises(SiteRefusedError, match=r"'north'.*Have it approve the study again"):
                run(approved, greetings)
            approved.approve("north")
            if number == MAX_RUNS - 1:
                with pytest.raises(SiteRefusedError, match="Have every site approve the study again"):
                    run(approved, greetings)
                assert "used all the requests" in failures(approved, "south")["approval"]
                approved.approve()
            assert run(approved, greetings) not in seen
        assert [failures(approved, site) for site in SITES] == [{}, {}, {}]
    # The sites keep their earlier shards and released groups. A simulation has none, so its validation differs.
    real, simulated = approved.real_and_simulated()
    assert real["models"]["dvh"]["coefficients"] == simulated["models"]["dvh"]["coefficients"]
    assert [real[key] for key in ("cohort", "sites")] == [simulated[key] for key in ("cohort", "sites")]


def test_approving_again_during_a_study_does_not_restart_it(approved):
    with server(approved) as greetings:
        run(approved, greetings, lambda number: number == 5 and approved.approve())
    assert [len(approved.events(site, "approved")) for site in SITES] == [1, 1, 1]


def test_a_corrected_installation_is_accepted_and_a_later_protocol_is_not(approved, monkeypatch):
    def refused_with_version(protocol):
        with monkeypatch.context() as patch, pytest.raises(InputError, match=f"'north' runs fedntcp .*col {protocol}"):
            patch.setattr("fedntcp_client.answers.joining.PROTOCOL", protocol)
            run(approved, greetings)

    with server(approved) as greetings:
        refused_with_version("1.1")
        with pytest.raises(Interrupted):
            run(approved, greetings, stop_at(8))
        refused_with_version("9.9")
        run(approved, greetings)
    approved.assert_same_as_simulation()


def test_a_site_of_another_release_takes_part_and_the_results_name_it(approved, monkeypatch):
    sent = []
    with server(approved) as greetings:
        with pytest.raises(Interrupted):
            run(approved, greetings, stop_at(8))
        monkeypatch.setattr("fedntcp_client.answers.joining.__version__", "9.9")
        run(approved, greetings, sent=sent)
    monkeypatch.undo()
    real, simulated = approved.real_and_simulated()
    assert real["models"] == simulated["models"]
    assert real["sites"]["north"]["software"] == "fedntcp 9.9" != real["software"]
    assert len(sent) < real["rounds"]  # it resumed, and did not start again


def test_after_the_coordinator_has_upgraded_no_answer_to_its_old_release_is_used(approved, monkeypatch):
    old, new = [], []
    with server(approved) as greetings:
        expected = run(approved, greetings, sent=old)
        monkeypatch.setattr("fedntcp_server.federation.federation.__version__", "9.9")
        assert run(approved, greetings, sent=new) == expected
    assert len(new) == len(old)
    assert set(new) & set(old) == {old[0]}


@pytest.mark.slow
def test_an_upgrade_in_mid_study_pauses_it_until_the_protocol_is_the_same(federation):
    federation.enrol()
    study = held_mid_study(federation)
    federation.processes["north"].kill()
    federation.processes["north"].wait()
    upgraded = federation.start_site("north", OTHER_PROTOCOL)
    wait_for_text(study, "Paused: site 'north' runs fedntcp 9.9 (protocol 99.1)")
    wait_until(lambda: "no: it runs fedntcp 9.9 (protocol 99.1)" in federation.status())
    wait_for_text(upgraded, "This site has fedntcp 9.9 (protocol 99.1), and the coordinator has")
    upgraded.terminate()
    finish(upgraded)
    federation.start_site("north", OTHER_RELEASE)
    assert "The study goes on" in finish(study)
    assert "north  runs fedntcp 9.9" in federation.status()
    federation.assert_same_as_simulation()


@pytest.mark.slow
def test_a_study_waits_until_a_site_has_the_coordinators_protocol(approved):
    for site in SITES:
        approved.start_site(site, OTHER_PROTOCOL if site == "north" else "")
    study = approved.start_study()
    wait_for_text(study, "site 'north' runs fedntcp 9.9 (protocol 99.1), and needs a release with protocol")
    approved.processes["north"].terminate()
    finish(approved.processes["north"])
    assert approved.events("north", "replied") == []
    approved.start_site("north", OTHER_RELEASE)
    finish(study)
    sites = json.loads((approved.out / "results.json").read_text())["sites"]
    assert [sites[site]["software"] for site in SITES] == ["fedntcp 9.9", *[f"fedntcp {__version__}"] * 2]


def test_a_daemon_stops_when_another_version_is_installed_under_it(approved, tmp_path):
    installed = tmp_path / "__init__.py"
    installed.write_text("__version__ = '1'")
    daemon = approved.start_site("north", f"import fedntcp_common; fedntcp_common.__file__ = {str(installed)!r}")
    wait_for_text(daemon, "Trying again")
    installed.write_text("__version__ = '2'")
    assert "Start the daemon again" in finish(daemon, 1)


@pytest.mark.slow
def test_a_table_that_is_away_pauses_the_study(federation):
    federation.enrol()
    study = held_mid_study(federation)
    table = federation.folder / "south" / "clinical.csv"
    away = table.rename(table.with_name("away"))
    release(federation)
    wait_for_text(study, "Paused: site 'south' cannot read its data")
    assert f"{table}: " in federation.processes["south"].log.read_text()
    shutil.copy(away, table)
    log = finish(study)
    assert "The study goes on" in log
    assert "clinical.csv" not in log
    assert "Traceback" not in federation.processes["south"].log.read_text()
    federation.assert_same_as_simulation()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["north", "coordinator"])
def test_a_full_disk_pauses_the_study_and_is_named(approved, where):
    full = approved.folder / where / "full"
    full.touch()
    for site in SITES:
        approved.start_site(site, FULL_WHILE_TOLD)
    study = approved.start("coordinator", "server", "run", "study.toml", "--out", "results", prelude=FULL_WHILE_TOLD)
    wait_for_text(study, "Paused: ")
    wait_for_text(approved.processes[where], ": No space left on device")
    assert f".state{os.sep}" in approved.processes[where].log.read_text()
    full.unlink()
    finish(study)
    approved.assert_same_as_simulation()


def test_whichever_write_finds_the_disk_full_each_round_is_answered_as_it_would_have_been(
    approved, monkeypatch, caplog
):
    sent, state = [], approved.folder / "north" / "site.state"
    start = shutil.copytree(state, approved.folder / "start")
    with server(approved) as greetings:
        run(approved, greetings, sent=sent)
    gate = Gate(member_of(approved).approvals)
    expected = [gate.handle(payload) for payload in sent]
    shutil.rmtree(state)
    state.with_name("site.state.head").unlink()
    shutil.copytree(start, state)

    gate, room = Gate(member_of(approved).approvals), [0]

    def fsync(descriptor):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for payload, reply in zip(sent, expected, strict=True):
        for writes in range(10):
            room[0] = writes
            if refusal_in(answer := gate.handle(payload)) != RefusalCode.UNAVAILABLE:
                break
        assert (writes > 0, answer) == (True, reply)
    assert all(f"{state}{os.sep}" in record.getMessage() for record in caplog.records if record.levelname == "ERROR")
    assert approved.events("north", "refused")
    assert "state" not in failures(approved)


@pytest.mark.parametrize(
    ("refusals", "outcome"),
    [
        (["UNAVAILABLE", "COHORT_CHANGED"], None),  # an export in progress
        (["COHORT_CHANGED"] * 50, "COHORT_CHANGED"),
        (["UNAVAILABLE"] * 50, None),
        (["NOT_APPROVED"], "NOT_APPROVED"),
    ],
)
def test_only_a_refusal_that_can_pass_is_asked_again(monkeypatch, refusals, outcome):
    clock, asked = [0.0], []
    monkeypatch.setattr(pausing, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    replies = iter([*(encode(RoundReply(refusal=RefusalCode[name])) for name in refusals), encode(RoundReply())])
    link = in_process_link({"a": lambda _: next(replies), "b": lambda _: asked.append("b") or encode(RoundReply())})
    waiting = pausing.PausingLink(link, lambda sites, seconds: clock.__setitem__(0, clock[0] + seconds))
    assert refusal_in(waiting.exchange({"a": b"1", "b": b"1"})["a"]) == (outcome and RefusalCode[outcome])
    assert asked == ["b"]


def test_the_gate_names_a_table_that_is_away_once_and_answers_when_it_is_back(approved, caplog):
    gate, table = Gate(member_of(approved).approvals), approved.folder / "north" / "clinical.csv"
    probe = approval_probe(member_of(approved).approvals.all()[0].study.fingerprint)
    assert refusal_in(gate.handle(probe)) is None
    away = table.rename(table.with_name("away"))
    assert [refusal_in(gate.handle(probe)) for _ in range(3)] == [RefusalCode.UNAVAILABLE] * 3
    assert [message.partition(": ")[0] for message in caplog.messages] == [str(table)]
    away.rename(table)
    assert refusal_in(gate.handle(probe)) is None


def test_check_notices_an_edited_table_but_not_one_that_was_only_sorted(approved):
    table = approved.folder / "north" / "clinical.csv"
    header, first, *rows = table.read_text().splitlines()
    table.write_text("\n".join([header, *rows, first]))
    assert "approval" not in failures(approved)
    table.write_text("\n".join([header, *rows, first[:-1] + str(1 - int(first[-1]))]))
    assert "'xerostomia': its cohort has changed" in failures(approved)["approval"]
    approved.approve("north")
    assert "approval" not in failures(approved)


def test_check_notices_another_version_and_little_disk(approved, monkeypatch):
    with server(approved):
        assert failures(approved) == {}
        monkeypatch.setattr("fedntcp_server.deployment.greetings.__version__", "9.9")
        assert failures(approved) == {}
        monkeypatch.setattr("fedntcp_server.deployment.greetings.PROTOCOL", "99.1")
        usage = shutil.disk_usage(approved.folder)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=20 * 2**20))
        found = failures(approved)
    assert list(found) == ["disk", "version"]
    assert "Only 20 MiB are free on the disk of" in found["disk"]
    assert "the coordinator has fedntcp 9.9 (protocol 99.1)" in found["version"]


def test_check_notices_a_slow_clock_even_without_the_coordinator(approved, monkeypatch):
    class Slow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(days=3)

    assert "clock" not in failures(approved)
    monkeypatch.setattr("fedntcp_client.deployment.checks.datetime", Slow)
    assert "NTP" in failures(approved)["clock"]


def test_check_blames_the_clock_when_it_is_days_slow(approved, monkeypatch):
    slow = SimpleNamespace(time=lambda: time.time() - 3 * 86400)
    for module in ("fedntcp_common.flower.node", "fedntcp_client.deployment.connection"):
        monkeypatch.setattr(f"{module}.time", slow)
    with server(approved):
        found = failures(approved)
    assert list(found) == ["clock"]
    assert "3 days behind" in found["clock"]


def test_check_leaves_the_ledger_and_the_coordinator_as_they_are(approved):
    def files():
        folders = (approved.folder / "north" / "site.state", state_of(approved).folder)
        return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}

    with server(approved):
        before = files()
        failures(approved)
        assert {path: content for path, content in files().items() if content} == {p: c for p, c in before.items() if c}


def test_a_damaged_approval_is_deleted_and_given_again(approved):
    [path] = (approved.folder / "north" / "site.state" / "approvals").iterdir()
    path.write_bytes(b"damaged")
    assert "Delete it and approve the study again" in failures(approved)["state"]
    path.unlink()
    approved.approve("north")
    with server(approved) as greetings:
        run(approved, greetings)
    approved.assert_same_as_simulation()
