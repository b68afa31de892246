"""Says what a study is doing, and names what it is paused for."""

import logging
import time
from collections.abc import Mapping, Sequence

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.protocol.enrolment import Admission, Identity
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.rounds import RefusalCode
from fedntcp_server.deployment.consent import AWAITED, Consent
from fedntcp_server.deployment.greetings import Greetings
from fedntcp_server.deployment.host import Host
from fedntcp_server.deployment.overview import other_protocol, stated_obstacle

_LOG_EVERY_S = 10
_LOOK_EVERY_S = 0.5
_GRACE_S = 7  # sites take a few seconds to notice a server that has just started
_MOST_NAMED = 5
_SLOW_S = 30.0
_STUCK_S, _STUCK_RATIO = 600.0, 5
"""A site seems stuck once a round takes this long, and so many times as long as any before."""
_REASONS = {
    RefusalCode.NOT_APPROVED: "has not approved the study",
    RefusalCode.UNKNOWN_PEER: "has not approved the study",
    RefusalCode.RESTORED: "was restored from a backup, and must approve the study again",
    RefusalCode.UNAVAILABLE: "cannot read its data or write its records (its own log names the file)",
    RefusalCode.OTHER_VERSION: "has refused a request because its release of fedntcp had another protocol",
    RefusalCode.COHORT_CHANGED: "finds its cohort changed",
}

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, host: Host, greetings: Greetings, sites: Sequence[Identity], timeout_s: float | None) -> None:
        self._host = host
        self._greetings = greetings
        self._sites = sites
        self._timeout_s = timeout_s
        self._started_at = time.monotonic()
        self._progress, self._round = "waiting for the sites", 0
        self._next_log_at = self._started_at
        self._refusals: dict[str, RefusalCode] = {}
        self._disk_fault, self._fault_round = "", 0
        self._pause, self._paused_at = "", 0.0
        self._asked_at, self._longest_round_s = time.time(), 0.0

    def await_approvals(self, proposal: Proposal) -> None:
        consent = Consent(self._host, proposal, self._sites)
        self._host.status.running = True
        while (missing := consent.missing()) or self._refusals:
            self._look(missing)
            consent.ask()
            self._greetings.report(self._host.status)
            self._refusals = {site: code for site, code in consent.answers.items() if code}
            self._refusals |= {
                own.site: RefusalCode.OTHER_VERSION
                for own in self._sites
                if other_protocol(self._host.status, own.site)
            }
            for site, code in self._refusals.items():
                if code not in (*AWAITED, RefusalCode.OTHER_VERSION):
                    changed = code in (RefusalCode.COHORT_CHANGED, RefusalCode.RULES_CHANGED)
                    remedy = " Have it approve the study again." if changed else ""
                    raise InputError(f"Site '{site}' refuses the study: {code}.{remedy} {_ways_on([site])}")
        self._asked_at = time.time()
        self._look([])

    def round_begins(self, number: int, step: str) -> None:
        self._longest_round_s = max(self._longest_round_s, 0 if self._pause else time.time() - self._asked_at)
        self._asked_at = time.time()
        self._progress, self._round = f"round {number} ({step})", number
        if number > self._fault_round:  # the journal writes a round late, so an earlier one proves nothing
            self._disk_fault = ""
        if time.monotonic() >= self._next_log_at:
            log.info("At %s.", self._progress)
            self._next_log_at = time.monotonic() + _LOG_EVERY_S
        self.waiting_for([])

    def waiting_for(self, owing: list[str]) -> None:
        if self._host.is_due() or self._pause:
            self._look(owing, trying_again=True)

    def pause_for_sites(self, refusals: Mapping[str, RefusalCode], seconds: float) -> None:
        self._refusals = dict(refusals)
        self._wait(seconds)

    def pause_for_disk(self, fault: str, seconds: float) -> None:
        self._disk_fault, self._fault_round = self._disk_fault or fault.rstrip("."), self._round
        self._wait(seconds)

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._look([])
        while (left_s := until - time.monotonic()) > 0:
            time.sleep(min(left_s, _LOOK_EVERY_S))
            self._look([])

    def _look(self, owing: Sequence[str], trying_again: bool = False) -> None:
        """While it is `trying_again`, a fault may have passed and the sites be at work, which has no time limit."""
        host, now = self._host, time.monotonic()
        for identity in self._sites:
            if host.state.admission(identity.node_pem) != Admission.ENROLLED:
                raise InputError(
                    f"Site '{identity.site}' has been revoked since the study was proposed. Propose the study again, "
                    f"or go on with {_without([identity.site])}."
                )
        host.look_who_is_online()
        self._greetings.report(host.status)
        reasons = {site: self._reason(site, code) for site, code in self._refusals.items()}
        offline = [site for site in owing if site not in host.status.online and now - self._started_at > _GRACE_S]
        reasons |= dict.fromkeys(offline, "is offline")
        causes = [f"site '{site}' {reason}" for site, reason in sorted(reasons.items())]
        if len(causes) > _MOST_NAMED:
            causes[_MOST_NAMED:] = [f"`fedntcp server status` shows {len(causes) - _MOST_NAMED} more"]
        pause = "; ".join([self._disk_fault, *causes] if self._disk_fault else causes)
        if pause and not self._pause:
            self._paused_at = now
        is_stuck = offline if trying_again else pause
        if is_stuck and self._timeout_s is not None and now - self._paused_at >= self._timeout_s:
            raise InputError(f"Gave up after a pause of {self._timeout_s:g} s: {pause}. {_ways_on(sorted(reasons))}")
        if pause != self._pause:
            way_on = f"To go on without, stop with Ctrl-C and add {_without(sorted(reasons))}."
            way_on = way_on if reasons else "Free some space on that disk."
            log.warning("%s", f"Paused: {pause}. The study waits. {way_on}" if pause else "The study goes on.")
        self._pause = pause
        working = f", waiting for {listed_briefly(owing)}" if owing and self._round else ""
        host.status.progress = self._progress + (f"; paused: {pause}" if pause else working)
        if pause:
            self._asked_at = time.time()
        self._note_slow([site for site in owing if site in host.status.online])
        host.publish()

    def _note_slow(self, owing: Sequence[str]) -> None:
        status, waited_s = self._host.status, time.time() - self._asked_at
        stalled = {}
        if self._round and waited_s > max(_STUCK_S, _STUCK_RATIO * self._longest_round_s):
            stalled = dict.fromkeys(
                owing, "this round takes far longer than any before, though the site may still be at work"
            )
        for site in stalled.keys() - status.stalled.keys():
            log.warning("Site '%s' may have stalled: %s. If this lasts, ask the site for its log.", site, stalled[site])
        cut_off = [site for site in self._host.transfers.stalled() if site in owing]
        status.stalled = stalled | dict.fromkeys(cut_off, "a message is stuck on the line")
        status.owing = dict.fromkeys(owing if waited_s > _SLOW_S else status.stalled, self._asked_at)

    def _reason(self, site: str, code: RefusalCode) -> str:
        if problem := other_protocol(self._host.status, site):
            return problem
        if code == RefusalCode.NOT_APPROVED and (obstacle := stated_obstacle(self._host.status, site)):
            return f"{_REASONS[code]} ({obstacle})"
        return _REASONS[code]


def _without(sites: Sequence[str]) -> str:
    if len(sites) > _MOST_NAMED:
        return "--without NAME for each"
    return " ".join(f'--without "{site}"' if " " in site else f"--without {site}" for site in sites)


def _ways_on(sites: Sequence[str]) -> str:
    without = f" To go on without, add {_without(sites)}." if sites else ""
    return f"Once that is settled, the same command resumes.{without}"
