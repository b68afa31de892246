"""Whether and how the site takes part."""

from collections import Counter

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.cohort.coverage import missing_counts
from fedntcp_client.study.participation import Participation
from fedntcp_common import __version__
from fedntcp_common.protocol.requests.joining import Join, JoinReply, reference_values
from fedntcp_common.protocol.rounds import roster_digest
from fedntcp_common.protocol.version import PROTOCOL
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.privacy import unless_small


@answer.register
def _join(request: Join, site: Participation) -> JoinReply:
    cohort = site.cohort
    patients, described = len(cohort.patient_ids), site.status != "declined" and not site.group
    surveyed = site.approval.study.needs.is_survey and not site.group and not 0 < patients < site.min_count
    join_reply = JoinReply(
        status="grouped" if site.group else site.status,
        approval=site.approval.id,
        roster=roster_digest(site.approval.roster),
        version=__version__,
        protocol=PROTOCOL,
        phantom=reference_values(site.approval.study),
        min_count=site.min_count,
        synthetic=site.site_file.synthetic,
        sealed_seeds=site.sealer.sealed_seeds(),
        tabulated=cohort.tabulated,
        binary=tuple(
            predictor.name
            for predictor, values in cohort.columns.items()
            if described and predictor.dose is None and np.isin(values[~np.isnan(values)], (0, 1)).all()
        ),
        one_or_two=tuple(
            predictor.name
            for predictor, values in cohort.columns.items()
            if described and predictor.dose is None and np.unique(values[~np.isnan(values)]).tolist() == [1, 2]
        ),
        unjudged=site.unjudged if described and cohort.outcomes else (),
        borrows=tuple(own.name for own in site.imputer.borrowed) if described and cohort.outcomes else (),
        joins_grades=bool(described and cohort.outcomes and site.outcomes.is_coarse),
        lacking=dict.fromkeys(() if site.group else cohort.absent, "all")
        | {
            predictor.name: "all" if np.isnan(values).all() else "some"
            for predictor, values in cohort.columns.items()
            if (described or surveyed) and np.isnan(values).any()
        },
    )
    if join_reply.status != "full" and not surveyed:
        return join_reply
    reasons: dict[ExclusionReason, set[str]] = {}
    for exclusion in sorted(cohort.exclusions, key=lambda own: own.reason):
        reasons.setdefault(exclusion.reason, set()).add(exclusion.patient_id)
    counts = Counter(sorted(exclusion.reason for exclusion in cohort.exclusions))
    countable = len(counts) == 1 or all(count >= site.min_count for count in counts.values())  # one is the total
    known = reasons.values() if countable else [set().union(*reasons.values())]
    return join_reply.model_copy(
        update={
            "patients": patients,
            "events": cohort.events if site.status == "full" else None,
            "ineligible": unless_small(len(cohort.ineligible), site.min_count),
            "missing": missing_counts(cohort, site.min_count, known) if patients else {},
            "excluded": len(cohort.exclusions),
            "exclusions": {reason: count if countable else None for reason, count in counts.items()},
            "summed_fractions": unless_small(cohort.summed_fractions, site.min_count),
        }
    )
