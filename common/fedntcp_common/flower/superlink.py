"""Flower's SuperLink inside the coordinator's process, with only its Fleet API mounted.

The stock program also serves a Control API that asks for no credentials, so that any user of the machine could
register nodes and start runs. Here the coordinator reaches the SuperLink's state directly, through a `Grid`.
"""

import asyncio
import logging
import secrets
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, cast

from fastapi import FastAPI, HTTPException, Request
from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware, authenticate_node
from flwr.superlink.routers.fleet.router import router
from google.protobuf.message import DecodeError
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.types import Scope

from fedntcp_common.flower import wire
from fedntcp_common.flower.grids import ResidentGrid
from fedntcp_common.flower.messages import payload_of, with_payload


class SuperLink(ResidentGrid):
    """The Fleet API, and the coordinator's `Grid` on it. Nothing is stored: the journal resumes.

    A request waits here until its node polls, for however long that takes. A node polls only when it has no work in
    hand, so each poll gets the unanswered request afresh. That one rule covers every crash and broken connection.
    """

    def __init__(self) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)  # it logs each call
        factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
        self._app = _fleet_api(factory)
        self.on_request: Callable[[], object] = lambda: None
        """Called, in the coordinator's thread, when there are new requests."""
        self._state = cast(InMemoryLinkState, factory.state())
        self._store = cast(InMemoryObjectStore, self._state.object_store)
        self._store.verify = False  # that a chunk is named by its hash
        self._changed = threading.Condition(self._state.lock)
        self._requests: dict[str, Message] = {}
        self._start_run()

    def node_id(self, public_key: bytes) -> int:
        """Register the node with this PEM key, unless it is known."""
        with self._changed:
            node_id = self._state.get_node_id_by_public_key(public_key)
            if node_id is None:
                node_id = self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key, wire.HEARTBEAT_S)
            return node_id

    def get_node_ids(self) -> set[int]:
        """The nodes that are online."""
        return self._state.get_nodes(self.run.run_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests = {}
        previous, smaller, chunks = b"", None, dict[str, memoryview]()
        for message in messages:
            message_id, payload = secrets.token_hex(32), payload_of(message) or b""
            if payload is not previous:  # the sites mostly get the same bytes
                previous, smaller = payload, wire.compressed(payload)
                chunks = wire.chunks_of(smaller or payload, message_id)
            message.metadata.group_id = wire.COMPRESSED if smaller else ""
            sent = with_payload(message, smaller) if smaller else message
            requests[message_id], tree = wire.split(sent, message_id, chunks)
            for object_id in chunks.keys() & self._store.preregister(self.run.run_id, tree):
                self._store.put(object_id, bytes(chunks[object_id]))
        with self._changed:
            self._requests |= requests
        self.on_request()
        return list(requests)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits up to a second for a reply, so a caller can loop without sleeping."""
        wanted = list(message_ids)
        with self._changed:
            answered = self._changed.wait_for(lambda: [i for i in wanted if self._is_answered(i)], timeout=1)
        return [self._take_reply(request_id) for request_id in answered]

    def offer(self, node_id: int) -> bool:
        """Put the node's unanswered request, if it has one, where its next pull will find it."""
        with self._changed:
            own = (request for request in self._requests.values() if request.metadata.dst_node_id == node_id)
            request = next((request for request in own if not self._is_answered(request.metadata.message_id)), None)
            if request is None:
                return False
            self._forget_delivery(request.metadata.message_id)
            request.metadata.delivered_at = ""
            request.metadata.created_at = time.time()
            self.set_online(node_id)
            self._state.store_message_ins(request)
            return True

    def expects(self, node_id: int, body: bytes) -> bool:
        """Whether a push-messages call holds just this node's reply to its own request, within the size limit.

        Flower authenticates the caller but believes the sender written in the message, even if that is the SuperLink.
        """
        try:
            push = PushMessagesRequest.FromString(body)
            (proto,), (tree,) = push.messages_list, push.message_object_trees
            reply = message_from_proto(proto).metadata
        except Exception:  # Flower's decoders raise many kinds
            return False
        if not wire.within_limit(tree):
            return False
        reply_id = wire.reply_id(reply.reply_to_message_id)
        own_tree = wire.tree_of(reply_id, (wire.chunk_id(reply_id, index) for index in range(len(tree.children))))
        with self._changed:
            request = self._requests.get(reply.reply_to_message_id)
            return (
                request is not None
                and reply.src_node_id == request.metadata.dst_node_id == node_id
                and (reply.message_id, tree) == (reply_id, own_tree)
                and reply_id not in self._store
            )

    async def serve(self, scope: Scope, body: bytes) -> tuple[int, bytes]:
        """Pass one call through Flower's authentication and its Fleet API. Returns the HTTP status and body.

        Flower's own middleware for decoding leaves each body in a reference cycle, where large ones pile up.
        """
        try:
            call = {"protobuf_request": PROTOBUF_REQUEST_TYPES["POST", scope["path"]].FromString(body)}
        except DecodeError:
            return HTTPStatus.BAD_REQUEST, b""
        if scope["path"] == wire.Route.PUSH_OBJECT:
            self._keep_uploads_open()
        sent: asyncio.Queue[MutableMapping[str, Any]] = asyncio.Queue()
        await self._app(dict(scope, state=call), asyncio.Future, sent.put)
        with self._changed:  # a push may have completed a reply
            self._changed.notify_all()
        status, response = sent.get_nowait()["status"], call.get("protobuf_response")
        call.clear()
        return status, b"" if response is None else response.SerializeToString()

    def set_online(self, node_id: int) -> None:
        self._state.acknowledge_node_heartbeat(node_id, wire.HEARTBEAT_S)

    def set_offline(self, node_id: int) -> None:
        self._state.deactivate_node(node_id)

    def _start_run(self) -> None:
        """Flower carries messages only for a run. This one has no code bundle, and lasts as long as the process."""
        run_id = self._state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        (run,) = self._state.get_run_info(run_ids=[run_id])
        task_id = cast(int, run.primary_task_id)
        self._state.claim_task(task_id)
        self._state.activate_task(task_id)
        self._state.task_token_store.clear()  # else Flower fails the run once the machine has slept for a minute
        self.set_run(run)

    def _keep_uploads_open(self) -> None:
        """Flower drops a reply when one chunk takes three minutes. Here only the site's next poll drops it."""
        for session in list(self._state._object_push_sessions.values()):
            session.expires_at = datetime.max.replace(tzinfo=UTC)

    def _is_answered(self, request_id: str) -> bool:
        reply_id = wire.reply_id(request_id)
        return reply_id in self._state.message_res_store and reply_id in self._store and all(self._chunks(reply_id))

    def _chunks(self, message_id: str) -> list[bytes]:
        """Empty where a chunk has not arrived yet."""
        return [self._store.get(c.object_id) or b"" for c in self._store.get_object_tree(message_id).children]

    def _take_reply(self, request_id: str) -> Message:
        reply_id = wire.reply_id(request_id)
        head, chunks = self._state.message_res_store[reply_id], self._chunks(reply_id)
        with self._changed:
            del self._requests[request_id]
        # The head came inline. Flower keeps the upload's session until it has that object too.
        self._state.store_object(self.run.run_id, "", reply_id, b"")
        self._forget_delivery(request_id)
        self._store.delete(request_id)
        return wire.join(head, chunks)

    def _forget_delivery(self, request_id: str) -> None:
        self._state.delete_messages({request_id})
        self._store.delete(wire.reply_id(request_id))


def pull_body(node_id: int) -> bytes:
    return PullMessagesRequest(node=Node(node_id=node_id)).SerializeToString()


def credentials_of(headers: Mapping[bytes, bytes]) -> tuple[bytes, bytes]:
    """The PEM key that a caller claims, and its proof, which the SuperLink has yet to verify."""
    key, *proof = (headers.get(name.encode(), b"") for name in wire.CREDENTIAL_HEADERS)
    try:
        return b64decode(key), b" ".join(proof)
    except ValueError:
        return b"", b""


def is_signed(scope: Scope, key: bytes) -> bool:
    """Flower's own check that the caller holds this key, for a call that does not pass through the Fleet API."""
    try:
        authenticate_node(Request(dict(scope, state={"protobuf_request": ActivateNodeRequest(public_key=key)})))
    except HTTPException:
        return False
    return True


def _fleet_api(factory: LinkStateFactory) -> FastAPI:
    """The Fleet API's share of what Flower's `create_app` assembles."""
    app = FastAPI(
        openapi_url=None,
        middleware=[
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(NodeAuthMiddleware),
        ],
    )
    app.state.linkstate_factory = factory
    app.state.enable_supernode_auth = True
    app.include_router(router)
    return app
