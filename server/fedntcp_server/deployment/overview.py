"""What `fedntcp server status` says."""

import time
from collections.abc import Iterator

from fedntcp_common import __version__
from fedntcp_common.io.locks import is_held
from fedntcp_common.protocol.enrolment import spoken
from fedntcp_common.protocol.greeting import APPROVED
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.rounds import RefusalCode
from fedntcp_common.protocol.version import PROTOCOL, release_in_words
from fedntcp_server.deployment.offers import Offers
from fedntcp_server.deployment.state import CoordinatorState, study_name
from fedntcp_server.deployment.status import ServerStatus, read_status
from fedntcp_server.deployment.study_queue import queued


def overview(state: CoordinatorState) -> Iterator[str]:
    record, status, serving = state.read(), read_status(state.folder), is_held(state.port_lock)
    server = f"listening on {record.listen}" if serving else "not running; what follows is as last seen"
    yield f"Federation '{record.invitation.federation}': the server is {server}."
    if status.study:
        cut_short = status.running and not is_held(state.study_lock)
        yield f"Study '{status.study}': {'interrupted at ' if cut_short else ''}{status.progress}"
    yield from (f"Warning: {warning}" for warning in status.warnings)
    width = max((len(identity.site) for identity in record.enrolled), default=0)
    for site in (identity.site for identity in record.enrolled):
        presence = "online" if serving and site in status.online else "offline"
        text = _of_the_study(status, site)
        if presence == "online" and site in status.owing:
            waited_s = time.time() - status.owing[site]
            text = f"no reply for {waited_s / 60:.0f} min" if waited_s > 90 else f"no reply for {waited_s:.0f} s"
            if site in status.stalled:
                presence, text = "stalled", f"{text}: {status.stalled[site]}"
        yield f"  {site:<{width}}  {presence:<7}  {text}".rstrip()
    if serving or status.sites:
        yield from _other_studies(state, status, width)
        yield f"This coordinator runs {release_in_words(__version__, PROTOCOL)}."
    for identity in record.enrolled:
        if (own := status.sites.get(identity.site)) and own.release != __version__:
            yield f"  {identity.site:<{width}}  runs {release_in_words(own.release, own.protocol)}"


def _other_studies(state: CoordinatorState, status: ServerStatus, width: int) -> Iterator[str]:
    waiting = queued(state)[1:]
    for proposal in Offers(state).open():
        fingerprint, folder = spoken(proposal.offer.digest), proposal.path.parent
        if fingerprint != status.proposal:
            place = f"number {waiting.index(folder) + 1} in the queue" if folder in waiting else "proposed"
            yield f"Study '{study_name(folder)}': {place}"
            for identity in proposal.sites:
                yield f"  {identity.site:<{width}}  {_said(status, identity.site, fingerprint)}"


def other_protocol(status: ServerStatus, site: str) -> str | None:
    own = status.sites.get(site)
    if own is None or own.protocol == PROTOCOL:
        return None
    return f"runs {release_in_words(own.release, own.protocol)}, and needs a release with protocol {PROTOCOL}"


def stated_obstacle(status: ServerStatus, site: str) -> Obstacle | None:
    """To the study that the status is about, if the site has said more than that it has the proposal."""
    obstacle = Obstacle.__members__.get(_code(status, site, status.proposal))
    return None if obstacle == Obstacle.NOT_REVIEWED else obstacle


def _of_the_study(status: ServerStatus, site: str) -> str:
    """A site's answer to a request is newer than its greeting, and says whether its approval still holds."""
    answer, obstacle = status.approvals.get(site, ""), stated_obstacle(status, site)
    if obstacle == Obstacle.TOO_FEW:
        is_explained = answer == "approved"
    else:
        is_explained = obstacle is not None and answer in ("not yet asked", f"no: {RefusalCode.NOT_APPROVED}")
    return _said(status, site, status.proposal) if is_explained or other_protocol(status, site) else answer


def _said(status: ServerStatus, site: str, fingerprint: str) -> str:
    if problem := other_protocol(status, site):
        return f"no: it {problem}"
    if (code := _code(status, site, fingerprint)) == APPROVED:
        return "approved"
    return f"no: {Obstacle[code]}" if code in Obstacle.__members__ else "no word yet"


def _code(status: ServerStatus, site: str, fingerprint: str) -> str:
    said = status.sites[site].proposals if site in status.sites else {}
    return next((code for digest, code in said.items() if spoken(digest) == fingerprint), "")
