"""The proposals that a site has fetched. The daemon only stores their bytes: it neither parses nor approves them."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from fedntcp_client.deployment.contact import Contact
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.records.decisions import Decisions
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import naming, private_folder, write_atomically
from fedntcp_common.io.wire import Message
from fedntcp_common.protocol.enrolment import spoken
from fedntcp_common.protocol.greeting import MAX_OFFERS, Offer
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.proposal import MAX_PROPOSAL_BYTES, Proposal, read_proposal
from fedntcp_common.study.study_file import Study, read_study

MAX_INBOX_BYTES = 2 * MAX_PROPOSAL_BYTES
_LEFT_FREE_BYTES = 2**29
"""A large proposal must not take the room that a running study needs."""
_SMALL_BYTES = 2**20
_PATIENCE_S = 5


class _Index(Message):
    format: Literal[1] = 1
    offers: tuple[Offer, ...] = Field(default=(), max_length=MAX_OFFERS)
    too_large: tuple[str, ...] = ()


class Inbox:
    def __init__(self, member: Membership) -> None:
        self._member = member
        self._folder = member.site.state / "proposals"
        self._index_path = self._folder / "index.json"
        self._decisions = Decisions(member.approvals.ledger)
        self._damaged: set[str] = set()
        self._settled: tuple[Offer, ...] | None = None
        """Offers that need no more work. Acting on them again could undo what a command has fetched since."""

    def offers(self) -> tuple[Offer, ...]:
        return self._index().offers

    def path(self, offer: Offer) -> Path:
        """It exists once the proposal has arrived whole."""
        return self._folder / f"{offer.digest}.proposal"

    def holds(self, proposal: Proposal) -> bool:
        """Whether the coordinator has offered just this one, over the connection that the invitation secures."""
        return any(spoken(offer.digest) == proposal.fingerprint for offer in self.offers())

    def refresh(self) -> bool:
        """For a command, which must work without a network too. Returns whether the coordinator was reached."""
        contact = Contact(self._member)
        try:
            contact.ask()
            self.update(contact)
        except ConnectionError:
            return False
        return True

    def locate(self, study: Path) -> Path:
        """The file of a proposal that is given by its path, its study's name or its fingerprint."""
        wanted = str(study)
        if study.is_file() or study.suffix == ".proposal" or len(study.parts) > 1 or not self._member.has_joined():
            return study
        reached = self.refresh()
        found = [offer for offer in self.offers() if wanted in (offer.name, spoken(offer.digest))]
        if not found and not reached:
            raise InputError(
                f"'{wanted}' is neither a file nor a proposal that this site has fetched, and the coordinator's "
                "server could not be reached. Ask whether it is running, or ask for the proposal's file."
            )
        if not found:
            raise InputError(
                f"'{wanted}' is neither a file nor a study that is proposed to this site. "
                f"{suggest(wanted, [offer.name for offer in self.offers()])}".strip()
            )
        if len(found) > 1:
            raise InputError(
                f"{len(found)} versions of '{wanted}' are proposed. In place of the name, give one's fingerprint: "
                f"{' or '.join(spoken(offer.digest) for offer in found)}"
            )
        if not (path := self.path(found[0])).exists():
            raise InputError(f"The proposal of '{wanted}' has not arrived. Try later, or ask the coordinator for it.")
        if _digest_of(path) != found[0].digest:
            path.unlink()
            raise InputError(f"{path}: was damaged, and is deleted. Run the command again, which fetches it anew.")
        return path

    def study(self, wanted: Path) -> Study:
        """A study file's or a proposal's. A name that is proposed no longer gives the version last approved here."""
        if wanted.suffix.lower() == ".toml":
            return read_study(wanted)
        try:
            return read_proposal(self.locate(wanted)).study
        except InputError:
            is_offered = any(offer.name == str(wanted) for offer in self.offers())
            if is_offered or not (study := self._member.last_approved(str(wanted))):
                raise
            return study

    def update(self, contact: Contact) -> list[Offer]:
        """Keep what the latest greeting offered, within the limits, and nothing else. Returns what has just arrived."""
        offers = tuple({offer.digest: offer for offer in contact.offers or ()}.values())
        if offers == self._settled:
            return []
        with suppress(Timeout), FileLock(private_folder(self._folder) / "lock", timeout=_PATIENCE_S):
            for path in list(self._folder.glob("*.proposal*")):
                if all(path.name.partition(".")[0] != offer.digest for offer in offers):
                    path.unlink()
            wanted = self._within_limits(offers)
            index = _Index(offers=offers, too_large=tuple(offer.digest for offer in offers if offer not in wanted))
            if index != self._index():
                write_atomically(self._index_path, index.model_dump_json(), private=True)
            for offer in offers:
                if offer not in wanted:
                    self.path(offer).unlink(missing_ok=True)
                    self._draft(offer).unlink(missing_ok=True)
            arrived = [offer for offer in wanted if not self.path(offer).exists() and self._fetch(contact, offer)]
            self._settled = offers if all(self.path(offer).exists() for offer in wanted) else None
            return arrived
        return []

    def states(self) -> dict[str, str]:
        """For each offered proposal, what the coordinator is told. Only the ledger and the proposal's size decide."""
        index = self._index()
        states = {}
        for offer in index.offers:
            if noted := self._decisions.about(offer.study, offer.roster):
                states[offer.digest] = noted
            elif offer.digest in index.too_large:
                states[offer.digest] = Obstacle.TOO_LARGE.name
            elif self.path(offer).exists():
                states[offer.digest] = Obstacle.NOT_REVIEWED.name
        return states

    def _index(self) -> _Index:
        try:
            return _Index.model_validate_json(self._index_path.read_bytes())
        except (FileNotFoundError, ValidationError):  # the next greeting tells all of it again
            return _Index()

    def _within_limits(self, offers: Sequence[Offer]) -> list[Offer]:
        """Smallest first, so that a network holds up no other study."""
        held_bytes = sum(path.stat().st_size for path in self._folder.glob("*.proposal*"))
        room_bytes = min(MAX_INBOX_BYTES, shutil.disk_usage(self._folder).free + held_bytes - _LEFT_FREE_BYTES)
        wanted = []
        for offer in sorted(offers, key=lambda offer: offer.size_bytes):
            if offer.size_bytes <= max(_SMALL_BYTES, min(room_bytes, MAX_PROPOSAL_BYTES)):
                wanted.append(offer)
                room_bytes -= offer.size_bytes
        return wanted

    def _draft(self, offer: Offer) -> Path:
        return self._folder / f"{offer.digest}.proposal.part"

    def _fetch(self, contact: Contact, offer: Offer) -> bool:
        """It goes on from where an earlier try stopped."""
        if offer.digest in self._damaged:
            return False
        draft = self._draft(offer)
        with naming(draft), draft.open("ab") as file:
            while (missing_bytes := offer.size_bytes - file.tell()) > 0:
                if not (piece := contact.fetch_proposal(offer.digest, file.tell())):
                    return False
                file.write(piece[:missing_bytes])
        if _digest_of(draft) != offer.digest:
            draft.unlink()
            self._damaged.add(offer.digest)
            return False
        draft.replace(self.path(offer))
        return True


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
