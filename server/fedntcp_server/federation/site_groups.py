"""Forming a group of sites: from blinded checks and one masked sum, what a single site says when it joins."""

from dataclasses import dataclass

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.joining import JoinReply
from fedntcp_common.protocol.requests.site_groups import (
    CountGroup,
    GroupCounts,
    GroupFacts,
    GroupIsSmall,
    trait_checks,
    why_too_small,
)
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.federation import Federation

_DECLINED = {
    "size": "together its members have fewer than {0} events or fewer than {0} non-events, or only one of them has "
    "patients. Add sites to it under site_groups.",
    "new members": "an earlier study counted some of its members, and the others together have fewer than {0} events "
    "or fewer than {0} non-events, which a subtraction would show. Add more new sites to it under site_groups.",
    "changes": "it differs from the cohort of an earlier study by fewer than {0} patients, whom a subtraction would "
    "show. It can take part when more patients have been added.",
}


@dataclass(frozen=True)
class FormedGroup:
    members: dict[str, JoinReply]
    join_reply: JoinReply
    """As if it were one site."""
    facts: GroupFacts | None = None
    why_declined: str = ""


async def form_group(
    study: ToxicityStudy, federation: Federation, name: str, members: dict[str, JoinReply]
) -> FormedGroup:
    """The members are the federation's only participants meanwhile."""
    part, replies = Part(sites=(name,)), list(members.values())
    joined = replies[0].model_copy(
        update={
            "status": "declined",
            "version": ", ".join(dict.fromkeys(reply.version for reply in replies)),
            "min_count": federation.min_count,
            "synthetic": any(reply.synthetic for reply in replies),
            "tabulated": tuple(dict.fromkeys(name for reply in replies for name in reply.tabulated)),
        }
    )
    if why := why_too_small(await federation.check(GroupIsSmall(part=part))):
        return FormedGroup(members, joined, why_declined=_DECLINED[why].format(federation.min_count))
    facts = GroupFacts.of(study, await together(map(federation.check, trait_checks(study, name))))
    counts = await federation.total(CountGroup(part=part, predictors=len(study.needs.predictors)))
    return FormedGroup(members, joined.model_copy(update=_from_facts(facts) | _from_counts(counts, facts)), facts)


def _from_facts(facts: GroupFacts) -> dict[str, object]:
    needs = facts.study.needs
    clinical = [own for own in needs.predictors if own.dose is None]
    return {
        "status": "full",
        "binary": tuple(own.name for own in clinical if facts.has("binary", own)),
        "one_or_two": tuple(
            own.name for own in clinical if facts.has("binary or 1 and 2", own) and not facts.has("binary", own)
        ),
        "lacking": {
            own.name: "all" if facts.has("absent", own) else "some"
            for own in needs.predictors
            if not facts.has("complete", own)
        },
        "unjudged": facts.unjudged,
        "borrows": tuple(own.name for own in needs.predictors if not facts.has("nobody borrows", own)),
        "joins_grades": facts.joins_grades,
    }


def _from_counts(counts: GroupCounts, facts: GroupFacts) -> dict[str, object]:
    def unless(trait: str, count: float) -> int | None:
        return None if facts.has(trait) else round(count)

    exclusions = {
        reason: unless("reasons are few", count)
        for reason, count in sorted(zip(ExclusionReason, counts.exclusions, strict=True))
        if not facts.has("no exclusion", reason)
    }
    return {
        "patients": round(counts.patients),
        "events": round(counts.events),
        "excluded": round(counts.excluded),
        "exclusions": dict.fromkeys(exclusions, round(counts.excluded)) if len(exclusions) == 1 else exclusions,
        "ineligible": unless("ineligible are few", counts.ineligible),
        "summed_fractions": unless("summed are few", counts.summed_fractions),
        "missing": {
            own.name: round(count) if facts.counts_missing(own) else None
            for own, count in zip(facts.study.needs.predictors, counts.missing, strict=True)
        },
    }
