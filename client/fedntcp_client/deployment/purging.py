"""Deletes what a site's state folder holds of a study's patients. The ledger records that, and still verifies."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedntcp_client.deployment.contact import consult_coordinator
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.records.answers import answers_path
from fedntcp_client.records.history import PURGED, History
from fedntcp_client.records.released_sets import keep_only_released_sets
from fedntcp_client.study.approval import Approval
from fedntcp_client.study.purged_cohorts import SUFFIX, read_cohort, without_ids
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.wire import MalformedError, decode, encode


class Purge:
    """Of every version of the study. No daemon may be running. One that was cut short is finished by the next."""

    def __init__(self, member: Membership, name: str, forget_cohort: bool) -> None:
        self._member, self._name, self._forget_cohort = member, name, forget_cohort
        self._records = member.approvals.records
        consult_coordinator(member)
        member.approvals.record_losses()
        self._events = [entry.event for entry in member.verified_entries()]
        approved = [event for event in self._events if event["kind"] == "approved"]
        self._approvals = {event["approval"]: event["study"] for event in approved if event["name"] == name}
        if not self._approvals:
            names = [event["name"] for event in approved]
            raise InputError(f"The ledger has no study named '{name}'. {suggest(name, names)}".strip())

    def in_words(self) -> Iterator[str]:
        yield (
            f"This ends the approval of '{self._name}'. It deletes the study's stored answers, its patients' "
            "predictions and its rehearsals, and the site's check page and caches, which are made again when needed."
        )
        yield "The ledger stays, but its page can then not show what was sent. Export that first, if you need it."
        if self._forget_cohort:
            yield (
                "WARNING: the record of its cohort is deleted too. The site can then not keep a later study from "
                "differing from this one by a single patient, whom a comparison of the two results would show."
            )
        else:
            yield (
                "Kept: the cohort's values and outcomes, with a hash in place of each ID. This is still pseudonymised "
                "patient data. It protects those patients in later studies. --forget-cohort deletes it too."
            )

    def carry_out(self) -> None:
        approvals, studies = self._member.approvals, set(self._approvals.values())
        self._member.end_approvals([own for own in approvals.all() if own.study.name == self._name])
        replies = [event for event in self._events if event["kind"] == "replied"]
        purged = {name for event in self._events if event["kind"] == PURGED for name in event["answers"]}
        last_purge = {event["study"]: at for at, event in enumerate(self._events) if event["kind"] == PURGED}
        # Equal answers share a file.
        needed = {
            event["answers"]
            for at, event in enumerate(self._events)
            if event["kind"] == "replied" and event["study"] not in studies and at > last_purge.get(event["study"], -1)
        }
        for study in sorted(studies):
            answers = {event["answers"] for event in replies if event["study"] == study} - needed
            forgotten = self._forget_cohort or self._was_forgotten(study)
            approvals.ledger.append(
                {"kind": PURGED, "study": study, "answers": sorted(answers - purged), "cohort_forgotten": forgotten}
            )
            for name in answers:
                answers_path(self._records, name).unlink(missing_ok=True)
            _keep_only_the_study(self._records / "approvals" / f"{study}.withdrawn")
        unused = History(approvals.ledger).unused()
        for approval_id in self._approvals:
            self._purge_cohort(approval_id, self._forget_cohort or approval_id in unused)
        self._delete_derived_files()

    def _was_forgotten(self, study: str) -> bool:
        own = [event for event in self._events if event.get("study") == study and event["kind"] in ("approved", PURGED)]
        return bool(own[-1].get("cohort_forgotten"))

    def _purge_cohort(self, approval_id: str, wholly: bool) -> None:
        arrays, cohort = self._records / "kept" / approval_id, self._records / "cohorts" / f"{approval_id}.cohort"
        if wholly:
            _delete(arrays, cohort.with_suffix(SUFFIX))
        else:
            keep_only_released_sets(arrays)
            if cohort.exists():
                record = without_ids(read_cohort(cohort), self._member.approvals.keys.shards)
                write_atomically(cohort.with_suffix(SUFFIX), encode(record), private=True)
                os.utime(cohort.with_suffix(SUFFIX), ns=(cohort.stat().st_mtime_ns,) * 2)  # it orders the cohorts
        _delete(cohort)

    def _delete_derived_files(self) -> None:
        site = self._member.site
        _delete(site.cache, site.state / "pictures", site.state / "check.html", *site.state.glob("*/.*.part"))
        for path in list(site.state.glob("simulations/*/approvals/*.approval")):
            with suppress(MalformedError, FileNotFoundError):
                if decode(path.read_bytes(), Approval).study.name != self._name:
                    continue
            _delete(path.parents[1])


def _keep_only_the_study(path: Path) -> None:
    """The ledger's page describes the study from its approval, which also names the patients who were set aside."""
    try:
        approval = decode(path.read_bytes(), Approval).model_copy(
            update={"set_aside": (), "shards": (), "cohort": "0" * 64}
        )
        write_atomically(path, encode(approval), private=True)
    except (FileNotFoundError, MalformedError):
        _delete(path)


def _delete(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
