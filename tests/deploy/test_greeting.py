"""The small document that a site and the coordinator exchange outside any study."""

import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from deploy.hospitals import free_address, write_site
from fedntcp_client.deployment import connection
from fedntcp_client.deployment.connection import Connection, Refused, Revoked, TlsFailure, WrongClock
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.flower import node
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.flower.wire import MAX_GREETING_BYTES, Route
from fedntcp_common.protocol.enrolment import Invitation
from fedntcp_server.deployment import certificates
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.state import CoordinatorState


@contextmanager
def greeted_by(folder, handler):
    """Yields the coordinator's state, and the nodes of a and b, which are enrolled, and of c."""
    address, state = free_address(), CoordinatorState(folder / "coordinator")
    invitation = state.create(Invitation(federation="test", address=address), address, None)
    members = [Membership(write_site(folder / name)) for name in "abc"]
    for member in members[:2]:
        state.enrol(member.identity)
    with hosting(state, handler):
        yield state, *(FleetNode(Connection(invitation).post, member.approvals.keys.node) for member in members)


def test_the_handler_hears_only_enrolled_sites_and_learns_their_names(tmp_path):
    heard = []
    with greeted_by(tmp_path, lambda *call: heard.append(call) or b'{"hello": 1}') as (state, a, b, c):
        assert a.greet(b"[1]") == b.greet(b"[2]") == b'{"hello": 1}'
        with pytest.raises(Refused, match="not enrolled"):
            c.greet(b"[3]")
        c._public_key, c._signed = a._public_key, (0, {})
        with pytest.raises(Refused):
            c.greet(b"[4]")
        with pytest.raises(ConnectionError, match="limit of 64 KiB"):
            a.greet(bytes(MAX_GREETING_BYTES + 1))
        with pytest.raises(ConnectionError):
            a._post(Route.GREETING, bytes(MAX_GREETING_BYTES + 1), a._headers)
        state.revoke("b")
        with pytest.raises(Revoked):
            b.greet(b"[5]")
    assert heard == [("a", b"[1]"), ("b", b"[2]")]


def test_a_failing_handler_costs_one_line(tmp_path, caplog):
    with greeted_by(tmp_path, lambda site, document: b"%d" % int(document)) as (_, a, *_):
        with pytest.raises(Refused, match="500"):
            a.greet(b"x" * 5000)
        assert a.greet(b"1") == b"1"
    (line,) = caplog.text.splitlines()
    assert len(line) < 400


@pytest.mark.parametrize(
    ("ahead_days", "issued_in_days", "failure", "words"),
    [
        (3, 0, WrongClock, "clock is 3 days ahead of"),
        (-4, 4, WrongClock, "clock is 4 days behind"),
        (4000, -4000, WrongClock, "clock is 4000 days ahead of"),
        (0, -4000, TlsFailure, "expired"),
    ],
)
def test_a_clock_that_is_days_off_is_named(tmp_path, monkeypatch, ahead_days, issued_in_days, failure, words):
    """OpenSSL reads the real clock, so the certificate's dates move instead of the site's."""
    issued = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(days=issued_in_days))
    monkeypatch.setattr(certificates, "datetime", issued)
    monkeypatch.setattr(certificates, "_require_acceptance", lambda *_: None)
    for module in (node, connection):
        clock = SimpleNamespace(time=lambda: time.time() + ahead_days * 86400, monotonic=time.monotonic)
        monkeypatch.setattr(module, "time", clock)
    with greeted_by(tmp_path, lambda *_: b"{}") as (_, a, *_), pytest.raises(failure, match=words):
        a.greet(b"{}")
