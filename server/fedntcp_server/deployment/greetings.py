"""The coordinator's side of the greeting: each site's ledger head and daemon, and what the sites remember of it."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from fedntcp_common import __version__
from fedntcp_common.io.files import overwrite, private_folder
from fedntcp_common.protocol.enrolment import Identity
from fedntcp_common.protocol.greeting import (
    DAEMON_GONE_S,
    HEAD_BYTES,
    MAX_REVOCATIONS,
    Daemon,
    Greeting,
    Head,
    Welcome,
    read_head,
)
from fedntcp_common.protocol.version import PROTOCOL, release_in_words
from fedntcp_server.deployment.offers import Offers
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.deployment.status import ServerStatus, SiteStatus

log = logging.getLogger(__name__)


@dataclass
class _Site:
    key: Ed25519PublicKey
    path: Path
    signed_head: bytes = b""
    head: Head | None = None
    daemon: Daemon | None = None
    heard_at: float = 0.0
    replaced: set[str] = field(default_factory=set)
    """Earlier daemons of the same folder. One that speaks again was running on a clone of the computer."""
    turned_away_at: float | None = None

    @property
    def entries(self) -> int:
        return self.head.entries if self.head else 0


class Greetings:
    """Safe to use from the server's thread and the study's at once. Make one for each time that the port is taken."""

    def __init__(self, state: CoordinatorState) -> None:
        self._heard: dict[str, SiteStatus] = {}
        self._offers = Offers(state)
        self._state = state
        self._sites: dict[str, _Site] = {}
        self._warnings: dict[str, str] = {}
        self._lock = threading.Lock()

    def warnings(self) -> list[str]:
        with self._lock:
            return list(self._warnings.values())

    def report(self, status: ServerStatus) -> None:
        """Add what the sites have said."""
        status.warnings = self.warnings()
        with self._lock:
            status.sites = status.sites | self._heard

    def warn_revoked_again(self, name: str) -> None:
        self._warn(
            f"revocation of {name}",
            f"{self._state.folder} was restored from a backup made before '{name}' was revoked. It is revoked again.",
        )

    def answer(self, name: str, document: bytes) -> bytes:
        greeting = Greeting.model_validate_json(document)
        with self._lock:
            site = self._site(name)
            self._check_own_state(name, site, greeting)
            other_daemon = self._admit(name, site, greeting.daemon) if greeting.daemon else None
            if other_daemon != "answers":
                if greeting.daemon:
                    self._hear(name, greeting)
                if greeting.head and greeting.follows == site.signed_head.decode():
                    self._replace_head(name, site, greeting.head.encode())
            welcome = Welcome(
                version=__version__,
                protocol=PROTOCOL,
                offers=self._offers.to(name),
                head=site.signed_head.decode(),
                revocations=self._state.revocations()[-MAX_REVOCATIONS:],
                other_daemon=other_daemon,
            )
        return welcome.model_dump_json().encode()

    def note_head(self, name: str, signed_head: bytes) -> None:
        """For the head that comes with a reply."""
        with self._lock, suppress(LookupError):  # a site that has just been revoked
            site = self._site(name)
            if (head := _head_of(site, signed_head)) and head.entries > site.entries:
                _keep(site, signed_head, head)

    def _hear(self, name: str, greeting: Greeting) -> None:
        before = self._heard.get(name)
        if greeting.version != (before.release if before else __version__):
            log.info("Site '%s' runs %s.", name, release_in_words(greeting.version, greeting.protocol))
        self._heard[name] = SiteStatus(
            release=greeting.version, protocol=greeting.protocol, proposals=greeting.proposals
        )

    def _site(self, name: str) -> _Site:
        key = {identity.site: identity for identity in self._state.enrolled()}[name].ledger_key
        if key not in self._sites:
            public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
            site = self._sites[key] = _Site(public_key, self._state.folder / "ledgers" / f"{key}.head")
            if site.path.exists() and (head := _head_of(site, stored := site.path.read_bytes().rstrip())):
                site.signed_head, site.head = stored, head
        return self._sites[key]

    def _replace_head(self, name: str, site: _Site, signed_head: bytes) -> None:
        if head := _head_of(site, signed_head):
            if site.head and head.since != site.head.since:
                log.warning(
                    "Site '%s' was restored from a backup, and has lost entries of its ledger. "
                    "It must approve its studies again.",
                    name,
                )
            _keep(site, signed_head, head)

    def _admit(self, name: str, site: _Site, daemon: Daemon) -> Literal["answers", "was turned away"] | None:
        """One daemon answers for a site. Two would write different ledgers, and could put one mask on two answers."""
        now = time.monotonic()
        if site.daemon and site.daemon.process != daemon.process and now - site.heard_at < DAEMON_GONE_S:
            if daemon.folder != site.daemon.folder or daemon.process in site.replaced:
                site.turned_away_at = now
                return "answers"
            site.replaced.add(site.daemon.process)
        if site.daemon is None or site.daemon.process != daemon.process:
            site.turned_away_at = None
        site.daemon, site.heard_at = None if daemon.stopping else daemon, now
        if site.turned_away_at is None or now - site.turned_away_at > DAEMON_GONE_S:
            self._warnings.pop(f"daemons of {name}", None)
            return None
        self._warn(
            f"daemons of {name}",
            f"Two daemons call as site '{name}', with copies of one state folder. Only one is asked. "
            "Tell the site's administrator to stop the other.",
        )
        return "was turned away"

    def _check_own_state(self, name: str, site: _Site, greeting: Greeting) -> None:
        if greeting.acknowledged > site.entries and "restored" not in self._warnings:
            self._warn(
                "restored",
                f"{self._state.folder} was restored from a backup, or has lost its latest changes: site '{name}' "
                "remembers a later state. Check `fedntcp server sites`, and repeat any later `enrol` or `propose`.",
            )
        claimed = {each.keys for each in greeting.revocations} - {each.keys for each in self._state.revocations()}
        for identity in self._state.enrolled() if claimed else ():
            own = self._state.revocation_of(identity)
            if own in greeting.revocations:
                self._state.revoke(identity.site)
                self.warn_revoked_again(identity.site)
            elif own.keys in claimed:
                self._warn(own.keys, _unproven(name, identity))

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warnings:
            log.warning("%s", text)
            self._warnings[topic] = text


def _unproven(witness: str, identity: Identity) -> str:
    return (
        f"Site '{witness}' says that '{identity.site}' was revoked, but this state folder cannot confirm that. If it "
        f'is true, the folder was restored from an old backup: run `fedntcp server revoke "{identity.site}"`.'
    )


def _head_of(site: _Site, signed_head: bytes) -> Head | None:
    return read_head(signed_head, site.key) if signed_head.isascii() and signed_head.decode().isprintable() else None


def _keep(site: _Site, signed_head: bytes, head: Head) -> None:
    site.signed_head, site.head = signed_head, head
    with suppress(OSError):  # on a full disk the journal pauses the study, and the next head catches up
        private_folder(site.path.parent)
        overwrite(site.path, signed_head.ljust(HEAD_BYTES))
