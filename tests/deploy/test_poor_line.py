"""Transfers through a relay that is slow, resets connections or goes dead, with real sockets and TLS on loopback."""

import logging
import math
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.supercore.corestate import in_memory_corestate
from flwr.superlink.routers.fleet import node_auth

from deploy.hospitals import free_address, wait_until, write_site
from fedntcp_client.deployment.connection import Connection, Refused, Revoked
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.flower import node, resumption, wire
from fedntcp_common.flower.messages import answer, client_app, payload_of
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.flower.resumption import HEADER, UNKNOWN, Position
from fedntcp_common.flower.wire import CHUNK_BYTES, INLINE_BYTES, MAX_BODY_BYTES, Route
from fedntcp_common.protocol.enrolment import Invitation, split_address
from fedntcp_server.deployment import front
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.state import CoordinatorState

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
with pytest.MonkeyPatch.context() as briefly:  # left on the path, benchmarks/tables.py would hide tests/tables
    briefly.syspath_prepend(BENCHMARKS)
    from relay import Relay

PAYLOAD = random.Random(0).randbytes(2 * INLINE_BYTES)


@pytest.fixture
def line(tmp_path, caplog):
    """Starts a coordinator, and its one site behind a relay."""
    caplog.set_level(logging.INFO)
    listen, state = free_address(), CoordinatorState(tmp_path / "coordinator")
    member = Membership(write_site(tmp_path / "a"))

    @contextmanager
    def start(timeout_s=30, **settings):
        with Relay(split_address(listen)[1], **settings) as relay:
            invitation = state.create(Invitation(federation="test", address=f"127.0.0.1:{relay.port}"), listen, None)
            state.enrol(member.identity)
            connection = Connection(invitation, timeout_s)
            site = FleetNode(Connection(invitation).post, member.approvals.keys.node)
            with hosting(state) as host:
                site.activate()
                site._post = connection.post
                link = host.link(state.enrolled())
                yield SimpleNamespace(relay=relay, site=site, connection=connection, link=link, state=state, host=host)

    return start


@pytest.fixture
def transfers(monkeypatch):
    """What the coordinator keeps, by site."""
    kept = front.Transfers()
    monkeypatch.setattr(front, "Transfers", lambda: kept)
    return kept._by_site


def work(site, reply=lambda payload: payload[::-1]):
    site.send(answer(client_app(reply), site.receive()))


def logged(caplog, words):
    return [record.levelname for record in caplog.records if words in record.getMessage()]


@pytest.mark.parametrize("seed", range(6))
def test_a_round_survives_resets_anywhere(line, seed):
    """No connection carries a third of the message, so starting again would never end."""
    chance = random.Random(seed)
    payload = chance.randbytes([INLINE_BYTES, INLINE_BYTES + 1, CHUNK_BYTES + 1][seed % 3])
    with line(mbit_s=len(payload) / 40_000) as net:
        net.relay.reset_after_bytes = chance.randrange(len(payload) // 8, len(payload) // 3)
        net.link.send({"a": payload})
        work(net.site)
        assert net.link.collect() == {"a": payload[::-1]}
    assert net.relay.resets >= 6


def test_a_reply_whose_acknowledgement_is_lost_counts_once(line, monkeypatch):
    with line() as net:
        serve, routes = net.host._superlink.serve, []

        async def serve_and_break(scope, body):
            routes.append(scope["path"])
            net.relay.reset_after_bytes = 0
            threading.Timer(0.2, setattr, [net.relay, "reset_after_bytes", math.inf]).start()
            return await serve(scope, body)

        net.link.send({"a": b"request"})
        request = net.site.receive()
        monkeypatch.setattr(net.host._superlink, "serve", serve_and_break)
        net.site.send(answer(client_app(lambda _: PAYLOAD), request))
        assert net.link.collect() == {"a": PAYLOAD}
    assert net.relay.resets >= 2
    assert routes == [Route.PUSH_MESSAGES, Route.PUSH_OBJECT]


def test_an_upload_may_take_longer_than_the_timeout(line):
    reply = bytes(CHUNK_BYTES)
    with line(timeout_s=2, mbit_s=16) as net:
        net.link.send({"a": b"request"})
        work(net.site, lambda _: reply)
        assert net.link.collect() == {"a": reply}
    assert net.relay.carried_bytes["up"] < 1.3 * len(reply)


def test_an_upload_may_outlast_its_signature_and_flowers_patience(line, monkeypatch):
    """Ten minutes pass, for both sides, while the chunk is on its way."""
    with line(mbit_s=40) as net:

        def passed_s():
            return 600 if net.relay.carried_bytes["up"] > len(PAYLOAD) / 2 else 0

        monkeypatch.setattr(node, "time", SimpleNamespace(time=lambda: time.time() + passed_s()))
        for module in (node_auth, in_memory_corestate):
            monkeypatch.setattr(module, "now", lambda: datetime.now(UTC) + timedelta(seconds=passed_s()))
        net.link.send({"a": b"request"})
        work(net.site, lambda _: PAYLOAD)
        assert net.link.collect() == {"a": PAYLOAD}
    assert net.relay.carried_bytes["up"] < 1.1 * len(PAYLOAD)


def test_a_waiting_site_does_not_notice_resets(line):
    with line(reset_every_s=0.4) as net, ThreadPoolExecutor() as pool:
        waiting = pool.submit(net.site.receive)
        wait_until(lambda: net.relay.resets >= 3 or waiting.done())
        net.link.send({"a": b"request"})
        assert payload_of(waiting.result()) == b"request"


@pytest.mark.parametrize(
    ("share", "at_site", "at_coordinator"),
    [
        (0.5, "A request from the coordinator", "The request to site 'a'"),
        (1.5, "A reply to the coordinator", "The reply from site 'a'"),
    ],
    ids=["down", "up"],
)
def test_a_stall_is_reported_once_on_each_side(line, monkeypatch, caplog, share, at_site, at_coordinator):
    monkeypatch.setattr(resumption, "STALL_S", 0.5)
    with line(timeout_s=1) as net, ThreadPoolExecutor() as pool:
        net.relay.dead_after_bytes = share * len(PAYLOAD)
        net.link.send({"a": PAYLOAD})
        worker = pool.submit(work, net.site)
        wait_until(lambda: logged(caplog, f"{at_site} has stalled") or worker.done())
        net.relay.dead_after_bytes = math.inf
        worker.result()
        assert net.link.collect() == {"a": PAYLOAD[::-1]}
    for name in (at_site, at_coordinator):
        assert logged(caplog, f"{name} has stalled") == ["WARNING"]
        assert logged(caplog, f"{name} goes on from where it stopped") == ["INFO"]
    assert max(net.relay.carried_bytes.values()) < 1.2 * len(PAYLOAD)


def test_a_slow_download_a_long_answer_and_a_long_wait_are_no_stalls(line, monkeypatch, caplog, transfers):
    monkeypatch.setattr(resumption, "STALL_S", 1)
    with line(mbit_s=8) as net, ThreadPoolExecutor() as pool:

        def answer_slowly(payload):
            wait_until(lambda: not transfers, 10)  # the coordinator frees what has been delivered
            time.sleep(1.3)
            return b"reply"

        worker = pool.submit(work, net.site, answer_slowly)
        time.sleep(1.3)
        net.link.send({"a": PAYLOAD})
        while not worker.done():
            net.site.heartbeat()
            time.sleep(0.1)
        worker.result()
        assert net.link.collect() == {"a": b"reply"}
    assert logged(caplog, "stalled") == []
    assert logged(caplog, "A request from the coordinator is slow: 2.1 MB") == ["INFO"]


def test_a_site_that_uploads_is_online_without_heartbeats(line):
    with line(mbit_s=20) as net, ThreadPoolExecutor() as pool:
        net.link.send({"a": b"request"})
        worker = pool.submit(work, net.site, lambda _: PAYLOAD)
        wait_until(lambda: net.relay.carried_bytes["up"] > len(PAYLOAD) / 10)
        net.host._superlink.set_offline(net.site._node.node_id)
        worker.result()
        net.host.look_who_is_online()
        assert net.host.status.online == ["a"]


def test_both_sides_give_up_on_a_dead_line_and_the_request_is_not_lost(line, monkeypatch, transfers):
    monkeypatch.setattr(resumption, "STALL_S", 0.2)
    monkeypatch.setattr(resumption, "GIVE_UP_S", 0.8)
    with line(timeout_s=1) as net:
        net.relay.dead_after_bytes = 1.5 * len(PAYLOAD)
        net.link.send({"a": PAYLOAD})
        with pytest.raises(ConnectionError, match="No answer"):
            work(net.site)
        wait_until(lambda: not transfers, 10)
        assert net.link.collect() == {}
        net.relay.dead_after_bytes = math.inf
        work(net.site, lambda _: PAYLOAD[1:])
        assert net.link.collect() == {"a": PAYLOAD[1:]}


def test_the_rest_of_a_response_is_never_taken_from_another_call(line, transfers):
    with line(timeout_s=1) as net, ThreadPoolExecutor() as pool:
        net.relay.dead_after_bytes = INLINE_BYTES / 2
        net.link.send({"a": PAYLOAD[:INLINE_BYTES]})
        receiving = pool.submit(net.site.receive)
        wait_until(lambda: net.connection._transfer and net.connection._transfer.position.received_bytes)
        transfers.clear()  # as after a restart
        net.relay.dead_after_bytes, net.relay.reset_after_bytes = math.inf, INLINE_BYTES / 2
        with pytest.raises(Refused, match="begins again"):
            receiving.result()
        assert payload_of(net.site.receive()) == PAYLOAD[:INLINE_BYTES]


def test_a_site_hears_at_once_that_the_coordinator_has_restarted(line):
    with line() as net:
        net.link.send({"a": b"request"})
        reply = answer(client_app(bytes), net.site.receive())
    with Relay(split_address(net.state.read().listen)[1], port=net.relay.port), hosting(net.state) as host:
        for call in (net.site.receive, lambda: net.site.send(reply)):
            with pytest.raises(Refused, match="restarted"):
                call()
        host.look_who_is_online()
        assert host.status.online == []


def test_a_reply_is_not_used_if_its_site_is_revoked_on_the_way(line):
    with line(mbit_s=20) as net, ThreadPoolExecutor() as pool:
        net.link.send({"a": b"request"})
        worker = pool.submit(work, net.site, lambda _: PAYLOAD)
        wait_until(lambda: net.relay.carried_bytes["up"] > len(PAYLOAD) / 10)
        net.state.revoke("a")
        with pytest.raises(Revoked):
            worker.result()
        assert net.link.collect() == {}


def test_the_coordinator_keeps_one_bounded_call_for_a_site_and_nothing_without_a_signature(line, transfers):
    with line() as net:

        def ask(number, size_bytes=MAX_BODY_BYTES, sent_bytes=UNKNOWN, credentials=net.site._headers):
            headers = credentials() | {HEADER: Position(f"{number:032x}", size_bytes, sent_bytes, 0).to_header()}
            return net.connection._request(Route.PUSH_OBJECT, memoryview(b""), headers, print, 100)

        with pytest.raises(Refused):
            ask(0, credentials=lambda: net.site._headers() | {wire.CREDENTIAL_HEADERS[2]: "AAAA"})
        with pytest.raises(Refused, match="too large"):
            ask(0, size_bytes=MAX_BODY_BYTES + 1)
        with pytest.raises(Refused, match="400"):
            ask(0, size_bytes=10, sent_bytes=11)
        assert not transfers
        assert [ask(number) for number in range(5)] == 5 * [0]
        assert len(transfers) == 1
        net.site.deactivate()
        assert not transfers


def test_the_relay_keeps_its_rate_and_its_delay(line):
    with line(mbit_s=40, round_trip_ms=200) as net:
        start = time.monotonic()
        net.site.heartbeat()
        assert time.monotonic() - start >= 0.2
        net.relay.round_trip_ms = 0
        net.link.send({"a": PAYLOAD})
        start = time.monotonic()
        net.site.receive()
        assert time.monotonic() - start >= 0.9 * 8 * len(PAYLOAD) / 40e6


@pytest.mark.slow
def test_a_masked_round_between_real_processes():
    """The benchmark, scaled down. No connection lasts long enough for a message."""
    options = ["--mb", "3", "--mbit-s", "8", "--reset-every-s", "1", "--round-trip-ms", "30", "--limit-s", "120"]
    result = subprocess.run([sys.executable, BENCHMARKS / "poor_line.py", *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "A round of 3 MB took" in result.stdout
