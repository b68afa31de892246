"""The coordinator's one public port: TLS, the fleet routes, enrolled keys only, and bounded requests."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

import uvicorn
from starlette.types import Receive, Scope, Send

from fedntcp_common.enrolment import Admission
from fedntcp_common.flower.superlink import SuperLink, credentials_of, is_signed
from fedntcp_common.flower.wire import MAX_BODY_BYTES, MAX_GREETING_BYTES, POLL_S, Route

_ROUTES = frozenset(Route)

Greet = Callable[[bytes, bytes], bytes]
"""Takes a site's PEM key and its document. Returns the coordinator's document."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Response:
    status: int
    body: bytes = b""


class Front:
    """An ASGI app before the SuperLink. `admission` looks up a PEM key at each call, so revocation acts at once."""

    def __init__(self, superlink: SuperLink, admission: Callable[[bytes], Admission], greet: Greet) -> None:
        self._superlink = superlink
        self._admission = admission
        self._greet = greet
        self._greeting = asyncio.Lock()
        self._verified: dict[int, bytes] = {}
        self._news = asyncio.Event()
        self._closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._respond(scope, receive)
        headers = [(b"content-length", b"%d" % len(response.body))]
        if response.status != HTTPStatus.OK:
            headers.append((b"connection", b"close"))  # rather than read the rest of a refused body
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    def wake(self) -> None:
        """Make the waiting polls look again."""
        self._news.set()
        self._news = asyncio.Event()

    def close(self) -> None:
        self._closing = True
        self.wake()

    async def _respond(self, scope: Scope, receive: Receive) -> _Response:
        route = scope["path"]
        if scope["method"] != "POST" or route not in _ROUTES:
            return _Response(HTTPStatus.NOT_FOUND)
        headers = dict(scope["headers"])
        key, proof = credentials_of(headers)
        if (admission := self._admission(key)) != Admission.ENROLLED:
            return _Response(HTTPStatus.FORBIDDEN, admission.encode())
        limit = MAX_GREETING_BYTES if route == Route.GREETING else MAX_BODY_BYTES
        if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > limit:
            return _Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if (body := await _read_body(receive)) is None:
            return _Response(HTTPStatus.BAD_REQUEST)
        if route == Route.GREETING:
            return await self._greeted(key, body) if is_signed(scope, key) else _Response(HTTPStatus.UNAUTHORIZED)
        node_id = self._superlink.node_id(key)

        if route == Route.PUSH_MESSAGES and not self._superlink.expects(node_id, body):
            return _Response(HTTPStatus.CONFLICT)
        # A poll restarts the node's work, so it counts only with a proof that the SuperLink has accepted before.
        if route == Route.PULL_MESSAGES and self._verified.get(node_id) == proof:
            await self._await_request(key, node_id)
        response = _Response(*await self._superlink.serve(scope, body))
        if route == Route.ACTIVATE and response.status not in (HTTPStatus.OK, HTTPStatus.UNAUTHORIZED):
            self._superlink.set_offline(node_id)  # Flower would keep a killed site out until its heartbeat lapsed
            response = _Response(*await self._superlink.serve(scope, body))
        if response.status == HTTPStatus.OK:
            self._verified[node_id] = proof
        return response

    async def _greeted(self, key: bytes, document: bytes) -> _Response:
        try:
            async with self._greeting:
                return _Response(HTTPStatus.OK, await asyncio.to_thread(self._greet, key, document))
        except Exception as error:  # one site's greeting must not end the others' study
            log.warning("A site's greeting could not be answered: %.200r", error)
            return _Response(HTTPStatus.INTERNAL_SERVER_ERROR)

    async def _await_request(self, key: bytes, node_id: int) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_S):
                while not self._closing and self._admission(key) == Admission.ENROLLED:
                    if self._superlink.offer(node_id):
                        return
                    await self._news.wait()


async def _read_body(receive: Receive) -> bytes | None:
    """None if the caller has gone."""
    parts = []
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return None
        parts.append(message["body"])
        if not message["more_body"]:
            return b"".join(parts)


@contextmanager
def serving(
    superlink: SuperLink,
    admission: Callable[[bytes], Admission],
    greet: Greet,
    listener: socket.socket,
    tls: ssl.SSLContext,
) -> Iterator[None]:
    """Serve in a thread, which leaves the caller's free for the study."""
    front = Front(superlink, admission, greet)
    config = uvicorn.Config(
        front,
        interface="asgi3",
        http="h11",  # unlike httptools, it bounds the size of headers
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="critical",
        timeout_keep_alive=int(3 * POLL_S),
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    loop = (config.get_loop_factory() or asyncio.new_event_loop)()
    superlink.on_request = lambda: loop.call_soon_threadsafe(front.wake)
    thread = threading.Thread(target=loop.run_until_complete, args=[_serve(server, listener)], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        loop.call_soon_threadsafe(front.close)
        thread.join()
        loop.close()


async def _serve(server: uvicorn.Server, listener: socket.socket) -> None:
    await server.serve([listener])
    for connection in list(server.server_state.connections):  # a busy site would not acknowledge a polite close
        connection.transport.abort()
    if server.server_state.tasks:
        await asyncio.wait(server.server_state.tasks, timeout=1)
    await asyncio.sleep(0)
