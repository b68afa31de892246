"""The site's side of the greeting: it compares its ledger with what the coordinator last saw, and the reverse."""

import logging
import secrets
import socket
import threading
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from fedntcp_client.deployment.connection import Connection
from fedntcp_client.deployment.membership import Membership
from fedntcp_common import __version__
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.wire import Message
from fedntcp_common.protocol.greeting import MAX_REVOCATIONS, Daemon, Greeting, Offer, Revocation, Welcome
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.version import PROTOCOL, release_in_words

_TIMEOUT_S = 10

log = logging.getLogger(__name__)


class _Remembered(Message):
    """Of the coordinator, to be told back to it after it has been restored."""

    format: Literal[1] = 1
    invitation: str
    acknowledged: int = 0
    revocations: tuple[Revocation, ...] = ()


class Contact:
    """Failures are `ConnectionError`s."""

    def __init__(self, member: Membership) -> None:
        invitation = member.invitation()
        self.connection = Connection(invitation, _TIMEOUT_S)
        self._node = FleetNode(self.connection.post, member.approvals.keys.node)
        self._member = member
        self._ledger = member.approvals.ledger
        self._path = member.site.state / "coordinator.json"
        self._remembered = _Remembered(invitation=invitation.fingerprint)
        with suppress(FileNotFoundError, ValidationError):  # the coordinator tells all of it again
            stored = _Remembered.model_validate_json(self._path.read_bytes())
            if stored.invitation == invitation.fingerprint:
                self._remembered = stored
        self._lock = threading.Lock()
        self.offers: tuple[Offer, ...] | None = None
        """From the latest greeting."""
        self.proposals: dict[str, str] = {}
        """What the site says of them in its next greeting."""

    @property
    def has_met(self) -> bool:
        """Whether this site has ever got through to the coordinator's present address."""
        return self.offers is not None or self._remembered.acknowledged > 0

    def fetch_proposal(self, digest: str, start_bytes: int) -> bytes:
        return self._node.fetch_proposal(digest, start_bytes)

    def forget_ledger(self) -> None:
        """The coordinator knows a ledger by its key, so it holds nothing under a new one."""
        self._remember(0, Welcome())

    def new_daemon(self) -> Daemon:
        place = (socket.gethostname(), ascii(self._member.site.state.resolve()))
        folder = derive_key(self._member.approvals.keys.mask.private_bytes_raw(), "state folder", *place)
        return Daemon(process=secrets.token_hex(16), folder=folder.hex()[:32])

    def ask(self) -> Welcome:
        """Writes nothing here. Afterwards the ledger verifies only if it goes as far as the coordinator saw it go."""
        welcome = self._greet(None)
        self._ledger.expect((welcome.head or "").encode())
        return welcome

    def keep_in_step(self, daemon: Daemon | None = None) -> Welcome:
        """Record what a restore has lost, and give the coordinator the ledger's head."""
        with self._lock:
            welcome = self._greet(daemon)
            if daemon and welcome.other_daemon == "answers":
                return welcome
            held = welcome.head or ""
            acknowledged = self._ledger.expect(held.encode())
            try:
                if self._ledger.record_loss():
                    log.warning("%s", self._member.after_a_loss())
            except OSError:  # the gate names the fault, and refuses until the ledger verifies
                return welcome
            if (head := self._ledger.head().decode()) != held:
                self._remember(min(acknowledged, self._ledger.expect(head.encode())), welcome)
                acknowledged = self._ledger.expect((self._greet(daemon, head, held).head or "").encode())
            self._remember(acknowledged, welcome)
            return welcome

    def _greet(self, daemon: Daemon | None, head: str | None = None, follows: str | None = None) -> Welcome:
        greeting = Greeting(
            version=__version__,
            protocol=PROTOCOL,
            proposals=self.proposals,
            daemon=daemon,
            head=head,
            follows=follows,
            acknowledged=self._remembered.acknowledged,
            revocations=self._remembered.revocations,
        )
        try:
            welcome = Welcome.model_validate_json(self._node.greet(greeting.model_dump_json().encode()))
        except ValidationError:
            raise ConnectionError("What answers at the coordinator's address is not a fedntcp server.") from None
        self.offers = welcome.offers
        return welcome

    def _remember(self, acknowledged: int, welcome: Welcome) -> None:
        revocations = tuple(dict.fromkeys([*self._remembered.revocations, *welcome.revocations]))[-MAX_REVOCATIONS:]
        now = self._remembered.model_copy(update={"acknowledged": acknowledged, "revocations": revocations})
        if now != self._remembered:
            self._remembered = now
            with suppress(OSError):
                write_atomically(self._path, now.model_dump_json(), private=True)


def consult_coordinator(member: Membership, *, tell: bool = False) -> bool:
    """For a command, which must work without a network too. Returns whether the coordinator was reached."""
    try:
        contact = Contact(member)
        contact.ask()
        if tell:
            member.approvals.ledger.entries()  # a copy that is behind must not take the place of the folder in use
            contact.keep_in_step()
    except (ConnectionError, InputError):
        return False
    return True


def version_problem(welcome: Welcome) -> str | None:
    if welcome.version is None or welcome.protocol == PROTOCOL:
        return None
    return (
        f"This site has {release_in_words(__version__, PROTOCOL)}, and the coordinator has "
        f"{release_in_words(welcome.version, welcome.protocol)}. Both need the same protocol. Agree on who upgrades, "
        "and start the daemon again after an upgrade here."
    )
