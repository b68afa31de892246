"""Finds out which sites have approved a proposal, by asking them. A probe spends none of a site's budget."""

import logging
import math
import time
from collections.abc import Sequence

from fedntcp_common.protocol.enrolment import Identity
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.rounds import RefusalCode, approval_probe, refusal_in
from fedntcp_server.deployment.host import Host

AWAITED = (RefusalCode.NOT_APPROVED, RefusalCode.UNKNOWN_PEER, RefusalCode.RESTORED, RefusalCode.UNAVAILABLE)
"""What a site says until someone there has run `fedntcp site approve`, or has put a file or a disk right."""
_AGAIN_IF_AWAITED_S = 3
_AGAIN_S = 120  # a site whose cohort has changed reads all its data to say so

log = logging.getLogger(__name__)


class Consent:
    def __init__(self, host: Host, proposal: Proposal, sites: Sequence[Identity]) -> None:
        self.answers: dict[str, RefusalCode | None] = {}
        """None for a site that has approved."""
        self._host = host
        self._link = host.link(sites)
        self._probe = approval_probe(proposal.study.fingerprint, proposal.roster)
        self._due = {identity.site: -math.inf for identity in sites}
        host.turn_to(proposal)
        host.status.approvals = {site: host.status.approvals.get(site, "not yet asked") for site in self._due}

    def ask(self) -> None:
        """Takes up to a second."""
        owing = self._link.owing()
        due = [site for site, at in self._due.items() if at <= time.monotonic() and site not in owing]
        self._link.send(dict.fromkeys(due, self._probe))
        for site, reply in self._link.collect().items():
            code = refusal_in(reply) if isinstance(reply, bytes) else RefusalCode.SITE_ERROR
            if site not in self.answers or self.answers[site] != code:
                log.info("Site '%s' %s", site, "has approved." if code is None else f"is not ready: {code}.")
            self.answers[site] = code
            self._due[site] = time.monotonic() + (_AGAIN_IF_AWAITED_S if code in AWAITED else _AGAIN_S)
            self._host.status.approvals[site] = "approved" if code is None else f"no: {code}"

    def missing(self) -> list[str]:
        return [site for site in self._due if site not in self.answers or self.answers[site] is not None]
