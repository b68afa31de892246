"""What a site's administrator does with a proposal, and what the coordinator is told of that."""

from collections.abc import Iterator

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.deployment.inbox import Inbox
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.records.decisions import IN_FORCE, Decisions
from fedntcp_client.records.history import OBSTACLE
from fedntcp_client.study.approval import cohort_for, status_of
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.io.progress import Progress
from fedntcp_common.protocol.enrolment import spoken
from fedntcp_common.protocol.greeting import Offer
from fedntcp_common.protocol.obstacles import Obstacle, ObstacleError
from fedntcp_common.protocol.proposal import Proposal


def listing(member: Membership, inbox: Inbox) -> Iterator[str]:
    """It reads no patient's data."""
    if not inbox.refresh():
        yield "The coordinator's server could not be reached, so this list is as it was last fetched."
    states, decisions = inbox.states(), Decisions(member.approvals.ledger)
    waiting = []
    for offer in inbox.offers():
        waits, text = _described(member, inbox, decisions, offer, states.get(offer.digest))
        waiting += [offer.name] if waits else []
        yield f"{spoken(offer.digest)}  {offer.name}: {text}"
    if waiting:
        name = f'"{waiting[0]}"' if " " in waiting[0] else waiting[0]
        yield f"To review one, run: fedntcp site approve {member.site_file} {name}"
    else:
        yield "No proposal waits for approval."


def _described(
    member: Membership, inbox: Inbox, decisions: Decisions, offer: Offer, state: str | None
) -> tuple[bool, str]:
    """With whether it waits. Only the proposal itself is believed, and not what the offer says of it."""
    if not inbox.path(offer).exists():
        too_large = state == Obstacle.TOO_LARGE.name
        return False, "too large to fetch. Ask the coordinator for its file." if too_large else "has not arrived yet."
    try:
        proposal = member.read_proposal(inbox.path(offer))
    except InputError as error:
        return False, f"cannot be approved: {str(error).removeprefix(f'{inbox.path(offer)}: ')}"
    if proposal.study.name != offer.name:
        return False, f"cannot be approved: it holds another study, '{proposal.study.name}'."
    if (code := decisions.about(proposal.study.fingerprint, proposal.roster_digest)) in IN_FORCE:
        return False, "approved."
    if code:
        return False, f"not approved. The coordinator is told of this site that {Obstacle[code]}."
    new = member.new_keys_in(proposal)
    return True, f"waits. {f'New keys, to compare by phone: {listed_briefly(new)}.' if new else 'It has no new key.'}"


def cohort_to_review(member: Membership, proposal: Proposal, progress: Progress | None = None) -> Cohort:
    """If the site cannot take part, the coordinator is told why, and the error says so."""
    try:
        cohort = cohort_for(member.site, proposal.study, progress)
    except InputError as error:
        if _decided(member, proposal) in IN_FORCE:
            raise
        obstacle = error.obstacle if isinstance(error, ObstacleError) else Obstacle.DATA
        _note(member, proposal, obstacle)
        raise InputError(f"{error} The coordinator is told only this of the site: {obstacle}.") from None
    return member.approvals.protected(proposal.study, cohort)


def approve_proposal(member: Membership, proposal: Proposal, cohort: Cohort) -> None:
    approval = member.approvals.approve(proposal.study, cohort, proposal.roster)
    if status_of(cohort, approval.privacy, proposal.study, approval.site) == "declined":
        _note(member, proposal, Obstacle.TOO_FEW)  # the study's first round would tell the same


def decline_proposal(member: Membership, proposal: Proposal) -> None:
    member.approvals.record_losses()
    if _decided(member, proposal) in IN_FORCE:
        raise InputError(f"This site has approved '{proposal.study.name}'. To end that, run `fedntcp site withdraw`.")
    _note(member, proposal, Obstacle.DECLINED)


def _decided(member: Membership, proposal: Proposal) -> str | None:
    return Decisions(member.approvals.ledger).about(proposal.study.fingerprint, proposal.roster_digest)


def _note(member: Membership, proposal: Proposal, obstacle: Obstacle) -> None:
    if _decided(member, proposal) != obstacle.name:
        member.approvals.ledger.append(
            {
                "kind": OBSTACLE,
                "study": proposal.study.fingerprint,
                "proposed": proposal.study.name,
                "roster": proposal.roster_digest,
                "code": obstacle.name,
                "reason": obstacle.value,
            }
        )
