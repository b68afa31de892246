"""Groups of patients by predicted risk: the site's own, and its share of pooled ones.

A cut is the set of patients above some risk. Two nested cuts disclose the patients between them, even if they come
from different models, so the site remembers each cut that it gave and keeps every later one clear of it.
"""

from collections.abc import Sequence

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.scoring import whole_site_logits
from fedntcp_client.participation import Participation, require_pooling
from fedntcp_common.arrays import Bools, Floats, Ints
from fedntcp_common.protocol.grouping import (
    MIN_GROUPS_FOR_CURVES,
    Answer,
    Cut,
    CutsAreNested,
    GapsAreSmall,
    GroupsAreSmall,
    GroupSite,
    GroupSums,
    GroupTotals,
    SiteGroups,
    ThresholdIsReleasable,
)
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.links import expit

QUANTILES = (10, 40)
"""A site's boundaries are tenths where those give enough groups for a curve."""
FEWEST_RISKS = 100


@answer.register
def _threshold_is_releasable(request: ThresholdIsReleasable, site: Participation) -> Answer:
    cut = whole_site_logits(request.name, site) >= site.study.threshold_logit
    releasable = 0 < cut.sum() < len(cut) and _is_clear(cut, site.kept.starting_with("cuts/"), site)
    if releasable:
        site.kept.put(f"cuts/reserved/{request.name}", cut)
    return Answer(releasable=releasable)


@answer.register
def _group_site(request: GroupSite, site: Participation) -> SiteGroups:
    logits = whole_site_logits(request.name, site)
    cuts = []
    if site.name in request.at_threshold:
        if (threshold := site.kept.get(f"cuts/reserved/{request.name}")) is None:
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)
        cuts.append(threshold)
    # With many ties, the site's boundaries would be the pooled ones, and the difference another site's small groups.
    if len(site.pool) == 1 or len(np.unique(logits)) >= min(FEWEST_RISKS, len(logits) / 2):
        # Too few cuts for a curve would only stand in the way of another model's.
        tried = (_with_quantiles(cuts, logits, count, site) for count in QUANTILES)
        cuts = next((own for own in tried if len(own) + 1 >= MIN_GROUPS_FOR_CURVES), cuts)
    for cut in cuts:
        site.kept.put(f"cuts/given/{request.name}/{cut.sum()}", cut)
    sums = _group_sums(sum(cuts, np.zeros(len(logits), np.int64)), len(cuts) + 1, logits, site)
    return SiteGroups(groups=sums.groups())


@answer.register
def _groups_are_small(request: GroupsAreSmall, site: Participation) -> Counts:
    group = _members(request.cuts, site).sum(axis=0)
    return Counts(cells=np.bincount(2 * group + site.outcome, minlength=request.tables()[1])[None])


@answer.register
def _cuts_are_nested(request: CutsAreNested, site: Participation) -> Counts:
    members = _members(request.cuts, site).astype(float)
    return Counts(cells=(members @ (1 - members).T).astype(np.int64).reshape(-1, 1))


@answer.register
def _gaps_are_small(request: GapsAreSmall, site: Participation) -> Counts:
    members = _members(request.cuts, site)
    by_outcome = np.column_stack([members[:, ~site.outcome].sum(axis=1), members[:, site.outcome].sum(axis=1)])
    outer, inner = request.pairs.T
    return Counts(cells=by_outcome[outer] - by_outcome[inner])


@answer.register
def _group_totals(request: GroupTotals, site: Participation) -> GroupSums:
    require_pooling(request.part)
    group = _members(request.cuts, site).sum(axis=0)
    return _group_sums(group, len(request.cuts) + 1, whole_site_logits(request.name, site), site)


def _with_quantiles(cuts: list[Bools], logits: Floats, count: int, site: Participation) -> list[Bools]:
    """`cuts`, and from the lowest up each quantile that is clear of all cuts so far."""
    reserved, given = (site.kept.starting_with(f"cuts/{kind}/") for kind in ("reserved", "given"))
    cuts = list(cuts)
    for level in np.unique(np.quantile(logits, np.arange(1, count) / count, method="higher")):
        cut = logits >= level
        # A threshold that the coordinator chose not to ask for protects another site's table.
        held_back = _among(cut, reserved) and not _among(cut, given)
        if not (cut.all() or held_back or _among(cut, cuts)) and _is_clear(cut, reserved + given + cuts, site):
            cuts.append(cut)
    return cuts


def _members(cuts: Sequence[Cut], site: Participation) -> Bools:
    """Shape (cuts, patients)."""
    members = [whole_site_logits(cut.name, site) >= cut.logit for cut in cuts]
    return np.array(members, bool).reshape(len(cuts), len(site.outcome))


def _group_sums(group: Ints, count: int, logits: Floats, site: Participation) -> GroupSums:
    return GroupSums(
        patients=np.bincount(group, minlength=count),
        events=np.bincount(group, site.outcome, count),
        risks=np.bincount(group, expit(logits), count),
    )


def _among(cut: Bools, others: Sequence[Bools]) -> bool:
    return any(np.array_equal(cut, other) for other in others)


def _is_clear(cut: Bools, others: Sequence[Bools], site: Participation) -> bool:
    """Whether every gap between `cut` and a cut that it is nested with has enough events and non-events."""
    known = np.array([np.zeros_like(cut), np.ones_like(cut), *others])
    gaps = known[~(known > cut).any(axis=1) | ~(known < cut).any(axis=1)] ^ cut
    patients, events = (np.count_nonzero(own, axis=1) for own in (gaps, gaps & site.outcome))
    return bool(np.all((patients == 0) | (np.minimum(events, patients - events) >= site.min_count)))
