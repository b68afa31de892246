"""A link that asks again where a site's refusal can pass without a new approval."""

import time
from collections.abc import Callable, Mapping

from fedntcp_common.protocol.rounds import RefusalCode, refusal_in
from fedntcp_server.federation.link import Link

_PASSING = (RefusalCode.UNAVAILABLE, RefusalCode.OTHER_VERSION)
_REWRITING_S = 6.0
"""A table that is being exported again looks like a changed cohort until the export has ended."""
_FIRST_WAIT_S = 1.0
_LONGEST_WAIT_S = 30.0  # each try can carry a network's weights


class PausingLink:
    """`on_pause` gets the sites that refuse, and the time to wait. It gets no site once the study goes on."""

    def __init__(self, link: Link, on_pause: Callable[[Mapping[str, RefusalCode], float], None]) -> None:
        self._link = link
        self._on_pause = on_pause

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        replies = self._link.exchange(payloads)
        changed_at: dict[str, float] = {}
        wait_s = _FIRST_WAIT_S
        while refusals := {site: code for site, reply in replies.items() if (code := refusal_in(reply))}:
            now = time.monotonic()
            for site, code in refusals.items():
                rewriting = code == RefusalCode.COHORT_CHANGED and now - changed_at.setdefault(site, now) < _REWRITING_S
                if code not in _PASSING and not rewriting:
                    return replies
            self._on_pause(refusals, wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            replies |= self._link.exchange({site: payloads[site] for site in refusals})
        if wait_s > _FIRST_WAIT_S:
            self._on_pause({}, 0)
        return replies
