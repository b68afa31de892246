"""What the coordinator's server does: stand by for the sites, or run a study with them."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from fedntcp_common.enrolment import Admission, Identity
from fedntcp_common.errors import InputError, suggest
from fedntcp_common.locks import holding, is_held
from fedntcp_common.proposal import Proposal, read_proposal
from fedntcp_common.study import read_study
from fedntcp_server.deployment.consent import AWAITED, Consent
from fedntcp_server.deployment.host import Host, hosting
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.deployment.state import CoordinatorState

if TYPE_CHECKING:
    from fedntcp_server.results import Results

_LOG_EVERY_S = 10
_GRACE_S = 7  # sites take a few seconds to notice a server that has just started

log = logging.getLogger(__name__)


def stand_by(state: CoordinatorState) -> NoReturn:
    """Serve until interrupted, handing the port to each study that runs meanwhile."""
    state.read()
    with holding(state.folder / "start.lock", "The server of this state folder is already running."):
        while True:
            if is_held(state.study_lock):
                log.info("A study is running, and has the port until it ends.")
            while is_held(state.study_lock):
                time.sleep(0.5)
            with hosting(state) as host:
                _watch_latest_proposal(host)


def _watch_latest_proposal(host: Host) -> None:
    consent, seen = None, None
    while not is_held(host.state.study_lock):
        if (path := host.state.latest_proposal_file()) and (version := (path, path.stat().st_mtime_ns)) != seen:
            seen = version
            try:
                proposal = read_proposal(path)
                consent = Consent(host, proposal, proposal.sites)
            except InputError as error:
                log.warning("%s", error)
        if consent:
            consent.ask()
        else:
            time.sleep(0.5)
        host.look_who_is_online()
        host.publish()


def run_with_sites(
    state: CoordinatorState, study_file: Path, out: Path, left_out: Sequence[str], timeout_s: float | None
) -> "Results":
    """Run a proposed study, or resume it. `timeout_s` bounds a pause, not a site's work."""
    from fedntcp_server.output import check_output  # a server that only stands by needs no statistics
    from fedntcp_server.run import run_study

    study = read_study(study_file)
    proposal = state.proposal_for(study)
    sites = _taking_part(proposal, left_out)
    check_output(out, study, list(proposal.roster), simulated=False)  # now, rather than after days of waiting
    with (
        holding(state.study_lock, "A study is already running from this state folder. See `fedntcp server status`."),
        hosting(state) as host,
    ):
        watch = _Watch(host, sites, timeout_s)
        try:
            watch.await_approvals(proposal)
            with Journal(host.link(sites, watch.waiting_for), state.study_folder(study)) as journal:
                names = [identity.site for identity in sites]
                results = run_study(
                    study,
                    journal,
                    names,
                    out,
                    study_file=study_file,
                    left_out=left_out,
                    on_round=watch.round_begins,
                    checkpoints=state.study_folder(study) / "checkpoints",
                )
        except BaseException as error:
            host.status.progress = f"stopped: {error}" if isinstance(error, InputError) else "interrupted"
            raise
        else:
            host.status.progress = f"finished; the results are in {out.absolute()}"
        finally:
            host.status.running = False
            host.publish()
    log.info("Finished after %d rounds, %d of them from the journal.", journal.rounds, journal.replayed_rounds)
    return results


def _taking_part(proposal: Proposal, left_out: Sequence[str]) -> list[Identity]:
    for name in left_out:
        if name not in proposal.roster:
            raise InputError(f"--without: no site '{name}' is on the study's roster. {suggest(name, proposal.roster)}")
    if not proposal.roster.keys() - set(left_out):
        raise InputError("--without leaves no site. Keep at least one.")
    return [identity for identity in proposal.sites if identity.site not in left_out]


class _Watch:
    """Says what a study is doing, and names the sites that it is paused for."""

    def __init__(self, host: Host, sites: Sequence[Identity], timeout_s: float | None) -> None:
        self._host = host
        self._sites = sites
        self._timeout_s = timeout_s
        self._started_at = time.monotonic()
        self._progress, self._begun = "waiting for the sites", False
        self._next_log_at = self._started_at
        self._pause, self._paused_at = "", 0.0

    def await_approvals(self, proposal: Proposal) -> None:
        consent = Consent(self._host, proposal, self._sites)
        self._host.status.running = True
        while missing := consent.missing():
            self._look(missing, unapproved=[site for site in missing if site in consent.answers])
            consent.ask()
            for site, code in consent.answers.items():
                if code is not None and code not in AWAITED:
                    raise InputError(f"Site '{site}' refuses the study: {code}. {_ways_on([site])}")
        self._look([])

    def round_begins(self, number: int, step: str) -> None:
        self._progress, self._begun = f"round {number} ({step})", True
        if time.monotonic() >= self._next_log_at:
            log.info("At %s.", self._progress)
            self._next_log_at = time.monotonic() + _LOG_EVERY_S
        self.waiting_for([])

    def waiting_for(self, owing: list[str]) -> None:
        if self._host.is_due() or self._pause:
            self._look(owing)

    def _look(self, owing: Sequence[str], unapproved: Sequence[str] = ()) -> None:
        host, now = self._host, time.monotonic()
        for identity in self._sites:
            if host.state.admission(identity.node_pem) != Admission.ENROLLED:
                raise InputError(
                    f"Site '{identity.site}' has been revoked since the study was proposed. Propose the study again, "
                    f"or go on with {_without([identity.site])}."
                )
        host.look_who_is_online()
        reasons = dict.fromkeys(unapproved, "has not approved the study")
        if now - self._started_at > _GRACE_S:
            reasons |= {site: "is offline" for site in owing if site not in host.status.online}
        pause = "; ".join(f"site '{site}' {reason}" for site, reason in sorted(reasons.items()))
        if pause and not self._pause:
            self._paused_at = now
        if pause and self._timeout_s is not None and now - self._paused_at >= self._timeout_s:
            raise InputError(f"Gave up after a pause of {self._timeout_s:g} s: {pause}. {_ways_on(sorted(reasons))}")
        if pause != self._pause:
            way_on = f"To go on without, stop with Ctrl-C and add {_without(sorted(reasons))}."
            log.warning("%s", f"Paused: {pause}. The study waits. {way_on}" if pause else "The study goes on.")
        self._pause = pause
        working = f", waiting for {', '.join(owing)}" if owing and self._begun else ""
        host.status.progress = self._progress + (f"; paused: {pause}" if pause else working)
        host.publish()


def _without(sites: Sequence[str]) -> str:
    return " ".join(f'--without "{site}"' if " " in site else f"--without {site}" for site in sites)


def _ways_on(sites: Sequence[str]) -> str:
    return f"Once that is settled, the same command resumes. To go on without, add {_without(sites)}."
