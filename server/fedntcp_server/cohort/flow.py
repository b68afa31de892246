"""Who took part: each site's patients and exclusions, and each pool's size."""

from collections.abc import Sequence

from scipy.special import chdtrc

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountOutcomes
from fedntcp_common.protocol.requests.segmentation import CountAutomatic
from fedntcp_common.protocol.requests.site_groups import groups_of
from fedntcp_server.federation.consortium import Consortium, Members
from fedntcp_server.results import Pool, SiteResult


async def site_results(members: Members, left_out: Sequence[str]) -> dict[str, SiteResult]:
    counted = members.reporting(members.sites if members.study.needs.contours else ())
    automatic = await members.federation.each(CountAutomatic(part=counted))
    results, groups = {}, groups_of(members.study)
    for site in sorted([*members.join_replies, *left_out]):
        missing = "a member, and so without its whole group" if site in groups else "this site"
        result = results[site] = SiteResult(
            role="training" if members.study.trains_at(site) else "external",
            status="left out",
            reason=f"The coordinator chose to go on without {missing}.",
            members=sorted(groups.get(site, ())),
        )
        if join_reply := members.join_replies.get(site):
            result.status, result.software = join_reply.status, f"fedntcp {join_reply.version[:60]}"
            result.reason = None if join_reply.status == "full" else members.why_silent(site)
            result.n, result.events, result.excluded = join_reply.patients, join_reply.events, join_reply.excluded
            result.exclusions = {reason.value: count for reason, count in (join_reply.exclusions or {}).items()}
            result.ineligible, result.missing = join_reply.ineligible, dict(join_reply.missing)
            result.borrows = list(join_reply.borrows)
            result.summed_fractions = join_reply.summed_fractions
            result.joins_grades = join_reply.joins_grades
            result.not_checked_by_phantom = list(join_reply.tabulated)
            result.synthetic, result.min_count = join_reply.synthetic, join_reply.min_count
            result.automatic_contours = automatic[site].organs if site in automatic else None
    return results


async def pool_of(consortium: Consortium, sites: tuple[str, ...]) -> Pool:
    """Its counts are null where the pool is one withheld site, or has too few events or non-events in all."""
    sums = await consortium.federation.total(CountOutcomes(part=Part(sites=sites)))
    patients, events = round(sums.patients), round(sums.events)
    if min(events, patients - events) < consortium.min_count and not consortium.counted(sites):
        return Pool(sites=list(sites), n=None, events=None)
    pool = Pool(sites=list(sites), n=patients, events=events)
    if len(sites) > 1:
        rate = events / patients
        groups = (consortium.join_replies[group] for group in consortium.groups_among(sites))
        of_groups = sum((own.events or 0) ** 2 / (own.patients or 1) for own in groups)
        chi_squared = max(sums.events_times_rate + of_groups - events * rate, 0) / (rate * (1 - rate))
        pool.site_effect_cramers_v = (chi_squared / patients) ** 0.5
        pool.site_effect_p_value = float(chdtrc(len(sites) - 1, chi_squared))
    return pool
