"""A deployed study without its processes: real state folders, gates, greetings and journal, but no waiting."""

import shutil
from contextlib import contextmanager

from deploy.hospitals import SITES
from fedntcp_client.deployment.checks import check_site
from fedntcp_client.deployment.contact import Contact
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.gate.gate import Gate
from fedntcp_common.protocol.greeting import with_head
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.greetings import Greetings
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.run import run_study


class Interrupted(Exception):
    pass


def stop_at(round_number):
    def before_round(number):
        if number == round_number:
            raise Interrupted

    return before_round


def state_of(federation):
    return CoordinatorState(federation.folder / "coordinator" / "coordinator.state")


def member_of(federation, site="north"):
    return Membership(federation.folder / site / "site.toml")


@contextmanager
def server(federation):
    greetings = Greetings(state_of(federation))
    with hosting(state_of(federation), greetings.answer):
        yield greetings


def failures(federation, site="north"):
    findings = check_site(member_of(federation, site), None)
    return {finding.topic: finding.text for finding in findings if finding.verdict == "FAIL"}


def started(federation, site):
    """What a daemon does before it answers. Returns its handler."""
    member = member_of(federation, site)
    member.approvals.record_losses()
    contact, gate = Contact(member), Gate(member.approvals)
    contact.keep_in_step(contact.new_daemon())
    return lambda payload: with_head(gate.handle(payload), member.approvals.ledger.head())


def run(federation, greetings, before_round=lambda number: None, sent=None, sites=SITES):
    """Returns the fitted coefficients. `sent` collects what north is asked."""
    handlers = {site: started(federation, site) for site in sites}
    if sent is not None:
        handlers["north"] = lambda payload, handle=handlers["north"]: sent.append(payload) or handle(payload)
    link = in_process_link(handlers)
    link.on_head = greetings.note_head
    study = read_study(federation.folder / "coordinator" / "study.toml")
    with Journal(link, state_of(federation).study_folder(study)) as journal:
        results = run_study(study, journal, sites, federation.out, on_round=lambda number, _: before_round(number))
    return results.models["dvh"].coefficients


def back_up(folder, to):
    return shutil.copytree(folder, to)


def restore(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)
