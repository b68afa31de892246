"""The studies that a site has approved, kept on disk so that approving and answering can be separate processes."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.shards import random_shards, shard_secret
from fedntcp_client.intake.site_file import SiteFile, read_site_file
from fedntcp_client.records.answers import answers_path
from fedntcp_client.records.array_store import ArrayStore, count_array_files
from fedntcp_client.records.history import LOST_FILES, PURGED, ApprovalHistory, History
from fedntcp_client.records.keys import site_keys
from fedntcp_client.records.ledger import Ledger
from fedntcp_client.study.approval import Approval, cohort_digest, cohort_for, status_of
from fedntcp_client.study.earlier_cohorts import CohortRecord, earlier_shards, since_earlier, to_set_aside
from fedntcp_client.study.group import Group
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.purged_cohorts import purged_cohorts, read_cohort
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import beside, private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.wire import MalformedError, decode, encode
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Ints
from fedntcp_common.study.privacy import stricter
from fedntcp_common.study.study_file import Study

_WITHDRAWN = ".withdrawn"
_Stamp = tuple[tuple[int, int], ...]


class UnreadableError(InputError):
    """Data that could be read at approval cannot be read now."""


@dataclass
class _Loaded:
    participation: Participation
    stamp: _Stamp
    joined: bool = False


class Approvals:
    """`records` holds approvals, answers and the ledger. It is the site's state folder, except in a simulation."""

    def __init__(self, site_file: Path, records: Path | None = None, resumable: bool = True) -> None:
        self.resumable = resumable
        """A simulation that starts afresh each time need not wait for the disk."""
        self._in_memory: dict[Path, ArrayStore] = {}
        self._site_file = site_file
        self.site = read_site_file(site_file)
        self.keys = site_keys(self.site.state)
        self.records = private_folder(records or self.site.state)
        outside_head = None if records else beside(self.records, ".head")
        self.ledger = Ledger(self.records / "ledger.jsonl", self.keys.ledger, outside_head, resumable)
        self._history = History(self.ledger)
        self._loaded: dict[str, _Loaded] = {}

    def protected(self, study: Study, cohort: Cohort) -> Cohort:
        """The cohort from `cohort_for`, less those who are set aside because of the site's earlier studies."""
        own, privacy = self.find(study.fingerprint), stricter(self.site.privacy, study.privacy)
        if own and own.privacy == privacy and cohort_digest(same := cohort.without(own.set_aside)) == own.cohort:
            return same
        if not (earlier := self._earlier_cohorts(study, cohort)):
            return cohort
        aside = to_set_aside(self._record(study, cohort), earlier, privacy.min_count, shard_secret(self.keys))
        return cohort.without(compress(cohort.patient_ids, aside))

    def among_earlier(self, study: Study, cohort: Cohort) -> tuple[bool, int]:
        """Of a cohort from `protected`; see `since_earlier`. Raises InputError for a study that splits a group."""
        privacy = stricter(self.site.privacy, study.privacy)
        declines = status_of(cohort, privacy, study, self.site.name) == "declined"
        earlier = [] if declines else self._earlier_cohorts(study, cohort)
        return since_earlier(self._record(study, cohort), earlier, privacy.min_count) if earlier else (False, 0)

    def _record(self, study: Study, cohort: Cohort, shards: tuple[int, ...] = ()) -> CohortRecord:
        return CohortRecord.of(study, cohort, shards, Group.of(study, self.site.name))

    def approve(self, study: Study, cohort: Cohort, roster: Mapping[str, bytes]) -> Approval:
        """`cohort` comes from `cohort_for`. Approving the same again changes nothing while that approval can go on."""
        self.record_losses()
        cohort = self.protected(study, cohort)
        counted_before, changed = self.among_earlier(study, cohort)
        earlier = self.find(study.fingerprint)
        history = self.history(earlier) if earlier else None
        approval = Approval(
            id=secrets.token_hex(16),
            site=self.site.name,
            study=study,
            roster={name: key.hex() for name, key in sorted(roster.items())},
            privacy=stricter(self.site.privacy, study.privacy),
            cohort=cohort_digest(cohort),
            set_aside=cohort.set_aside,
            counted_before=counted_before,
            changed=changed,
        )
        if earlier and (earlier.cohort, earlier.privacy) == (approval.cohort, approval.privacy):
            approval = approval.model_copy(update={"shards": earlier.shards})
            goes_on = history and not (history.is_lost or history.is_used_up)
            if goes_on and encode(earlier) == encode(approval.model_copy(update={"id": earlier.id})):
                return earlier
        else:
            shards = self._shards(approval, cohort, earlier_shards(cohort, self._earlier_cohorts(study, cohort)))
            approval = approval.model_copy(update={"shards": shards})
        self.ledger.append(
            {
                "kind": "approved",
                "study": study.fingerprint,
                "name": study.name,
                "approval": approval.id,
                "roster": approval.roster,
                "privacy": approval.privacy.model_dump(),
                "patients": len(cohort.patient_ids),
            }
        )
        self._remember(approval, cohort)
        write_atomically(self._path(study.fingerprint), encode(approval), private=True)
        self._loaded[study.fingerprint] = self._assemble(approval, self.site, cohort)
        return approval

    def withdraw(self, approval: Approval) -> None:
        path = self._path(approval.study.fingerprint)
        with suppress(OSError):  # kept only so that the ledger can describe the study
            path.replace(path.with_suffix(_WITHDRAWN))
        path.unlink(missing_ok=True)  # first, since it works on a full disk too
        self.record_losses()
        self.ledger.append({"kind": "withdrawn", "study": approval.study.fingerprint, "name": approval.study.name})

    def all(self) -> list[Approval]:
        return [
            approval for path in sorted(self.records.glob("approvals/*.approval")) if (approval := self.find(path.stem))
        ]

    def history(self, approval: Approval) -> ApprovalHistory | None:
        """None where the ledger knows no such approval, or has it withdrawn or replaced."""
        history = self._history.approvals().get(approval.study.fingerprint)
        return history if history and history.id == approval.id else None

    def lost_files(self) -> tuple[list[str], list[str]]:
        """Stored answers that the ledger names but that are gone, and the approvals that therefore cannot go on."""
        events = [entry.event for entry in self.ledger.entries_after(None)]
        names = {event["answers"] for event in events if event["kind"] == "replied"}
        names = {name for name in names if not answers_path(self.records, name).exists()}
        approvals = [
            own.id
            for own in self._history.approvals().values()
            if not own.is_lost
            and (names & set(own.answers.values()) or count_array_files(self._folder(own.id)) < own.array_files)
        ]
        recorded = {name for event in events if event["kind"] in (LOST_FILES, PURGED) for name in event["answers"]}
        return sorted(names - recorded), approvals

    def record_losses(self) -> bool:
        """Make a restored or incomplete state folder usable: the ledger says what is lost, and that ends approvals."""
        lost_entries = self.ledger.record_loss()
        answers, approvals = self.lost_files()
        if answers or approvals:
            self.ledger.append({"kind": LOST_FILES, "answers": answers, "approvals": approvals})
        return bool(lost_entries or answers or approvals)

    def find(self, fingerprint: str) -> Approval | None:
        try:
            return decode(self._path(fingerprint).read_bytes(), Approval)
        except FileNotFoundError:
            return None
        except MalformedError:
            raise InputError(f"{self._path(fingerprint)}: damaged. Delete it and approve the study again.") from None

    def study(self, fingerprint: str) -> Study | None:
        """One that the site has approved at any time, for describing it. None where no readable copy is left."""
        for path in (self._path(fingerprint), self._path(fingerprint).with_suffix(_WITHDRAWN)):
            with suppress(FileNotFoundError, MalformedError):
                if (study := decode(path.read_bytes(), Approval).study).fingerprint == fingerprint:
                    return study
        return None

    def cohort_record(self, approval_id: str) -> CohortRecord | None:
        """For describing it. Version 0.1.0 kept none."""
        with suppress(FileNotFoundError, MalformedError):
            return decode(self._cohort_path(approval_id).read_bytes(), CohortRecord)
        return None

    def participation(self, fingerprint: str, joining: bool, progress: Progress | None = None) -> Participation:
        """Raises RefusalError unless the study is approved and the cohort is as it was then.

        The table and the settings are watched at every round. Images are many, so they are read again only when the
        process starts or a run does.
        """
        if not self._path(fingerprint).exists():
            raise RefusalError(RefusalCode.NOT_APPROVED)
        loaded = self._loaded.get(fingerprint)
        if not loaded or (joining and loaded.joined) or not self._is_current(loaded):
            self._loaded.pop(fingerprint, None)
            loaded = self._loaded[fingerprint] = self._load(fingerprint, progress)
        self.history_in_force(loaded.participation.approval)
        loaded.joined |= joining
        return loaded.participation

    def history_in_force(self, approval: Approval) -> ApprovalHistory:
        history = self.history(approval)
        if history is None or history.is_lost:
            raise RefusalError(RefusalCode.RESTORED if history else RefusalCode.NOT_APPROVED)
        return history

    def _is_current(self, loaded: _Loaded) -> bool:
        try:
            return loaded.stamp == self._stamp(loaded.participation.approval.study.fingerprint)
        except FileNotFoundError:  # the site file may now name another table
            return False

    def _load(self, fingerprint: str, progress: Progress | None) -> _Loaded:
        approval = self.find(fingerprint)
        if approval is None or approval.study.fingerprint != fingerprint:
            raise RefusalError(RefusalCode.NOT_APPROVED)
        self.history_in_force(approval)
        try:
            site = self.site = read_site_file(self._site_file)
            if stricter(site.privacy, approval.study.privacy) != approval.privacy:
                raise RefusalError(RefusalCode.RULES_CHANGED)
            if approval.roster.get(site.name) != self.keys.mask.public_key().public_bytes_raw().hex():
                raise RefusalError(RefusalCode.UNKNOWN_PEER)
            cohort = cohort_for(site, approval.study, progress).without(approval.set_aside)
        except InputError as error:
            raise UnreadableError(str(error)) from None
        if cohort_digest(cohort) != approval.cohort:
            raise RefusalError(RefusalCode.COHORT_CHANGED)
        self._remember(approval, cohort)
        return self._assemble(approval, site, cohort)

    def _remember(self, approval: Approval, cohort: Cohort) -> None:
        path, study = self._cohort_path(approval.id), approval.study
        if not path.exists() and status_of(cohort, approval.privacy, study, approval.site) != "declined":
            record = self._record(study, cohort, approval.shards or self._shards(approval, cohort, None))
            write_atomically(path, encode(record), private=True)

    def _earlier_cohorts(self, study: Study, cohort: Cohort) -> list[CohortRecord]:
        """All that the site has answered for or still may, but for an unused approval of this study. Latest first."""
        for approval in self.all():
            if not self._cohort_path(approval.id).exists():  # version 0.1.0 kept none, but the data may be unchanged
                with suppress(RefusalError, UnreadableError):
                    self._load(approval.study.fingerprint, None)
        own = self._history.approvals().get(study.fingerprint)
        unused = self._history.unused() | ({own.id} if own and own.is_unused else set())
        paths = sorted(self.records.glob("cohorts/*.cohort"), key=lambda path: -path.stat().st_mtime_ns)
        records = [read_cohort(path) for path in paths if path.stem not in unused]
        return records + purged_cohorts(self.records, cohort.patient_ids, self.keys.shards)

    def _shards(self, approval: Approval, cohort: Cohort, earlier: Ints | None) -> tuple[int, ...]:
        if not cohort.outcomes:
            return ()
        min_count, secret = approval.privacy.min_count, shard_secret(self.keys)
        return tuple(
            random_shards(
                cohort.patient_ids, cohort.outcomes.classes(min_count), min_count, None, secret, earlier
            ).tolist()
        )

    def _cohort_path(self, approval_id: str) -> Path:
        return self.records / "cohorts" / f"{approval_id}.cohort"

    def _assemble(self, approval: Approval, site: SiteFile, cohort: Cohort) -> _Loaded:
        folder = self._folder(approval.id)
        arrays = ArrayStore(folder, on_disk=self.resumable)
        if not self.resumable:  # the cohort is read again whenever its table is saved
            arrays = self._in_memory.setdefault(folder, arrays)
        participation = Participation(approval, site, cohort, self.keys, folder, arrays)
        return _Loaded(participation, self._stamp(approval.study.fingerprint))

    def _folder(self, approval_id: str) -> Path:
        return self.records / "kept" / approval_id

    def _stamp(self, fingerprint: str) -> _Stamp:
        stats = (path.stat() for path in (self._path(fingerprint), self._site_file, self.site.clinical))
        return tuple((stat.st_mtime_ns, stat.st_size) for stat in stats)

    def _path(self, fingerprint: str) -> Path:
        return self.records / "approvals" / f"{fingerprint}.approval"
