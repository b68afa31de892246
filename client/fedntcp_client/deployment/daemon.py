"""The site's resident process: it fetches the coordinator's requests, one at a time, and sends the answers."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import fedntcp_common
from fedntcp_client.deployment.connection import Connection, NoAnswer, NotListening, Refused, Revoked
from fedntcp_client.deployment.contact import Contact, version_problem
from fedntcp_client.deployment.inbox import Inbox
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.gate.gate import Gate
from fedntcp_client.networks.heap import release_freed_memory
from fedntcp_common.flower.messages import Message, answer, client_app
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.flower.wire import HEARTBEAT_S
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import describe_os_error
from fedntcp_common.io.heap import keep_freed_memory
from fedntcp_common.protocol.greeting import DAEMON_GONE_S, GREET_EVERY_S, with_head
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.rounds import RefusalCode, refusal_in

_FIRST_RETRY_S = 0.1
_BRIEF_S = 1.0  # the server is away for a moment when a study starts or ends, which is no news
_LONGEST_RETRY_S = 5.0
_FETCH_EVERY_S = 2.0
_VERSION_FILE = Path(fedntcp_common.__file__)
_COPY = "with a copy of this site's state folder"
_SECOND_DAEMON = (
    f"Another daemon answers for this site, {_COPY}, so this one does not. Keep one folder in use, and stop the daemon "
    "of the other. A second site needs a state folder of its own, from `fedntcp site init`."
)
_AFTER_A_REFUSAL = {
    RefusalCode.UNAVAILABLE: "The study waits, and goes on by itself once that is put right.",
    RefusalCode.OTHER_VERSION: "The study waits. Install the coordinator's release, and start the daemon again.",
} | dict.fromkeys(
    (RefusalCode.COHORT_CHANGED, RefusalCode.RULES_CHANGED, RefusalCode.RESTORED, RefusalCode.BUDGET_SPENT),
    "If the site still takes part, run `fedntcp site approve` again.",
)

log = logging.getLogger(__name__)


class _TurnedAway(ConnectionError):
    """The other daemon may just have been killed, so this one tries until that would have lapsed."""


class SiteDaemon:
    def __init__(self, member: Membership) -> None:
        self._address = member.invitation().address
        self._ledger = member.approvals.ledger
        self._gate = Gate(member.approvals)
        self._node = FleetNode(Connection(member.invitation()).post, member.approvals.keys.node)
        self._app = client_app(self._handle)
        self._contact = Contact(member)
        self._inbox = Inbox(member)
        self._contact.proposals = self._inbox.states()
        self._identity = self._contact.new_daemon()
        self._installed = _VERSION_FILE.read_bytes()
        self._connected = threading.Event()
        self._next: Message | None = None
        """The request that came back with the last reply."""
        self._greeted_at = 0.0
        self._turned_away_at: float | None = None
        self._connection_news, self._greeting_news, self._study_news = _News(), _News(), _News()

    def serve(self) -> NoReturn:
        """Run until interrupted or revoked. After any failure, the coordinator repeats what went unanswered."""
        keep_freed_memory()
        for task in (self._keep_online, self._keep_greeting, self._keep_fetching):
            threading.Thread(target=task, daemon=True).start()
        retry_s = _FIRST_RETRY_S
        try:
            while True:
                try:
                    self._require_same_installation()
                    if not self._connected.is_set():
                        self._next = None
                        self._greet()
                        self._node.activate()
                        self._connected.set()
                        self._connection_news.tell(logging.INFO, f"Connected to {self._address}.")
                    self._answer_next()
                    retry_s = _FIRST_RETRY_S
                except Revoked as error:
                    raise InputError(str(error)) from None
                except ConnectionError as error:
                    self._connected.clear()
                    if retry_s > _BRIEF_S or isinstance(error, _TurnedAway):
                        self._tell_of(error)
                    time.sleep(retry_s)
                    retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
        finally:
            if self._connected.is_set():
                self._connected.clear()
                with suppress(ConnectionError, InputError):
                    self._node.deactivate()
                    self._contact.keep_in_step(self._identity.model_copy(update={"stopping": True}))

    def _tell_of(self, error: ConnectionError) -> None:
        if isinstance(error, NotListening) or (isinstance(error, NoAnswer) and self._contact.has_met):
            text = (
                f"No server answers at {self._address}, which is usual between studies. Trying again every few "
                "seconds. If a study should be running now, run `fedntcp site check`."
            )
            self._connection_news.tell(logging.INFO, text)
        else:
            self._connection_news.tell(logging.WARNING, f"{error} Trying again every few seconds.")

    def _greet(self) -> None:
        """No request is fetched before this has passed, so a restored or copied folder never answers unnoticed."""
        asked_at = time.time()  # unlike the monotonic clock, it counts the time that a computer was suspended
        welcome = self._contact.keep_in_step(self._identity)
        if welcome.other_daemon == "answers":
            self._turned_away_at = self._turned_away_at or time.monotonic()
            if time.monotonic() - self._turned_away_at > DAEMON_GONE_S:
                raise InputError(_SECOND_DAEMON)
            raise _TurnedAway(_SECOND_DAEMON)
        self._turned_away_at, self._greeted_at = None, asked_at
        turned_away = f"A second daemon, {_COPY}, was turned away. Find it and stop it." if welcome.other_daemon else ""
        self._greeting_news.tell(logging.WARNING, version_problem(welcome) or turned_away)

    def _answer_next(self) -> None:
        """A function of its own, so that a large request is freed while the site waits for the next."""
        request, self._next = self._next or self._node.receive(), None
        if request is None:
            release_freed_memory()
        elif self._connected.is_set():
            self._require_same_installation()
            if time.time() - self._greeted_at > DAEMON_GONE_S:  # another daemon may have answered meanwhile
                self._greet()
            self._next = self._node.send(answer(self._app, request), and_receive=True)

    def _handle(self, payload: bytes) -> bytes:
        reply = self._gate.handle(payload)
        refusal, news = refusal_in(reply), self._study_news
        if refusal == RefusalCode.NOT_APPROVED:
            news.tell(logging.INFO, "The coordinator is waiting for the approval of a study. No data are sent for it.")
        elif refusal:
            remedy = _AFTER_A_REFUSAL.get(refusal, "")
            news.tell(logging.WARNING, f"This site refused a request: {refusal}. {remedy}".strip())
        else:
            news.tell(logging.INFO, "Answering for an approved study. The ledger records each reply.")
        return with_head(reply, self._ledger.head())

    def _require_same_installation(self) -> None:
        """Modules are loaded when first needed, so a daemon that outlived an upgrade would mix two versions."""
        if not _VERSION_FILE.exists() or _VERSION_FILE.read_bytes() != self._installed:
            raise InputError("Another version of fedntcp was installed while this daemon ran. Start the daemon again.")

    def _keep_online(self) -> None:
        """An answer can take many minutes, during which the coordinator may even restart."""
        while True:
            time.sleep(0.8 * HEARTBEAT_S)
            if self._connected.is_set():
                with suppress(ConnectionError, InputError):
                    try:
                        self._node.heartbeat()
                    except Refused:
                        self._greet()
                        self._node.activate()

    def _keep_greeting(self) -> None:
        while True:
            time.sleep(GREET_EVERY_S)
            if self._connected.is_set():
                try:
                    self._greet()
                except (_TurnedAway, InputError):
                    self._connected.clear()  # the main loop greets again, and meets the same
                except ConnectionError:
                    continue

    def _keep_fetching(self) -> None:
        """In a thread of its own, since a proposal can hold a large network."""
        news = _News()
        while True:
            self._connected.wait()
            try:
                arrived = self._inbox.update(self._contact)
                states = self._contact.proposals = self._inbox.states()
                for offer in arrived:
                    if states.get(offer.digest) == Obstacle.NOT_REVIEWED.name:
                        log.info("The study '%s' is proposed. To review it, run `fedntcp site approve`.", offer.name)
                news.tell(logging.INFO, "")
            except ConnectionError:
                pass  # the main loop reports it
            except (OSError, InputError) as error:
                fault = describe_os_error(error) if isinstance(error, OSError) else error
                news.tell(logging.WARNING, f"Proposals cannot be fetched at present: {fault}")
            time.sleep(_FETCH_EVERY_S)


class _News:
    """Logs a state when it changes, so that a weekend's outage takes one line."""

    _last = ""

    def tell(self, level: int, text: str) -> None:
        if text and text != self._last:
            log.log(level, "%s", text)
        self._last = text
