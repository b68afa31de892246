"""How a message crosses Flower's Fleet API.

A small payload rides inside its message. A site sends a small reply and asks for the next request in one call, so
such a round costs one round trip. A large one is cut into chunks, which the SuperLink holds once however many sites
fetch them. Flower would name each chunk by its hash. TLS already guards the content, so names follow from the
message's random ID instead, and no site can touch another's chunks.

Requests are compressed. Replies are not: they are mostly masked, and their size must not depend on patients' values.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import StrEnum
from io import BytesIO

import zstandard
from flwr.app import Message
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER

from fedntcp_common.flower.messages import payload_of, set_message_id, with_payload
from fedntcp_common.io.wire import MAX_MESSAGE_BYTES, digest

CHUNK_BYTES = 2**23
INLINE_BYTES = 2**20
SMALL_REPLY_BYTES = 2**16
"""It is quicker to send again than to resume."""
ONE_PACKET_BYTES = 2**10
COMPRESSED = "zstd"
"""As a message's group ID."""
MAX_BODY_BYTES = CHUNK_BYTES + 2**16
"""For one HTTP request or response."""
MAX_GREETING_BYTES = 2**16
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
    PUSH_AND_PULL = "/v1/fedntcp/push-and-pull"
    """Not Flower's: the body of `PUSH_MESSAGES`, for a small reply, and the response of `PULL_MESSAGES`."""
    GREETING = "/v1/fedntcp/greeting"
    """Not Flower's: a small document each way, outside any study."""
    PROPOSAL = "/v1/fedntcp/proposal"
    """Not Flower's: a piece of a proposal that the greeting has offered."""


def compressed(payload: bytes) -> bytes | None:
    """None where it would gain little. A quick first pass spares a network's weights the slower second one."""
    if len(payload) <= ONE_PACKET_BYTES:
        return None
    if len(payload) > INLINE_BYTES and len(zstandard.compress(payload, level=-50)) > 0.9 * len(payload):
        return None
    return zstandard.compress(payload)


def decompressed(request: Message) -> Message:
    if request.metadata.group_id != COMPRESSED:
        return request
    frame = payload_of(request) or b""
    with suppress(zstandard.ZstdError):
        if 0 < zstandard.frame_content_size(frame) <= MAX_MESSAGE_BYTES:
            return with_payload(request, zstandard.decompress(frame))
    raise ConnectionError("The coordinator sent a message that is damaged, or above the size limit.")


def chunks_of(payload: bytes, name: str) -> dict[str, memoryview]:
    """In order, by object ID. Empty for a payload that rides inside its message."""
    if len(payload) <= INLINE_BYTES:
        return {}
    starts = enumerate(range(0, len(payload), CHUNK_BYTES))
    return {chunk_id(name, index): memoryview(payload)[start : start + CHUNK_BYTES] for index, start in starts}


def split(message: Message, message_id: str, chunk_ids: Collection[str]) -> tuple[Message, ObjectTree]:
    """The message as it travels, and the tree that lists its chunks."""
    head = with_payload(message, b"") if chunk_ids else message
    set_message_id(head, message_id)
    return head, tree_of(message_id, chunk_ids)


def join(head: Message, chunks: Iterable[bytes]) -> Message:
    payload = BytesIO()  # unlike bytes.join, it needs only one chunk at a time
    payload.writelines(chunks)
    return with_payload(head, payload.getvalue()) if payload.tell() and payload_of(head) == b"" else head


def tree_of(message_id: str, chunk_ids: Iterable[str]) -> ObjectTree:
    return ObjectTree(object_id=message_id, children=[ObjectTree(object_id=object_id) for object_id in chunk_ids])


def within_limit(tree: ObjectTree) -> bool:
    """Lets either side refuse an oversized message before any of its chunks has moved."""
    return len(tree.children) <= MAX_MESSAGE_BYTES // CHUNK_BYTES


def reply_id(request_id: str) -> str:
    return digest(request_id.encode())


def chunk_id(name: str, index: int) -> str:
    return digest(f"{name} {index}".encode())
