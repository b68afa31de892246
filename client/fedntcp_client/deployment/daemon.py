"""The site's resident process: it fetches the coordinator's requests, one at a time, and sends the answers."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from fedntcp_client.deployment.connection import Connection, Refused, Revoked
from fedntcp_client.heap import keep_freed_memory, release_freed_memory
from fedntcp_client.keys import SiteKeys
from fedntcp_common.enrolment import Invitation
from fedntcp_common.errors import InputError
from fedntcp_common.flower.messages import ClientApp, answer, client_app
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.flower.wire import HEARTBEAT_S
from fedntcp_common.protocol.rounds import RefusalCode, refusal_in

_FIRST_RETRY_S = 0.1
_BRIEF_S = 1.0  # the server is away for a moment when a study starts or ends, which is no news
_LONGEST_RETRY_S = 5.0

log = logging.getLogger(__name__)


def serve(invitation: Invitation, keys: SiteKeys, handle: Callable[[bytes], bytes]) -> NoReturn:
    """Run until interrupted or revoked. After any failure, the coordinator repeats what went unanswered."""
    node = FleetNode(Connection(invitation).post, keys.node)
    app = client_app(_logged(handle))
    keep_freed_memory()
    connected = threading.Event()
    threading.Thread(target=_keep_online, args=(node, connected), daemon=True).start()
    retry_s, news = _FIRST_RETRY_S, _News()
    try:
        while True:
            try:
                if not connected.is_set():
                    node.activate()
                    connected.set()
                    news.tell(logging.INFO, f"Connected to {invitation.address}.")
                _answer_next(node, app)
                retry_s = _FIRST_RETRY_S
            except Revoked as error:
                raise InputError(str(error)) from None
            except ConnectionError as error:
                connected.clear()
                if retry_s > _BRIEF_S:
                    news.tell(logging.WARNING, f"{error} Trying again every few seconds.")
                time.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
    finally:
        if connected.is_set():
            connected.clear()
            with suppress(ConnectionError):
                node.deactivate()


def _logged(handle: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    news = _News()

    def handle_and_log(payload: bytes) -> bytes:
        reply = handle(payload)
        refusal = refusal_in(reply)
        if refusal == RefusalCode.NOT_APPROVED:
            news.tell(logging.INFO, "The coordinator asks for a study that is not approved here, and gets nothing.")
        elif refusal:
            news.tell(logging.WARNING, f"This site refused a request: {refusal}.")
        else:
            news.tell(logging.INFO, "Answering for an approved study. The ledger records each reply.")
        return reply

    return handle_and_log


def _answer_next(node: FleetNode, app: ClientApp) -> None:
    """A function of its own, so that a large request is freed while the site waits for the next."""
    request = node.receive()
    if request is None:
        release_freed_memory()
    else:
        node.send(answer(app, request))


def _keep_online(node: FleetNode, connected: threading.Event) -> None:
    """An answer can take many minutes, during which the coordinator may even restart."""
    while True:
        time.sleep(0.8 * HEARTBEAT_S)
        if connected.is_set():
            with suppress(ConnectionError):
                try:
                    node.heartbeat()
                except Refused:
                    node.activate()


class _News:
    """Logs a state when it changes, so that a weekend's outage takes one line."""

    _last = ""

    def tell(self, level: int, text: str) -> None:
        if text != self._last:
            log.log(level, text)
        self._last = text
