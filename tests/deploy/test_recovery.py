"""Whatever is killed or cut off, the study ends in the results of an undisturbed run."""

import json
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from deploy.hospitals import (
    SITES,
    at_sixth_round,
    finish,
    free_address,
    held_mid_study,
    release,
    wait_for_text,
    wait_until,
)
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_common.protocol.enrolment import split_address
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountOutcomes
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.federation.federation import Federation, SiteRefusedError
from fedntcp_server.federation.joining import convene
from fedntcp_server.federation.link import in_process_link

OUTAGE_S = 75


def charged_rounds(federation, site):
    rounds = [event["round"] for event in federation.events(site, "replied") if not event["repeated"]]
    assert len(set(rounds)) == len(rounds)
    return len(rounds)


def test_a_site_killed_mid_round(federation):
    federation.enrol()
    federation.approve()
    north = federation.start_site("north", at_sixth_round("os.kill(os.getpid(), signal.SIGKILL)"))
    for site in SITES[1:]:
        federation.start_site(site)
    study = federation.start_study()
    assert north.wait(120) == -9
    federation.start_site("north")
    finish(study)
    federation.assert_same_as_simulation()
    assert sum(event["repeated"] for event in federation.events("north", "replied")) == 1
    assert charged_rounds(federation, "north") == charged_rounds(federation, "south")


@pytest.mark.slow
def test_the_coordinator_killed_mid_round_and_then_run_a_third_time(federation):
    federation.enrol()
    study = held_mid_study(federation)
    study.kill()
    study.wait()
    assert "interrupted at" in federation.status()
    release(federation)
    finish(federation.start_study())
    federation.assert_same_as_simulation()
    assert sum(event["repeated"] for event in federation.events("north", "replied")) <= 3  # joining, and two rounds

    before = len(federation.events("south", "replied"))
    finish(federation.start_study())
    assert [(e["requests"], e["repeated"]) for e in federation.events("south", "replied")[before:]] == [
        ({"join": 1}, True)
    ]


@contextmanager
def network_to(address, listen):
    """Relays `address` to `listen`. While `up` is clear it swallows everything, as a dead line does."""
    up = threading.Event()
    up.set()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(split_address(listen)) as upstream:
                other, cut = {upstream: self.request, self.request: upstream}, False
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    if not (cut := cut or not up.is_set()):
                        other[source].sendall(data)

    with socketserver.ThreadingTCPServer(split_address(address), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield up
        server.shutdown()


@pytest.mark.slow
def test_a_long_network_outage(federation):
    listen = free_address()
    federation.enrol("--listen", listen)
    with network_to(federation.address, listen) as up:
        study = held_mid_study(federation)
        up.clear()
        release(federation)
        time.sleep(OUTAGE_S)
        assert "paused: site 'north' is offline" in federation.status()
        up.set()
        assert "The study goes on" in finish(study)
    federation.assert_same_as_simulation()


@pytest.mark.slow
def test_a_long_outage_of_the_coordinator(federation):
    federation.enrol()
    held_mid_study(federation).kill()
    release(federation)
    time.sleep(OUTAGE_S)
    finish(federation.start_study())
    federation.assert_same_as_simulation()


@pytest.mark.slow
def test_a_site_stays_online_through_a_long_answer(federation):
    federation.enrol()
    study = held_mid_study(federation)
    time.sleep(30)
    assert "waiting for north" in federation.status()
    release(federation)
    assert "Paused" not in finish(study)


@pytest.mark.slow
def test_a_missing_site_pauses_the_study_until_it_is_left_out_by_choice(federation):
    (federation.folder / "coordinator" / "study.toml").write_text(
        (federation.folder / "coordinator" / "study.toml").read_text().replace('external_sites = ["west"]', "")
    )
    federation.enrol()
    federation.approve()
    south = federation.start_site("south", at_sixth_round("os.kill(os.getpid(), signal.SIGKILL)"))
    for site in ("north", "west"):
        federation.start_site(site)
    study = federation.start_study()
    south.wait(120)
    wait_for_text(study, "Paused: site 'south' is offline")
    wait_until(lambda: "south  offline" in federation.status())
    study.terminate()
    assert "same command resumes" in finish(study, 1)
    assert not federation.out.exists()

    finish(federation.start_study("--without", "south"))
    federation.assert_same_as_simulation(["north", "west"])
    assert json.loads((federation.out / "results.json").read_text())["sites"]["south"]["status"] == "left out"
    assert "south" in (federation.out / "report.html").read_text()


def test_the_journal_keeps_only_replies_that_the_study_went_on_from(tmp_path):
    asked = []
    link = in_process_link({site: lambda payload, site=site: asked.append((site, payload)) or payload for site in "ab"})

    def run(rounds, fails):
        asked.clear()
        with suppress(RuntimeError), Journal(link, tmp_path) as journal:
            for payloads in rounds:
                assert journal.exchange(payloads) == payloads
            if fails:
                raise RuntimeError

    join, second, third = {"a": b"join"}, {"a": b"2", "b": b"2"}, {"a": b"3"}
    run([join, second, third], fails=True)
    run([join, second, third], fails=False)
    assert asked == [("a", b"join"), ("a", b"3")]
    run([join, {"a": b"2", "b": b"changed"}, third], fails=False)
    assert asked == [("a", b"join"), ("b", b"changed")]


def test_an_approval_covers_only_so_many_restarts_among_other_sites(federation):
    federation.enrol()
    federation.approve()
    study = read_study(federation.folder / "coordinator" / "study.toml")

    def run_among(*sites):
        gates = {site: Gate(Approvals(federation.folder / site / "site.toml")).handle for site in sites}
        coordinator = Federation(in_process_link(gates), study.fingerprint)
        coordinator.run(convene(study, coordinator, sites))
        return coordinator.run(coordinator.total(CountOutcomes(part=Part(sites=sites)))).patients

    assert [run_among(*SITES), run_among("north", "west"), run_among("north", "south")] == [360, 240, 240]
    with pytest.raises(SiteRefusedError, match="used all the requests"):
        run_among("north")
    assert run_among(*SITES) == 360
