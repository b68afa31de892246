"""A site's place in a federation: the coordinator that it has pinned, and the identity that it enrols with."""

from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedntcp_client.approvals import Approvals
from fedntcp_common.enrolment import Identity, Invitation
from fedntcp_common.errors import InputError
from fedntcp_common.proposal import Proposal, read_proposal


class Membership:
    def __init__(self, site_file: Path) -> None:
        self.approvals = Approvals(site_file)
        self.site = self.approvals.site
        self.daemon_lock = self.site.state / "daemon.lock"
        self._site_file = site_file
        self._invitation_path = self.site.state / "invitation.toml"

    @property
    def identity(self) -> Identity:
        keys = self.approvals.keys
        return Identity(
            site=self.site.name,
            mask_key=keys.mask.public_key().public_bytes_raw().hex(),
            ledger_key=keys.ledger.public_key().public_bytes_raw().hex(),
            node_key=keys.node.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint).hex(),
        )

    def has_joined(self) -> bool:
        return self._invitation_path.exists()

    def invitation(self) -> Invitation:
        if not self.has_joined():
            raise InputError(
                f"Site '{self.site.name}' has joined no federation. Ask the coordinator for its invitation, and run: "
                f"fedntcp site init {self._site_file} INVITATION"
            )
        return Invitation.read(self._invitation_path)

    def join(self, invitation: Invitation) -> None:
        if self.has_joined() and self.invitation() == invitation:
            return
        self.approvals.ledger.append(
            {
                "kind": "joined",
                "federation": invitation.federation,
                "address": invitation.address,
                "invitation": invitation.fingerprint,
            }
        )
        invitation.write(self._invitation_path)

    def read_proposal(self, path: Path) -> Proposal:
        """Refuses one from another coordinator, or with other keys for this site."""
        proposal, invitation = read_proposal(path), self.invitation()
        if proposal.invitation != invitation.fingerprint:
            raise InputError(
                f"{path}: not from the federation that this site joined ('{invitation.federation}' at "
                f"{invitation.address}). If the coordinator has a new invitation, run `fedntcp site init` with it."
            )
        if self.identity not in proposal.sites:
            raise InputError(
                f"{path}: its roster does not hold site '{self.site.name}' with this site's keys "
                f"({self.identity.fingerprint}). Ask the coordinator to enrol this site and propose the study again."
            )
        return proposal

    def pinned_roster(self) -> dict[str, bytes]:
        """The peers' keys as this site last consented to them. The signed ledger is their record."""
        events = (entry.event for entry in reversed(self.approvals.ledger.entries()))
        roster: dict[str, str] = next((event["roster"] for event in events if event["kind"] == "approved"), {})
        return {site: bytes.fromhex(key) for site, key in roster.items()}
