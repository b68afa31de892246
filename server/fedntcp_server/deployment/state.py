"""The coordinator's private folder: its certificate, the enrolled sites and the studies' journals."""

import os
import secrets
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock

from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import beside, private_folder, write_atomically
from fedntcp_common.io.settings import RelativePath, Settings
from fedntcp_common.io.wire import encode
from fedntcp_common.protocol.enrolment import Admission, Document, Identity, Invitation, split_address
from fedntcp_common.protocol.greeting import Revocation
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.proposal import MAX_PROPOSAL_BYTES, MAX_SITES, Proposal, read_proposal
from fedntcp_common.study.study_file import Study
from fedntcp_server.deployment.certificates import issue_certificate, server_context
from fedntcp_server.deployment.rewording import is_reworded

FINISHED = "finished"
"""This file in a study's folder says that its proposal is no longer open."""


class Certificate(Settings):
    """Where the files are. They are read at each start, so an institution's renewals are picked up."""

    chain: RelativePath
    key: RelativePath


class StateFile(Document):
    description = "a coordinator's state, which the `fedntcp server` commands keep"
    kind: Literal["coordinator"] = "coordinator"
    invitation: Invitation
    listen: str
    certificate: Certificate | None = None
    """None where the federation has its own CA."""
    enrolled: tuple[Identity, ...] = ()
    revoked: tuple[Identity, ...] = ()


class _Revoked(Document):
    description = "the list of a coordinator's revoked sites, which outlasts a restore of its state folder"
    kind: Literal["revoked"] = "revoked"
    revoked: tuple[Identity, ...]


class _Roll(NamedTuple):
    version: tuple[int, ...]
    enrolled: tuple[Identity, ...]
    revoked: tuple[Identity, ...]
    admissions: dict[bytes, Admission]
    invitation: str = ""


class CoordinatorState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "federation.toml"
        self.port_lock = folder / "port.lock"
        """Held by the process that serves."""
        self.study_lock = folder / "study.lock"
        """Held by the process that runs a study."""
        self._own_pem = folder / "server.pem"
        self._secret_path = folder / "revocation.key"
        self._outside_path = beside(folder, ".revoked.toml")
        self._cached_roll = _Roll((), (), (), {})

    def exists(self) -> bool:
        return self._path.exists()

    def read(self) -> StateFile:
        record = self._stored()
        return _with_revoked(record, self._forgotten(record))

    def revoke_again(self) -> list[str]:
        """Write back the revocations that a restore took out of the folder. Returns the sites' names."""
        if forgotten := self._forgotten(self._stored()):
            with self._lock():
                self.read().write(self._path)
        return [identity.site for identity in forgotten]

    def _forgotten(self, record: StateFile) -> list[Identity]:
        revoked = _Revoked.read(self._outside_path).revoked if self._outside_path.exists() else ()
        return [identity for identity in revoked if identity not in record.revoked]

    def _stored(self) -> StateFile:
        if not self.exists():
            raise InputError(f"{self.folder}: no federation here. Run `fedntcp server init`, or give its --state.")
        return StateFile.read(self._path)

    def create(self, invitation: Invitation, listen: str, certificate: Certificate | None) -> Invitation:
        """Start the federation, or give it a new address or certificate. Enrolments are kept."""
        if certificate is not None:
            server_context(certificate.chain, certificate.key, invitation)
        if not self.exists() and self.folder.is_dir() and any(self.folder.iterdir()):
            raise InputError(f"{self.folder}: holds other files. Give a new or empty folder as --state.")
        private_folder(self.folder).chmod(0o700)
        self._make_secret()
        with self._lock():
            if not self.exists():
                self._outside_path.unlink(missing_ok=True)  # of an earlier federation
            sites = self.read().model_dump(include={"enrolled", "revoked"}) if self.exists() else {}
            if certificate is None:
                authority, pem = issue_certificate(split_address(invitation.address)[0])
                invitation = invitation.model_copy(update={"authority": authority})
                write_atomically(self._own_pem, pem, private=True)
            StateFile(invitation=invitation, listen=listen, certificate=certificate, **sites).write(self._path)
        return invitation

    def listen_on(self, listen: str) -> None:
        with self._lock():
            self.read().model_copy(update={"listen": listen}).write(self._path)

    def tls_context(self) -> ssl.SSLContext:
        record = self.read()
        certificate = record.certificate
        chain, key = (certificate.chain, certificate.key) if certificate else (self._own_pem, self._own_pem)
        return server_context(chain, key, record.invitation)

    def enrol(self, identity: Identity) -> None:
        with self._lock():
            record = self.read()
            if identity in record.enrolled:
                return
            if any(_share_a_key(identity, other) for other in record.revoked):
                raise InputError(
                    f"The keys of '{identity.site}' were revoked. The site must start again with a new state folder."
                )
            for other in record.enrolled:
                if other.site.casefold() == identity.site.casefold():
                    raise InputError(
                        f"A site named '{other.site}' is enrolled with other keys. If this file replaces it, "
                        f'run `fedntcp server revoke "{other.site}"` first.'
                    )
                if _share_a_key(identity, other):
                    raise InputError(
                        f"'{identity.site}' has a key of '{other.site}'. Each site needs a state folder of its own."
                    )
            enrolled = tuple(sorted([*record.enrolled, identity], key=lambda each: each.site))
            record.model_copy(update={"enrolled": enrolled}).write(self._path)

    def revoke(self, site: str) -> None:
        self.read()
        with self._lock():
            record = self.read()
            enrolled = {identity.site: identity for identity in record.enrolled}
            if site not in enrolled:
                raise InputError(f"No site named '{site}' is enrolled. {suggest(site, enrolled)}")
            record = _with_revoked(record, [enrolled[site]])
            record.write(self._path)
            with suppress(OSError):  # the coordinator may be allowed to write only inside its state folder
                _Revoked(revoked=record.revoked).write(self._outside_path)

    def revocations(self) -> tuple[Revocation, ...]:
        """For the sites to remember."""
        return tuple(map(self.revocation_of, self._roll().revoked))

    def revocation_of(self, identity: Identity) -> Revocation:
        keys = identity.fingerprint.replace("-", "").lower()
        return Revocation(keys=keys, proof=derive_key(self._secret, "revoked", keys).hex()[:32])

    @cached_property
    def _secret(self) -> bytes:
        self._make_secret()  # version 0.1.0 made none
        return self._secret_path.read_bytes()

    def _make_secret(self) -> None:
        with self._lock():
            if not self._secret_path.exists():
                write_atomically(self._secret_path, f"1 {secrets.token_hex(32)}\n", private=True)

    def propose(self, study: Study, names: Sequence[str]) -> Proposal:
        """Fix the study's roster: the named sites, or all that are enrolled. Later enrolments do not change it."""
        record = self.read()
        enrolled = {identity.site: identity for identity in record.enrolled}
        if not enrolled:
            raise InputError("No site is enrolled. Run `fedntcp server enrol` on each site's file first.")
        for name in names:
            if name not in enrolled:
                raise InputError(f"No site named '{name}' is enrolled. {suggest(name, enrolled)}")
        sites = {name: identity for name, identity in enrolled.items() if name in names or not names}
        for name in study.external_sites:
            if name not in sites:
                raise InputError(f"The study's external site '{name}' is not on the roster. {suggest(name, sites)}")
        if len(sites) > MAX_SITES:
            raise InputError(f"A study can have at most {MAX_SITES} sites, not {len(sites)}. Choose them with --site.")
        proposal = Proposal(invitation=record.invitation.fingerprint, sites=tuple(sites.values()), study=study)
        if len(content := encode(proposal)) > MAX_PROPOSAL_BYTES:
            raise InputError(
                f"The proposal is larger than the limit of {MAX_PROPOSAL_BYTES // 2**20} MiB. "
                "Spread its trained networks over several studies."
            )
        write_atomically(self.study_folder(study) / "proposal", content, private=True)
        (self.study_folder(study) / FINISHED).unlink(missing_ok=True)
        return proposal

    def proposal_for(self, study: Study) -> Proposal:
        self.read()
        path = self.study_folder(study) / "proposal"
        if not path.exists():
            for other in sorted(self.folder.glob(f"studies/{study.name}-*/proposal"), key=os.path.getmtime)[::-1]:
                with suppress(InputError):
                    if is_reworded(study, (proposal := read_proposal(other)).study):
                        return proposal
            raise InputError(
                f"The study '{study.name}' has not been proposed as it now stands, so no site can have approved it. "
                "Run `fedntcp server propose` on it."
            )
        return read_proposal(path)

    def latest_proposal_file(self) -> Path | None:
        return max(self.folder.glob("studies/*/proposal"), key=lambda path: path.stat().st_mtime_ns, default=None)

    def folders_of(self, name: str) -> list[Path]:
        """One for each version of the study that was proposed."""
        folders = sorted(self.folder.glob("studies/*"))
        if own := [folder for folder in folders if study_name(folder) == name]:
            return own
        raise InputError(f"No study named '{name}' was proposed. {suggest(name, list(map(study_name, folders)))}")

    def study_folder(self, study: Study) -> Path:
        return self.folder / "studies" / f"{study.name}-{study.fingerprint[:16]}"

    def enrolled(self) -> tuple[Identity, ...]:
        return self._roll().enrolled

    def invitation_fingerprint(self) -> str:
        return self._roll().invitation

    def admission(self, node_pem: bytes) -> Admission:
        return self._roll().admissions.get(node_pem, Admission.UNKNOWN)

    def _roll(self) -> _Roll:
        """Cheap enough for every call to the server, and current while other commands enrol and revoke."""
        stat = self._path.stat()
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if version != self._cached_roll.version:
            record = self.read()
            admissions = {identity.node_pem: Admission.ENROLLED for identity in record.enrolled}
            admissions |= {identity.node_pem: Admission.REVOKED for identity in record.revoked}
            self._cached_roll = _Roll(
                version, record.enrolled, record.revoked, admissions, record.invitation.fingerprint
            )
        return self._cached_roll

    def _lock(self) -> FileLock:
        return FileLock(self.folder / "federation.lock")


def study_name(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


def _with_revoked(record: StateFile, identities: Sequence[Identity]) -> StateFile:
    enrolled = tuple(identity for identity in record.enrolled if identity not in identities)
    return record.model_copy(update={"enrolled": enrolled, "revoked": (*record.revoked, *identities)})


def _share_a_key(one: Identity, other: Identity) -> bool:
    return one.node_pem == other.node_pem or one.mask_key == other.mask_key or one.ledger_key == other.ledger_key
