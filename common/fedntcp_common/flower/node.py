"""The site's side of Flower's Fleet API, in place of a SuperNode, which would run any code that it was sent."""

import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from fedntcp_common.flower import wire
from fedntcp_common.flower.messages import payload_of
from fedntcp_common.flower.wire import Route
from fedntcp_common.io.wire import MAX_MESSAGE_BYTES

CLOCK_TOLERANCE_S = 120
# Flower accepts a signed time from 5 s ahead to 305 s old. Signing a past time, and reusing the signature for up to
# a minute, centres that window, so a site's clock may be fast as well as slow.
_BACKDATED_S = 120
_REUSED_S = 60

Credentials = Callable[[], Mapping[str, str]]
"""Gives headers with a current signature. A slow call outlasts one."""
Post = Callable[[str, bytes, Credentials], bytes]
"""Takes a route and a body. Returns the response's body, or raises `ConnectionError`."""
P = TypeVar("P", bound=Proto)


class FleetNode:
    """Every failure is a `ConnectionError`, after which the caller starts again with `activate`."""

    def __init__(self, post: Post, key: EllipticCurvePrivateKey) -> None:
        self._post = post
        self._key = key
        self._public_key = public_key_to_bytes(key.public_key())
        self._signed: tuple[float, dict[str, str]] = (0.0, {})
        self._node = Node()

    def activate(self) -> None:
        request = fleet_pb2.ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=wire.HEARTBEAT_S)
        self._node = Node(node_id=self._call(Route.ACTIVATE, request, fleet_pb2.ActivateNodeResponse).node_id)

    def deactivate(self) -> None:
        request = fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id)
        self._call(Route.DEACTIVATE, request, fleet_pb2.DeactivateNodeResponse)

    def heartbeat(self) -> None:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=wire.HEARTBEAT_S)
        self._call(Route.HEARTBEAT, request, heartbeat_pb2.SendNodeHeartbeatResponse)

    def greet(self, document: bytes) -> bytes:
        """Exchange a small JSON document with the coordinator. It needs no `activate`, and disturbs no request."""
        if len(document) > wire.MAX_GREETING_BYTES:
            raise ConnectionError(f"The greeting is larger than the limit of {wire.MAX_GREETING_BYTES // 2**10} KiB.")
        response = self._post(Route.GREETING, document, self._headers)
        if len(response) > wire.MAX_GREETING_BYTES:
            raise ConnectionError("The coordinator sent a greeting above the size limit.")
        return response

    def fetch_proposal(self, digest: str, start_bytes: int) -> bytes:
        """The next piece. Like a greeting, it needs no `activate`."""
        return self._post(Route.PROPOSAL, f"{digest} {start_bytes}".encode(), self._headers)

    def receive(self) -> Message | None:
        """The coordinator holds this call open until it has a request, or for `POLL_S`."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        return self._request_in(self._call(Route.PULL_MESSAGES, request, fleet_pb2.PullMessagesResponse))

    def _request_in(self, response: fleet_pb2.PullMessagesResponse) -> Message | None:
        if not response.messages_list:
            return None
        try:
            head, tree = message_from_proto(response.messages_list[0]), response.message_object_trees[0]
        except Exception:  # Flower's decoders raise many kinds
            raise ConnectionError("The coordinator sent a malformed message.") from None
        if not wire.within_limit(tree):
            raise ConnectionError(
                f"The coordinator sent a message above the size limit of {MAX_MESSAGE_BYTES // 2**20} MiB."
            )
        chunks = (self._pull_chunk(head.metadata.run_id, child.object_id) for child in tree.children)
        return wire.decompressed(wire.join(head, chunks))

    def send(self, reply: Message, and_receive: bool = False) -> Message | None:
        """With `and_receive`, the call that carries a small reply also waits for the next request."""
        reply_id = wire.reply_id(reply.metadata.reply_to_message_id)
        chunks = wire.chunks_of(payload_of(reply) or b"", reply_id)
        head, tree = wire.split(reply, reply_id, chunks)
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[message_to_proto(head)], message_object_trees=[tree]
        )
        if and_receive and len(payload_of(reply) or b"") <= wire.SMALL_REPLY_BYTES:
            return self._request_in(self._call(Route.PUSH_AND_PULL, request, fleet_pb2.PullMessagesResponse))
        session_id = self._call(Route.PUSH_MESSAGES, request, fleet_pb2.PushMessagesResponse).session_id
        for object_id, chunk in chunks.items():
            push = message_pb2.PushObjectRequest(
                node=self._node,
                run_id=head.metadata.run_id,
                session_id=session_id,
                object_id=object_id,
                object_content=bytes(chunk),
            )
            if not self._call(Route.PUSH_OBJECT, push, message_pb2.PushObjectResponse).stored:
                raise ConnectionError("The coordinator dropped a reply that was on its way.")
        return None

    def _pull_chunk(self, run_id: int, object_id: str) -> bytes:
        request = message_pb2.PullObjectRequest(node=self._node, run_id=run_id, object_id=object_id)
        response = self._call(Route.PULL_OBJECT, request, message_pb2.PullObjectResponse)
        if not response.object_available:
            raise ConnectionError("The coordinator dropped a request that was on its way.")
        return response.object_content

    def _call(self, route: Route, request: Proto, response: type[P]) -> P:
        try:
            return response.FromString(self._post(route, request.SerializeToString(), self._headers))
        except DecodeError:
            raise ConnectionError("What answers at the coordinator's address is not a fedntcp server.") from None

    def _headers(self) -> dict[str, str]:
        now = time.time()
        if not 0 <= now - self._signed[0] < _REUSED_S:
            timestamp = datetime.fromtimestamp(now - _BACKDATED_S, UTC).isoformat()
            signature = sign_message(self._key, timestamp.encode())
            values = (b64encode(self._public_key).decode(), timestamp, b64encode(signature).decode())
            headers = dict(zip(wire.CREDENTIAL_HEADERS, values, strict=True))
            self._signed = (now, headers | {"content-type": PROTOBUF_MEDIA_TYPE})
        return self._signed[1]
