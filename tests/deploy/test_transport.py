"""The real front, SuperLink and site connection, with TLS on loopback, carrying opaque payloads."""

import http.client
import os
import select
import socket
import socketserver
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import zstandard
from flwr.app import ConfigRecord, RecordDict
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

from deploy.hospitals import free_address, write_site
from fedntcp_client.deployment.connection import Connection, Refused, Revoked, TlsFailure
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.flower import messages, node, require_tested_version, wire
from fedntcp_common.flower.grids import InProcessGrid
from fedntcp_common.flower.messages import answer, client_app, payload_of, request_message
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.flower.wire import CHUNK_BYTES, INLINE_BYTES, MAX_BODY_BYTES, Route
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Invitation, split_address
from fedntcp_server.deployment.certificates import issue_certificate
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.federation import link as link_module
from fedntcp_server.federation.link import GridLink, LinkError, in_process_link


@pytest.fixture
def net(tmp_path):
    """A running server with sites a and b enrolled, and c not."""
    address, state = free_address(), CoordinatorState(tmp_path / "coordinator")
    invitation = state.create(Invitation(federation="test", address=address), address, None)
    members = {name: Membership(write_site(tmp_path / name)) for name in "abc"}
    for name in "ab":
        state.enrol(members[name].identity)

    def connect(name, invitation=invitation):
        site = FleetNode(Connection(invitation, timeout_s=30).post, members[name].approvals.keys.node)
        site.activate()
        return site

    with hosting(state) as host:
        link = host.link(state.enrolled())
        yield SimpleNamespace(state=state, invitation=invitation, host=host, link=link, connect=connect)


def reply_to(request, handle=lambda payload: payload[::-1]):
    return answer(client_app(handle), request)


def raw(net):
    return http.client.HTTPSConnection(*split_address(net.invitation.address), context=net.invitation.tls_context())


@pytest.mark.parametrize(
    "payload",
    [b"", b"ab", *map(os.urandom, (INLINE_BYTES, INLINE_BYTES + 1)), os.urandom(CHUNK_BYTES) * 2, bytes(CHUNK_BYTES)],
    ids=["empty", "small", "largest inline", "smallest in chunks", "repeated chunks", "compressed"],
)
def test_payloads_arrive_whole_and_leave_nothing_behind(net, payload):
    def work(site):
        site.send(reply_to(site.receive()))

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, net.connect(name)) for name in "ab"]
        replies = net.link.exchange({"b": payload, "a": payload})
    assert [worker.exception() for worker in workers] == [None, None]
    assert list(replies.items()) == [("b", payload[::-1]), ("a", payload[::-1])]
    kept = net.host._superlink._state
    assert not (
        len(kept.object_store) or kept.num_message_ins() or kept.num_message_res() or kept._object_push_sessions
    )


def test_a_request_that_repeats_itself_travels_once(net):
    site, received, payload = net.connect("a"), [], os.urandom(100_000) * 30
    post, site._post = site._post, lambda *call: received.append(post(*call)) or received[-1]
    net.link.send({"a": payload})
    assert payload_of(site.receive()) == payload
    assert sum(map(len, received)) < 110_000


@pytest.mark.parametrize("frame", [b"no frame", zstandard.compress(bytes(2**21)), zstandard.compress(b"ab" * 99)[:-1]])
def test_a_compressed_request_that_is_damaged_or_too_large_is_refused(net, monkeypatch, frame):
    monkeypatch.setattr(wire, "compressed", lambda payload: frame)
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 2**20)
    net.link.send({"a": b"request"})
    with pytest.raises(ConnectionError, match="damaged, or above the size limit"):
        net.connect("a").receive()


def test_the_call_that_carries_a_small_reply_brings_the_next_request(net):
    site, routes = net.connect("a"), []
    post, site._post = site._post, lambda route, *rest: routes.append(route) or post(route, *rest)
    net.link.send({"a": b"first"})
    with ThreadPoolExecutor() as pool:
        following = pool.submit(site.send, reply_to(site.receive()), and_receive=True)
        while not (replies := net.link.collect()):
            pass
        assert replies == {"a": b"tsrif"}
        net.link.send({"a": b"second"})
    assert payload_of(following.result()) == b"second"
    assert routes == [Route.PULL_MESSAGES, Route.PUSH_AND_PULL]
    with pytest.raises(Refused):
        net.connect("b").send(reply_to(following.result(), lambda _: b"forged"), and_receive=True)
    assert payload_of(net.connect("a").receive()) == b"second"


def test_a_site_that_dies_with_a_request_in_hand_gets_it_again_at_once(net):
    net.link.send({"a": b"request"})
    assert payload_of(net.connect("a").receive()) == b"request"
    restarted = net.connect("a")
    restarted.send(reply_to(restarted.receive()))
    assert net.link.collect() == {"a": b"tseuqer"}


def test_half_an_upload_is_never_used(net, monkeypatch):
    first, second = os.urandom(CHUNK_BYTES + 1), os.urandom(CHUNK_BYTES + 1)
    net.link.send({"a": b"request"})
    site = net.connect("a")
    post = site._post

    def dropping_the_last_chunk(route, body, headers):
        if route == Route.PUSH_OBJECT and len(body) < 1000:
            raise ConnectionError
        return post(route, body, headers)

    monkeypatch.setattr(site, "_post", dropping_the_last_chunk)
    with pytest.raises(ConnectionError):
        site.send(reply_to(site.receive(), lambda _: first))
    assert net.link.collect() == {}
    site = net.connect("a")
    site.send(reply_to(site.receive(), lambda _: second))
    assert net.link.collect() == {"a": second}


def test_an_unenrolled_key_is_refused(net):
    with pytest.raises(Refused, match="not enrolled"):
        net.connect("c")


def test_a_revoked_key_is_refused_at_once_and_for_good(net):
    site, identity = net.connect("a"), net.state.enrolled()[0]
    net.link.send({"a": b"request"})
    net.state.revoke("a")
    with pytest.raises(Revoked):
        site.receive()
    with pytest.raises(InputError, match="revoked"):
        net.state.enrol(identity)


def test_an_enrolled_public_key_is_useless_without_its_private_key(net):
    site, other = net.connect("a"), net.connect("b")
    net.link.send({"a": b"request"})
    request = site.receive()
    other._public_key, other._node, other._signed = site._public_key, site._node, (0, {})
    for call in (other.activate, other.receive):
        with pytest.raises(Refused):
            call()
    site.send(reply_to(request))
    assert net.link.collect() == {"a": b"tseuqer"}


def test_a_wrong_ca_is_refused(net):
    other = net.invitation.model_copy(update={"authority": issue_certificate("127.0.0.1")[0]})
    with pytest.raises(TlsFailure, match="not the coordinator's"):
        net.connect("a", other)


def test_no_other_route_of_flower_is_served_even_to_an_enrolled_site(net):
    others = {path for _, path in PROTOBUF_REQUEST_TYPES} - set(Route)
    assert {"/v1/control/start-run", "/v1/control/register-node", "/v1/fleet/get-fab"} <= others
    headers = net.connect("a")._headers()
    for path in [*others, "/docs", "/health", f"{Route.ACTIVATE}/../get-fab"]:
        connection = raw(net)
        connection.request("POST", path, b"", headers)
        assert connection.getresponse().status == 404, path


@pytest.mark.parametrize("length", [("content-length", MAX_BODY_BYTES + 1), ("transfer-encoding", "chunked")])
def test_an_oversized_call_is_refused_before_its_body_is_sent(net, length):
    connection = raw(net)
    connection.putrequest("POST", Route.PUSH_OBJECT)
    for name, value in [*net.connect("a")._headers().items(), length]:
        connection.putheader(name, value)
    connection.endheaders()
    assert connection.getresponse().status == 413


def test_an_oversized_message_is_refused_before_any_chunk_moves(net, monkeypatch):
    large, site = os.urandom(CHUNK_BYTES + 1), net.connect("a")
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", CHUNK_BYTES)
    net.link.send({"a": b"request", "b": large})
    with pytest.raises(ConnectionError, match="size limit"):
        net.connect("b").receive()
    with pytest.raises(Refused):
        site.send(reply_to(site.receive(), lambda _: large))


def test_a_site_cannot_answer_for_another_or_pose_as_the_coordinator(net):
    a, b = net.connect("a"), net.connect("b")
    net.link.send({"a": b"request"})
    request = a.receive()
    with pytest.raises(Refused):
        b.send(reply_to(request, lambda _: b"forged"))
    instruction, tree = wire.split(request_message(b"forged", request.metadata.run_id, a._node.node_id), "f" * 64, [])
    for proto in (message_to_proto(instruction), None):
        push = PushMessagesRequest(node=b._node, messages_list=filter(None, [proto]), message_object_trees=[tree])
        with pytest.raises(Refused):
            b._post(Route.PUSH_MESSAGES, push.SerializeToString(), b._headers)
    a.send(reply_to(request))
    assert net.link.collect() == {"a": b"tseuqer"}


def test_a_code_bundle_is_neither_fetched_nor_run(net, tmp_path):
    """A coordinator sends what would make a stock SuperNode install and start an app."""
    site, superlink, handled = net.connect("a"), net.host._superlink, []
    superlink._state.run_ids[superlink.run.run_id].run.fab_hash = "f" * 64
    message = request_message(b"", superlink.run.run_id, site._node.node_id)
    message.metadata.message_type = "train"
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    message.content = RecordDict({"fab": ConfigRecord({"client_app.py": code})})
    routes, post = [], site._post
    site._post = lambda route, *rest: routes.append(route) or post(route, *rest)
    message_ids = superlink.push_messages([message])
    site.send(reply_to(site.receive(), handled.append))
    (reply,) = superlink.pull_messages(message_ids)
    assert reply.has_error()
    assert (routes, handled, (tmp_path / "ran").exists()) == ([Route.PULL_MESSAGES, Route.PUSH_MESSAGES], [], False)


def test_an_exceptions_text_stays_at_the_site(net, caplog):
    def failing(payload):
        raise OSError("/data/PATIENT-4711/dose.dcm")

    site, sent = net.connect("a"), []
    post = site._post
    site._post = lambda route, body, headers: sent.append(body) or post(route, body, headers)
    net.link.send({"a": b"request"})
    site.send(reply_to(site.receive(), failing))
    assert "Site 'a' sent no usable reply" in str(net.link.collect()["a"])
    assert "PATIENT-4711" in caplog.text
    assert b"PATIENT" not in b"".join(sent)


@pytest.mark.parametrize(("ahead_s", "accepted"), [(110, True), (-110, True), (400, False), (-400, False)])
def test_a_clock_may_be_a_little_fast_or_slow(net, monkeypatch, ahead_s, accepted):
    clock = SimpleNamespace(time=lambda: time.time() + ahead_s)
    monkeypatch.setattr(node, "time", clock)
    monkeypatch.setattr("fedntcp_client.deployment.connection.time", clock)
    if accepted:
        assert net.connect("a")._node.node_id
    else:
        with pytest.raises(Refused, match="ahead of" if ahead_s > 0 else "behind"):
            net.connect("a")


@contextmanager
def proxy_to(address, login):
    """A hospital's web proxy, which tunnels only to `address`."""
    tunnels = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            if b64encode(login.encode()) not in head or not head.startswith(f"CONNECT {address} ".encode()):
                return self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            tunnels.append(head)
            with socket.create_connection(split_address(address)) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {upstream: self.connection, self.connection: upstream}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_address[1], tunnels
        server.shutdown()


def test_traffic_goes_through_https_proxy(net, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    with proxy_to(net.invitation.address, "physics:p@ss") as (port, tunnels):
        monkeypatch.setenv("HTTPS_PROXY", f"http://physics:wrong-secret@127.0.0.1:{port}")
        with pytest.raises(ConnectionError, match="Check HTTPS_PROXY") as failure:
            net.connect("a")
        assert "407" in str(failure.value)
        assert "wrong-secret" not in str(failure.value)
        monkeypatch.setenv("HTTPS_PROXY", f"http://physics:p%40ss@127.0.0.1:{port}")
        site = net.connect("a")
        net.link.send({"a": b"request"})
        site.send(reply_to(site.receive()))
        assert net.link.collect() == {"a": b"tseuqer"}
        assert len(tunnels) == 1


def test_the_in_process_grid_is_a_whole_flower_grid():
    grid = InProcessGrid([client_app(bytes.upper), client_app(bytes.title)])
    replies = grid.send_and_receive([request_message(b"ab", 1, node_id) for node_id in grid.get_node_ids()])
    assert sorted(map(payload_of, replies)) == [b"AB", b"Ab"]


@pytest.mark.parametrize(
    ("alter", "complaint"),
    [
        (lambda reply: reply.metadata.__dict__.update(_src_node_id=99), "another sender"),
        (lambda reply: setattr(reply.metadata, "message_type", "train"), "no usable reply"),
        (lambda reply: reply.content["payload"].update(payload="text"), "no usable reply"),
        (lambda reply: reply.content["payload"].update(extra=1), "no usable reply"),
        (lambda reply: reply.content["payload"].update(payload=bytes(101)), "larger than the limit"),
    ],
)
def test_replies_are_checked_for_sender_type_shape_and_size(monkeypatch, alter, complaint):
    class Altering(InProcessGrid):
        def pull_messages(self, message_ids):
            (reply,) = super().pull_messages(message_ids)
            alter(reply)
            return [reply]

    monkeypatch.setattr(link_module, "MAX_MESSAGE_BYTES", 100)
    grid = Altering([client_app(bytes.upper)])
    with pytest.raises(LinkError, match=complaint):
        GridLink(grid, {"a": grid.get_node_ids()[0]}).exchange({"a": b"x"})


def test_neither_side_sends_an_oversized_message(monkeypatch, caplog):
    for module in (link_module, messages):
        monkeypatch.setattr(module, "MAX_MESSAGE_BYTES", 100)
    link = in_process_link({"a": lambda payload: 2 * payload})
    with pytest.raises(LinkError, match="request to site 'a' is larger"):
        link.exchange({"a": bytes(101)})
    with pytest.raises(LinkError, match="no usable reply"):
        link.exchange({"a": bytes(51)})
    (line,) = caplog.text.splitlines()
    assert "the limit is" in line


def test_whatever_else_answers_at_the_address_costs_one_short_line(net):
    class Babble(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), net.state.tls_context().wrap_socket(self.request, server_side=True) as tls:
                tls.sendall(b"\x1b[2J" + 8000 * b"x" + b"\r\n")
                while tls.recv(65536):
                    pass

    with socketserver.TCPServer(("127.0.0.1", 0), Babble) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(ConnectionError, match="xxx") as failure:
            net.connect("a", net.invitation.model_copy(update={"address": f"127.0.0.1:{server.server_address[1]}"}))
    assert str(failure.value).isprintable()
    assert len(str(failure.value)) < 400


def test_another_version_of_flower_is_refused():
    with pytest.raises(InputError, match="pip install flwr=="):
        require_tested_version("1.43.0")
