"""Whether a site is ready to take part: each finding with its remedy."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from fedntcp_client.deployment.connection import ProxyFailure, Refused, TlsFailure
from fedntcp_client.deployment.contact import Contact, version_problem
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.study.approval import WHY_SET_ASIDE, Approval, cohort_for, status_of
from fedntcp_client.study.group import Group
from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import describe_os_error
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.io.progress import Progress
from fedntcp_common.protocol.greeting import Welcome
from fedntcp_common.protocol.rounds import RefusalError
from fedntcp_common.protocol.version import PROTOCOL, release_in_words
from fedntcp_common.study.privacy import stricter
from fedntcp_common.study.study_file import Study

MIN_FREE_MIB = 500
_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Literal["ok", "FAIL", "skip", "note"]
    text: str


def check_site(member: Membership, study: Study | None, progress: Progress | None = None) -> Iterator[Finding]:
    """Sends the coordinator nothing but a greeting."""
    network = _network(member)  # first, so that the ledger is compared with the coordinator's record
    yield Finding("configuration", "ok", f"Site '{member.site.name}', fingerprint {member.identity.fingerprint}.")
    yield (state := _finding("state", lambda: _state(member)))
    yield _finding("disk", lambda: _disk(member.site.state))
    yield (data := _finding("data", lambda: _data(member)))
    if state.verdict == data.verdict == "ok":
        for approval in filter(member.approvals.history, member.approvals.all()):
            yield _finding("approval", partial(_approval, member, approval, progress))
    if study is not None:
        notes: list[Finding] = []
        yield _finding("cohort", lambda: _cohort(member, study, progress, notes))
        yield from notes
    yield from network


def _finding(topic: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, "ok", check())
    except InputError as error:
        return Finding(topic, "FAIL", str(error))
    except OSError as error:
        return Finding(topic, "FAIL", describe_os_error(error))


def _state(member: Membership) -> str:
    folder: Path = member.site.state
    if os.name == "posix" and folder.stat().st_mode & 0o077:
        raise InputError(f'Other users can enter {folder}, which holds the keys. Run: chmod 700 "{folder}"')
    member.verified_entries()
    approved = listed_briefly(member.approved_studies()) or "none"
    return f"The keys are private, and the ledger and its stored answers verify. Approved studies: {approved}."


def _disk(folder: Path) -> str:
    free_mib = shutil.disk_usage(folder).free // 2**20
    if free_mib < MIN_FREE_MIB:
        raise InputError(
            f"Only {free_mib} MiB are free on the disk of {folder}. A study pauses when it is full. "
            f"Make room for at least {MIN_FREE_MIB} MiB."
        )
    return f"{free_mib / 2**10:.1f} GiB are free for the state folder."


def _approval(member: Membership, approval: Approval, progress: Progress | None) -> str:
    """Asks what the daemon asks before it answers."""
    name = approval.study.name
    remedy = "Run `fedntcp site approve` again, or `fedntcp site withdraw` if the site no longer takes part."
    try:
        member.approvals.participation(approval.study.fingerprint, joining=False, progress=progress)
    except RefusalError as refusal:
        raise InputError(f"The site would refuse '{name}': {refusal.code}. {remedy}") from None
    except InputError as error:
        raise InputError(f"The site could not answer for '{name}': {error}") from None
    if member.approvals.history_in_force(approval).ran_out:
        raise InputError(f"'{name}' has used all the requests that were approved. {remedy}")
    return f"'{name}' ({approval.study.fingerprint[:8]}): the cohort and the privacy rules are as approved."


def _data(member: Membership) -> str:
    site = member.site
    patients = len(ClinicalTable(site).table.ids)
    if site.images is not None and not site.images.is_dir():
        raise InputError(f"{site.images}: no such folder. Correct 'images' in the site file.")
    return f"{patients} patients in {site.clinical.name}."


def _cohort(member: Membership, study: Study, progress: Progress | None, notes: list[Finding]) -> str:
    cohort, privacy = cohort_for(member.site, study, progress), stricter(member.site.privacy, study.privacy)
    cohort = member.approvals.protected(study, cohort)
    if cohort.set_aside:
        notes.append(Finding("set aside", "note", f"{listed_briefly(cohort.set_aside)}. {WHY_SET_ASIDE}"))
    notes += (Finding("wild value", "note", f"{own.patient_id}: {own.detail}") for own in cohort.wild)
    counts = f"For '{study.name}': {cohort.headcount()}, {len(cohort.exclusions)} left out."
    member.approvals.among_earlier(study, cohort)
    if group := Group.of(study, member.site.name):
        return (
            f"{counts} It takes part in the group '{group.name}', which needs {privacy.min_count} with the outcome and "
            "as many without, over all its members."
        )
    if status_of(cohort, privacy, study, member.site.name) == "declined":
        way_in = "" if study.segmentation else " Or ask the study's lead to join it to other sites under site_groups."
        needed = "patients" if study.segmentation else "with the outcome and as many without"
        raise InputError(
            f"{counts} The site needs {privacy.min_count} {needed}, so it would decline. "
            f"Add patients, or correct those left out.{way_in}"
        )
    return counts


def _network(member: Membership) -> list[Finding]:
    """One call, whose way of failing tells how far it came."""
    try:
        invitation, contact = member.invitation(), Contact(member)
    except InputError as error:  # data are also checked for a simulation, or before any invitation has come
        return [Finding("connection", "FAIL" if member.has_joined() else "skip", str(error))]
    connection, welcome, failure = contact.connection, Welcome(), None
    try:
        welcome = contact.ask()
    except ConnectionError as error:
        failure = error

    def failed(as_expected: bool) -> str | None:
        return str(failure) if as_expected else None

    proxy = f"Through {connection.proxy}." if connection.proxy else "None: the connection is direct."
    unreached = failure is not None and not isinstance(failure, TlsFailure | Refused)
    stages = [
        ("proxy", failed(isinstance(failure, ProxyFailure)), proxy),
        ("connection", failed(unreached), f"{invitation.address} answers."),
        ("TLS", failed(isinstance(failure, TlsFailure)), f"The certificate is that of '{invitation.federation}'."),
        ("clock", connection.clock_problem(), "It agrees with the coordinator's."),
        ("enrolment", failed(isinstance(failure, Refused)), "The coordinator accepts this site's key."),
        (
            "version",
            version_problem(welcome),
            f"{release_in_words(__version__, PROTOCOL)}. The coordinator has that protocol too.",
        ),
    ]
    findings, stopped = [], False
    for topic, problem, success in stages:
        if stopped and topic == "clock" and (behind := _clock_behind_ledger(member)):
            findings.append(Finding(topic, "FAIL", behind))
        elif stopped:
            findings.append(Finding(topic, "skip", "Not reached."))
        else:
            findings.append(Finding(topic, "FAIL" if problem else "ok", problem or success))
        stopped |= problem is not None
    return findings


def _clock_behind_ledger(member: Membership) -> str | None:
    """All that can be told of the clock while the coordinator's server is not running."""
    try:
        written = member.approvals.ledger.entries()[-1].time
    except (InputError, IndexError):
        return None
    now = datetime.now(UTC)
    if written - now < _CLOCK_SLACK:
        return None
    return (
        f"This machine's clock says {now:%Y-%m-%d %H:%M} UTC, which is before the ledger's last entry "
        f"({written:%Y-%m-%d %H:%M} UTC). Switch on time synchronisation (NTP)."
    )
