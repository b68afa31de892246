"""A site's place in a federation: the coordinator that it has pinned, and the identity that it enrols with."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.records.answers import verified_record
from fedntcp_client.records.history import ApprovalHistory
from fedntcp_client.records.ledger import Entry
from fedntcp_client.study.approval import Approval
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.locks import holding
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.protocol.enrolment import Identity, Invitation
from fedntcp_common.protocol.proposal import Proposal, read_proposal
from fedntcp_common.protocol.rounds import RefusalError
from fedntcp_common.study.study_file import Study


class Membership:
    def __init__(self, site_file: Path) -> None:
        self.approvals = Approvals(site_file)
        self.site = self.approvals.site
        self.daemon_lock = self.site.state / "daemon.lock"
        self.site_file = site_file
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

    def without_daemon(self) -> AbstractContextManager[None]:
        return holding(self.daemon_lock, f"The daemon of site '{self.site.name}' is running. Stop it first.")

    def has_joined(self) -> bool:
        return self._invitation_path.exists()

    def invitation(self) -> Invitation:
        if not self.has_joined():
            raise InputError(
                f"Site '{self.site.name}' has joined no federation. Ask the coordinator for its invitation, and run: "
                f"fedntcp site init {self.site_file} INVITATION"
            )
        return Invitation.read(self._invitation_path)

    def join(self, invitation: Invitation) -> None:
        if self.has_joined() and self.invitation() == invitation:
            return
        self.approvals.record_losses()
        self.approvals.ledger.append(
            {
                "kind": "joined",
                "federation": invitation.federation,
                "address": invitation.address,
                "invitation": invitation.fingerprint,
            }
        )
        invitation.write(self._invitation_path)

    def end_approvals(self, approvals: Iterable[Approval]) -> None:
        for approval in approvals:
            if self.approvals.cohort_record(approval.id) is None:  # version 0.1.0 kept none, but can recall it
                with suppress(RefusalError, InputError):
                    self.approvals.participation(approval.study.fingerprint, joining=False)
            self.approvals.withdraw(approval)

    def verified_entries(self) -> list[Entry]:
        """The whole ledger, once its chain, its signature and every stored answer have been verified."""
        entries = self.approvals.ledger.entries()
        answers, approvals = self.approvals.lost_files()
        if answers or approvals:
            raise InputError(
                f"{self.site.state}: files that the ledger names are missing, as in a copy made during a study. "
                "Restore them from a backup. Or start `fedntcp site run`, which records the loss, and approve again."
            )
        for name in {entry.event["answers"] for entry in entries if entry.event["kind"] == "replied"}:
            with suppress(FileNotFoundError):  # recorded as lost
                verified_record(self.approvals.records, name)
        return entries

    def approved_studies(self) -> list[str]:
        return sorted({approval.study.name for approval, history in self._approvals() if not history.is_lost})

    def last_approved(self, name: str) -> Study | None:
        events = (entry.event for entry in reversed(self.approvals.ledger.entries()))
        last = next((event for event in events if event["kind"] == "approved" and event["name"] == name), None)
        return self.approvals.study(last["study"]) if last else None

    def lost_studies(self) -> list[str]:
        """Those whose approval ended when the state folder was restored."""
        return [approval.study.name for approval, history in self._approvals() if history.is_lost]

    def after_a_loss(self) -> str:
        text = "This state folder was restored from a backup, or has lost files. The ledger records what is lost."
        if studies := self.lost_studies():
            text += (
                f" The site answers nothing for {listed_briefly(studies)} until you run `fedntcp site approve` again. "
                "If the site has withdrawn from a study since the backup, run `fedntcp site withdraw` instead."
            )
        return text

    def _approvals(self) -> list[tuple[Approval, ApprovalHistory]]:
        return [(each, history) for each in self.approvals.all() if (history := self.approvals.history(each))]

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
        """Each peer's key as this site last consented to it, in any study. The signed ledger is their record."""
        events = (entry.event for entry in self.approvals.ledger.entries())
        rosters = (event["roster"] for event in events if event["kind"] == "approved")
        return {site: bytes.fromhex(key) for roster in rosters for site, key in roster.items()}

    def new_keys_in(self, proposal: Proposal) -> list[str]:
        """Whose keys this site has not yet relied on in an approval."""
        pinned = self.pinned_roster()
        kinds = [entry.event["kind"] for entry in self.approvals.ledger.entries()]
        has_just_joined = [kind for kind in kinds if kind in ("joined", "approved")][-1:] != ["approved"]
        sites = [site for site, key in proposal.roster.items() if site != self.site.name and pinned.get(site) != key]
        return ["the coordinator", *sites] if has_just_joined else sites
