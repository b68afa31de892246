"""The coordinator's one public port: TLS, the fleet routes, enrolled keys only, and bounded requests."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, Protocol, Self

import uvicorn
from starlette.types import Receive, Scope, Send

from fedntcp_common.flower.resumption import HEADER, TRANSFER_ROUTES, Position
from fedntcp_common.flower.superlink import SuperLink, credentials_of, is_signed, pull_body
from fedntcp_common.flower.wire import MAX_BODY_BYTES, MAX_GREETING_BYTES, POLL_S, Route
from fedntcp_common.protocol.enrolment import Admission, Identity
from fedntcp_server.deployment.transfers import Response, Transfers

_ROUTES = frozenset(Route)
_PIECE_BYTES = 2**18
_SILENCE_S = 3 * POLL_S
"""After this long, a connection counts as dead."""

Greet = Callable[[str, bytes], bytes]
"""Takes a site's name and its document. Returns the coordinator's document."""

log = logging.getLogger(__name__)


class Roll(Protocol):
    """Asked at each call, so revocation acts at once."""

    def admission(self, node_pem: bytes) -> Admission: ...

    def enrolled(self) -> Sequence[Identity]: ...


class _Caller(NamedTuple):
    site: str
    key: bytes
    node_id: int
    scope: Scope


class _Body:
    """One HTTP request's body, in pieces as they arrive. They end early if the connection breaks or falls silent."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.size_bytes = self.unread_bytes = int(dict(scope["headers"]).get(b"content-length", 0))
        self._receive = receive

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self.unread_bytes:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SILENCE_S):
                    message = await self._receive()
                if message["type"] == "http.request":
                    piece: bytes = message["body"]
                    self.unread_bytes -= len(piece)
                    return piece
        raise StopAsyncIteration


class Front:
    """An ASGI app before the SuperLink."""

    def __init__(self, superlink: SuperLink, roll: Roll, greet: Greet, proposals: Greet) -> None:
        self.transfers = Transfers()
        self._superlink = superlink
        self._roll = roll
        self._own_routes: dict[str, Greet] = {Route.GREETING: greet, Route.PROPOSAL: proposals}
        self._greeting = asyncio.Lock()
        self._verified: dict[bytes, tuple[bytes, str]] = {}
        """For each key, the latest proof that was found good, and the site's name."""
        self._activated: set[int] = set()
        self._news = asyncio.Event()
        self._closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _Body(scope, receive)
        status, content = await self._respond(scope, body)
        headers = [(b"content-length", b"%d" % len(content))]
        if body.unread_bytes or status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            headers.append((b"connection", b"close"))  # rather than read the rest of a refused body
        await send({"type": "http.response.start", "status": status, "headers": headers})
        with suppress(TimeoutError):
            for start in range(0, len(content) or 1, _PIECE_BYTES):  # a slow line then fills no buffer with a copy
                end = start + _PIECE_BYTES
                async with asyncio.timeout(_SILENCE_S):
                    await send(
                        {"type": "http.response.body", "body": content[start:end], "more_body": end < len(content)}
                    )

    def wake(self) -> None:
        """Make the waiting polls look again."""
        self._news.set()
        self._news = asyncio.Event()

    def close(self) -> None:
        self._closing = True
        self.wake()

    async def _respond(self, scope: Scope, body: _Body) -> Response:
        route = scope["path"]
        if scope["method"] != "POST" or route not in _ROUTES:
            return Response(HTTPStatus.NOT_FOUND)
        headers = dict(scope["headers"])
        key, proof = credentials_of(headers)
        if (admission := self._roll.admission(key)) != Admission.ENROLLED:
            return Response(HTTPStatus.FORBIDDEN, admission.encode())
        position = Position.from_header(headers.get(HEADER.encode(), b""))
        size_bytes = max(body.size_bytes, position.size_bytes if position else 0)
        limit_bytes = MAX_GREETING_BYTES if route in self._own_routes else MAX_BODY_BYTES
        if b"transfer-encoding" in headers or size_bytes > limit_bytes:
            return Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if (caller := self._identify(scope, key, proof)) is None:
            return Response(HTTPStatus.UNAUTHORIZED)

        if position and route in TRANSFER_ROUTES:
            return await self._carry(caller, position, body)
        if position:
            self.transfers.note_delivery(caller.site, position)
        content = b"".join([piece async for piece in body])
        if body.unread_bytes:
            return Response(HTTPStatus.BAD_REQUEST)
        if route in self._own_routes:
            return await self._greeted(caller, content)
        return await self._call(caller, content) or Response(HTTPStatus.UNAUTHORIZED)

    def _identify(self, scope: Scope, key: bytes, proof: bytes) -> _Caller | None:
        """Only the holder of a key may restart its site's work, or have data kept. Flower checks each call again."""
        known_proof, site = self._verified.get(key, (None, ""))
        if proof != known_proof or scope["path"] in self._own_routes:
            site = next((identity.site for identity in self._roll.enrolled() if identity.node_pem == key), "")
            if not (site and is_signed(scope, key)):
                return None
            self._verified[key] = (proof, site)
        return _Caller(site, key, self._superlink.node_id(key), scope)

    async def _carry(self, caller: _Caller, position: Position, body: _Body) -> Response:
        if caller.node_id not in self._activated:  # after a restart, say so before a poll waits or a chunk moves
            return Response(HTTPStatus.UNAUTHORIZED)
        if body.size_bytes != position.body_bytes:
            return Response(HTTPStatus.BAD_REQUEST)
        if (transfer := self.transfers.find(caller.site, caller.scope["path"], position)) is None:
            return Response(HTTPStatus.CONFLICT)
        is_whole = await transfer.take(position, self._as_heartbeats(body, caller.node_id))
        if is_whole and (response := await transfer.answer(partial(self._call, caller))):
            return Response(response.status, response.body[position.received_bytes :])
        return Response(HTTPStatus.ACCEPTED, b"%d" % transfer.arrived_bytes)

    async def _as_heartbeats(self, body: _Body, node_id: int) -> AsyncIterator[bytes]:
        """On a full line, the site's own heartbeats may not get through."""
        self._superlink.set_online(node_id)
        async for piece in body:
            self._superlink.set_online(node_id)
            yield piece

    async def _call(self, caller: _Caller, content: bytes) -> Response | None:
        """Flower's response. None if the signature has become too old since the request began."""
        site, key, node_id, scope = caller
        route = scope["path"]
        if route == Route.PUSH_AND_PULL:
            push, pull = (
                caller._replace(scope={**scope, "path": own}) for own in (Route.PUSH_MESSAGES, Route.PULL_MESSAGES)
            )
            pushed = await self._call(push, content)
            return await self._call(pull, pull_body(node_id)) if pushed and pushed.status == HTTPStatus.OK else pushed
        if (admission := self._roll.admission(key)) != Admission.ENROLLED:  # an upload can take minutes
            return Response(HTTPStatus.FORBIDDEN, admission.encode())
        if route == Route.PUSH_MESSAGES and not self._superlink.expects(node_id, content):
            return Response(HTTPStatus.CONFLICT)
        if route == Route.PULL_MESSAGES:
            await self._await_request(key, node_id)
        response = Response(*await self._superlink.serve(scope, content))
        if route == Route.ACTIVATE and response.status not in (HTTPStatus.OK, HTTPStatus.UNAUTHORIZED):
            self._superlink.set_offline(node_id)  # Flower would keep a killed site out until its heartbeat lapsed
            response = Response(*await self._superlink.serve(scope, content))
        if route == Route.ACTIVATE and response.status == HTTPStatus.OK:
            self._activated.add(node_id)
        if route == Route.DEACTIVATE and response.status == HTTPStatus.OK:
            self.transfers.drop(site)
        if response.status == HTTPStatus.UNAUTHORIZED and not is_signed(scope, key):
            self._verified.pop(key, None)
            return None
        return response

    async def _greeted(self, caller: _Caller, document: bytes) -> Response:
        answer = self._own_routes[caller.scope["path"]]
        try:
            async with self._greeting:
                return Response(HTTPStatus.OK, await asyncio.to_thread(answer, caller.site, document))
        except Exception as error:  # one site's greeting must not end the others' study
            log.warning("The greeting of site '%s' could not be answered: %.200r", caller.site, error)
            return Response(HTTPStatus.INTERNAL_SERVER_ERROR)

    async def _await_request(self, key: bytes, node_id: int) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_S):
                while not self._closing and self._roll.admission(key) == Admission.ENROLLED:
                    if self._superlink.offer(node_id):
                        return
                    await self._news.wait()


@contextmanager
def serving(
    superlink: SuperLink,
    roll: Roll,
    greet: Greet,
    proposals: Greet,
    listener: socket.socket,
    tls: ssl.SSLContext,
) -> Iterator[Transfers]:
    """Serve in a thread, which leaves the caller's free for the study."""
    front = Front(superlink, roll, greet, proposals)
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
        timeout_keep_alive=int(_SILENCE_S),
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    loop = (config.get_loop_factory() or asyncio.new_event_loop)()
    superlink.on_request = lambda: loop.call_soon_threadsafe(front.wake)
    thread = threading.Thread(target=loop.run_until_complete, args=[_serve(server, listener, front)], daemon=True)
    thread.start()
    try:
        yield front.transfers
    finally:
        server.should_exit = server.force_exit = True
        loop.call_soon_threadsafe(front.close)
        thread.join()
        loop.close()


async def _serve(server: uvicorn.Server, listener: socket.socket, front: Front) -> None:
    watch = asyncio.create_task(front.transfers.watch())
    await server.serve([listener])
    watch.cancel()
    for connection in list(server.server_state.connections):  # a busy site would not acknowledge a polite close
        connection.transport.abort()
    if server.server_state.tasks:
        await asyncio.wait(server.server_state.tasks, timeout=1)
    await asyncio.sleep(0)
