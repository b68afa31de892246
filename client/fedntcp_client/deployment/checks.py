"""Whether a site is ready to take part: each finding with its remedy."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedntcp_client.approval import cohort_for, status_of
from fedntcp_client.deployment.connection import Connection, ProxyFailure, Refused, TlsFailure
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_common.errors import InputError
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.locks import is_held
from fedntcp_common.privacy import stricter
from fedntcp_common.progress import Progress
from fedntcp_common.study import Study

_TIMEOUT_S = 10


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Literal["ok", "FAIL", "skip"]
    text: str


def check_site(member: Membership, study: Study | None, progress: Progress | None = None) -> Iterator[Finding]:
    """Sends the coordinator nothing but a greeting."""
    yield Finding("configuration", "ok", f"Site '{member.site.name}', fingerprint {member.identity.fingerprint}.")
    yield _finding("state", lambda: _state(member))
    yield _finding("data", lambda: _data(member))
    if study is not None:
        yield _finding("cohort", lambda: _cohort(member, study, progress))
    try:
        yield from _network(member)
    except InputError as error:  # data are also checked for a simulation, or before any invitation has come
        yield Finding("connection", "FAIL" if member.has_joined() else "skip", str(error))


def _finding(topic: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, "ok", check())
    except InputError as error:
        return Finding(topic, "FAIL", str(error))


def _state(member: Membership) -> str:
    folder: Path = member.site.state
    if os.name == "posix" and folder.stat().st_mode & 0o077:
        raise InputError(f'Other users can enter {folder}, which holds the keys. Run: chmod 700 "{folder}"')
    approved = ", ".join(approval.study.name for approval in member.approvals.all()) or "none"
    member.approvals.ledger.entries()
    return f"The keys are private and the ledger verifies. Approved studies: {approved}."


def _data(member: Membership) -> str:
    site = member.site
    patients = len(ClinicalTable(site).table.ids)
    if site.images is not None and not site.images.is_dir():
        raise InputError(f"{site.images}: no such folder. Correct 'images' in the site file.")
    return f"{patients} patients in {site.clinical.name}."


def _cohort(member: Membership, study: Study, progress: Progress | None) -> str:
    cohort, privacy = cohort_for(member.site, study, progress), stricter(member.site.privacy, study.privacy)
    counts = f"For '{study.name}': {cohort.headcount()}, {len(cohort.exclusions)} left out."
    if status_of(cohort, privacy, study.trains_at(member.site.name)) == "declined":
        needed = "patients" if study.segmentation else "with the outcome and as many without"
        raise InputError(
            f"{counts} The site needs {privacy.min_count} {needed}, so it would decline. "
            "Add patients, or correct those left out."
        )
    return counts


def _network(member: Membership) -> Iterator[Finding]:
    """One call, whose way of failing tells how far it came."""
    invitation = member.invitation()
    connection = Connection(invitation, _TIMEOUT_S)
    node = FleetNode(connection.post, member.approvals.keys.node)
    failure = None
    try:
        node.activate()
        if not is_held(member.daemon_lock):
            node.deactivate()
    except ConnectionError as error:
        failure = error
    proxy = f"Through {connection.proxy}." if connection.proxy else "None: the connection is direct."
    stages: list[tuple[str, bool, str]] = [
        ("proxy", isinstance(failure, ProxyFailure), proxy),
        ("connection", type(failure) is ConnectionError, f"{invitation.address} answers."),
        ("TLS", isinstance(failure, TlsFailure), f"The certificate is that of '{invitation.federation}'."),
        ("clock", connection.clock_problem() is not None, "It agrees with the coordinator's."),
        ("enrolment", isinstance(failure, Refused), "The coordinator accepts this site's key."),
    ]
    stopped = False
    for topic, failed, success in stages:
        if stopped:
            yield Finding(topic, "skip", "Not reached.")
        else:
            problem = connection.clock_problem() or str(failure)
            yield Finding(topic, "FAIL", problem) if failed else Finding(topic, "ok", success)
        stopped |= failed
