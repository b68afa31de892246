"""The open proposals, which the sites on their rosters can fetch."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.enrolment import Identity
from fedntcp_common.protocol.greeting import MAX_OFFERS, Offer
from fedntcp_common.protocol.proposal import read_proposal
from fedntcp_server.deployment.state import FINISHED, CoordinatorState, study_name
from fedntcp_server.deployment.study_queue import queued

_PIECE_BYTES = 2**18


class OpenProposal(NamedTuple):
    offer: Offer
    path: Path
    sites: tuple[Identity, ...]
    invitation: str


class Offers:
    """Each method sees the state folder as it is now."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state = state
        self._read: dict[tuple[Path, int], OpenProposal | None] = {}

    def open(self) -> list[OpenProposal]:
        """Those in the queue, then each study's latest version unless it has finished, latest first."""
        times = {}
        for path in self._state.folder.glob("studies/*/proposal"):
            with suppress(FileNotFoundError):
                times[path.parent] = path.stat().st_mtime_ns
        latest = {study_name(folder): folder for folder in sorted(times, key=times.__getitem__)}
        unfinished = [folder for folder in latest.values() if not (folder / FINISHED).exists()]
        folders = dict.fromkeys([*queued(self._state), *sorted(unfinished, key=times.__getitem__, reverse=True)])
        versions = [(folder / "proposal", times[folder]) for folder in folders if folder in times][:MAX_OFFERS]
        self._read = {own: self._read[own] if own in self._read else _opened(own[0]) for own in versions}
        invitation = self._state.invitation_fingerprint()
        return [proposal for proposal in self._read.values() if proposal and proposal.invitation == invitation]

    def to(self, site: str) -> tuple[Offer, ...]:
        return tuple(proposal.offer for proposal in self._open_to(site))

    def piece(self, site: str, request: bytes) -> bytes:
        """Empty for a proposal that is not, or no longer, offered to this site."""
        wanted, _, start_bytes = request.decode().partition(" ")
        for proposal in self._open_to(site):
            if proposal.offer.digest == wanted:
                with proposal.path.open("rb") as file:
                    file.seek(int(start_bytes))
                    return file.read(_PIECE_BYTES)
        return b""

    def _open_to(self, site: str) -> list[OpenProposal]:
        identity = next((own for own in self._state.enrolled() if own.site == site), None)
        return [proposal for proposal in self.open() if identity in proposal.sites]


def _opened(path: Path) -> OpenProposal | None:
    try:
        proposal, content = read_proposal(path), path.read_bytes()
    except (InputError, FileNotFoundError):  # `server run` says what is wrong with it
        return None
    offer = Offer(
        name=proposal.study.name,
        digest=digest(content),
        size_bytes=len(content),
        study=proposal.study.fingerprint,
        roster=proposal.roster_digest,
    )
    return OpenProposal(offer, path, proposal.sites, proposal.invitation)
