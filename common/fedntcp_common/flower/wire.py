"""How a message crosses Flower's Fleet API.

A small payload rides inside its message, so a round costs a site two calls. A large one is cut into Flower's
content-addressed chunks, which the SuperLink holds once however many sites fetch them.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from io import BytesIO

from flwr.app import Message
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER

from fedntcp_common.flower.messages import payload_of, with_payload
from fedntcp_common.protocol.wire import MAX_MESSAGE_BYTES

CHUNK_BYTES = 2**23
INLINE_BYTES = 2**20
MAX_BODY_BYTES = CHUNK_BYTES + 2**16
"""For one HTTP request or response."""
POLL_S = 20.0
"""How long the coordinator holds a site's call open while it has nothing to ask; under proxies' usual idle limits."""
HEARTBEAT_S = 10.0
"""Flower's shortest interval. A site counts as offline after missing two."""
CREDENTIAL_HEADERS = (FLEET_HTTP_PUBLIC_KEY_HEADER, TIMESTAMP_HEADER, FLEET_HTTP_SIGNATURE_HEADER)


class Route(StrEnum):
    """All that the public port serves. Flower's routes for fetching code are not among them."""

    ACTIVATE = "/v1/fleet/activate-node"
    DEACTIVATE = "/v1/fleet/deactivate-node"
    HEARTBEAT = "/v1/fleet/send-node-heartbeat"
    PULL_MESSAGES = "/v1/fleet/pull-messages"
    PULL_OBJECT = "/v1/fleet/pull-object"
    PUSH_MESSAGES = "/v1/fleet/push-messages"
    PUSH_OBJECT = "/v1/fleet/push-object"


@dataclass(frozen=True)
class Chunk:
    data: memoryview
    object_id: str

    def content(self) -> bytes:
        return b"".join((_chunk_head(self.data), self.data))


def chunks_of(payload: bytes) -> list[Chunk]:
    """Empty for a payload that rides inside its message."""
    if len(payload) <= INLINE_BYTES:
        return []
    chunks = []
    for start in range(0, len(payload), CHUNK_BYTES):
        data = memoryview(payload)[start : start + CHUNK_BYTES]
        digest = hashlib.sha256(_chunk_head(data))
        digest.update(data)
        chunks.append(Chunk(data, digest.hexdigest()))
    return chunks


def split(message: Message, message_id: str, chunks: list[Chunk]) -> tuple[Message, ObjectTree]:
    """The message as it travels, and the tree that lists its chunks in order."""
    head = with_payload(message, b"") if chunks else message
    head.metadata.__dict__["_message_id"] = message_id
    return head, ObjectTree(object_id=message_id, children=[ObjectTree(object_id=chunk.object_id) for chunk in chunks])


def join(head: Message, contents: Iterable[bytes]) -> Message:
    payload = BytesIO()
    for content in contents:
        payload.write(memoryview(content)[content.find(b"\0") + 1 :])
    return with_payload(head, payload.getvalue()) if payload.tell() and payload_of(head) == b"" else head


def within_limit(tree: ObjectTree) -> bool:
    """Lets either side refuse an oversized message before any of its chunks has moved."""
    return len(tree.children) <= MAX_MESSAGE_BYTES // CHUNK_BYTES and not any(c.children for c in tree.children)


def reply_id(request_id: str) -> str:
    return hashlib.sha256(request_id.encode()).hexdigest()


def _chunk_head(data: memoryview) -> bytes:
    """As Flower's `ArrayChunk.deflate` writes it, which would copy the data twice."""
    return b"ArrayChunk  %d\0" % len(data)
