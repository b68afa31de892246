"""Who took part: each site's patients and exclusions, and each pool's size."""

from collections.abc import Sequence

from scipy.special import chdtrc

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountOutcomes
from fedntcp_common.protocol.requests.segmentation import CountAutomatic
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Pool, SiteResult


async def site_results(consortium: Consortium, left_out: Sequence[str]) -> dict[str, SiteResult]:
    counted = consortium.reporting(consortium.sites if consortium.study.contours else ())
    automatic = await consortium.federation.each(CountAutomatic(part=counted))
    results = {}
    for site in sorted([*consortium.join_replies, *left_out]):
        result = results[site] = SiteResult(
            role="training" if consortium.study.trains_at(site) else "external",
            status="left out",
            reason="The coordinator chose to go on without this site.",
        )
        if join_reply := consortium.join_replies.get(site):
            result.status = join_reply.status
            result.reason = None if join_reply.status == "full" else consortium.why_silent(site)
            result.n, result.excluded = join_reply.patients, join_reply.excluded
            result.events = None if consortium.study.segmentation else join_reply.events
            result.exclusions = {reason.value: count for reason, count in (join_reply.exclusions or {}).items()}
            result.summed_fractions = join_reply.summed_fractions
            result.not_checked_by_phantom = list(join_reply.tabulated)
            result.synthetic, result.min_count = join_reply.synthetic, join_reply.min_count
            result.automatic_contours = automatic[site].organs if site in automatic else None
    return results


async def pool_of(consortium: Consortium, sites: tuple[str, ...]) -> Pool:
    """Its counts are null where the pool is one withheld site, or has too few events or non-events in all."""
    sums = await consortium.federation.total(CountOutcomes(part=Part(sites=sites)))
    patients, events = round(sums.patients), round(sums.events)
    if min(events, patients - events) < consortium.min_count and not consortium.reporting(sites).sites:
        return Pool(sites=list(sites), n=None, events=None)
    pool = Pool(sites=list(sites), n=patients, events=events)
    if len(sites) > 1:
        rate = events / patients
        chi_squared = max(sums.events_times_rate - events * rate, 0) / (rate * (1 - rate))
        pool.site_effect_cramers_v = (chi_squared / patients) ** 0.5
        pool.site_effect_p_value = float(chdtrc(len(sites) - 1, chi_squared))
    return pool
