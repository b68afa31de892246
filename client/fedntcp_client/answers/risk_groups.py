"""Groups of patients by predicted risk: the site's own, and its share of pooled ones.

A cut is the set of patients above some risk. Two cuts disclose the patients between them, even if they come from
different models or studies, so the site remembers each cut that it gave and keeps every later one clear of it.
"""

from collections.abc import Sequence

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import blurred, covered_by, groups_key, judged_by, whole_site_logits
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Counts, Part
from fedntcp_common.protocol.requests.risk_groups import (
    Answer,
    Cut,
    CutsAreClose,
    CutsAreNested,
    GapsAreSmall,
    GroupsAreSmall,
    GroupSite,
    GroupSums,
    GroupTotals,
    SiteGroups,
    ThresholdIsReleasable,
)
from fedntcp_common.protocol.requests.scoring import is_repeat_name
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.rounding import rounded

FEWEST_RISKS = 100


@answer.register
def _threshold_is_releasable(request: ThresholdIsReleasable, site: Participation) -> Answer:
    cut = whole_site_logits(request.name, site) >= site.study.threshold_logit
    reserved = site.arrays.starting_with("thresholds/reserved/")
    releasable = 0 < cut.sum() < len(cut) and _is_clear(cut, reserved, site)
    site.arrays.put(f"thresholds/{'reserved' if releasable else 'withheld'}/{request.name}", cut)
    return Answer(releasable=releasable)


@answer.register
def _group_site(request: GroupSite, site: Participation) -> SiteGroups:
    logits = whole_site_logits(request.name, site)
    cuts, threshold = [], None
    if site.name in request.at_threshold:
        if (threshold := site.arrays.get(f"thresholds/reserved/{request.name}")) is None:
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)
        cuts.append(threshold)
    # With many ties, the site's boundaries would be the pooled ones, and the difference another site's small groups.
    if request.in_tenths and (len(site.pool) == 1 or len(np.unique(logits)) >= min(FEWEST_RISKS, len(logits) / 2)):
        cuts = _with_tenths(cuts, logits, site)
    for cut in cuts:
        site.released_sets.add(cut, pooled=False)
    group = sum(cuts, np.zeros(len(logits), np.int64))
    site.arrays.put(groups_key(request.name, Part(sites=(site.name,))), group)
    return SiteGroups(
        groups=_group_sums(group, len(cuts) + 1, logits, site).groups(),
        below_threshold=None if threshold is None else int(group[threshold].min()),
    )


@answer.register
def _groups_are_small(request: GroupsAreSmall, site: Participation) -> Counts:
    members = _members(request.cuts, site)
    if request.within and site.is_own_group(request.part):  # these cuts come from its histogram
        logits = blurred(whole_site_logits(request.within.name, site), request.within, request.part, site)
        members = logits >= np.array([cut.logit for cut in request.cuts])[:, None]
    cell = 2 * members.sum(axis=0) + (judged_by(request.cuts[0].name, site).event if request.cuts else site.outcome)
    if request.within:
        cell = cell[covered_by(request.within, request.part, site)]
    return Counts(cells=np.bincount(cell, minlength=request.tables()[1])[None])


@answer.register
def _cuts_are_close(request: CutsAreClose, site: Participation) -> Counts:
    members, names = _members(request.cuts, site), np.array([cut.name for cut in request.cuts])
    others = (members[:index][names[:index] != name] for index, name in enumerate(names))
    pairs = zip(members, others, strict=True)
    return Counts(cells=np.array([[site.released_sets.distance(*own, pooled=True)] for own in pairs]))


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
    site.require_pooling(request.part)
    members = _members(request.cuts, site)
    if not is_repeat_name(request.name):  # only the site knows whom a single repeat's folds hold
        for cut in members:
            site.released_sets.add(cut, pooled=True)
        site.arrays.put(groups_key(request.name, request.part), members.sum(axis=0))
    return _group_sums(members.sum(axis=0), len(request.cuts) + 1, whole_site_logits(request.name, site), site)


def _with_tenths(cuts: list[Bools], logits: Floats, site: Participation) -> list[Bools]:
    """`cuts`, and from the lowest up each tenth that is clear of all cuts so far.

    They keep away from every threshold too, so that none stands in the way of a pooled table.
    """
    reserved, thresholds = site.arrays.starting_with("thresholds/reserved/"), site.arrays.starting_with("thresholds/")
    cuts = list(cuts)
    for level in np.unique(np.quantile(logits, np.arange(1, 10) / 10, method="higher")):
        cut = logits >= level
        near = any(np.count_nonzero(cut ^ other) < site.min_count for other in (*thresholds, *cuts))
        if not (cut.all() or near) and _is_clear(cut, reserved + cuts, site):
            cuts.append(cut)
    return cuts


def _members(cuts: Sequence[Cut], site: Participation) -> Bools:
    """Shape (cuts, patients)."""
    members = [whole_site_logits(cut.name, site) >= cut.logit for cut in cuts]
    return np.array(members, bool).reshape(len(cuts), len(site.outcome))


def _group_sums(group: Ints, count: int, logits: Floats, site: Participation) -> GroupSums:
    patients, risks = np.bincount(group, minlength=count), np.bincount(group, expit(logits), count)
    # No group's event rate is known better than to 2 over the root of its size, on the logit scale.
    errors = 2 * risks * (patients - risks) / np.maximum(patients, 1) ** 1.5
    judged = site.judged()
    shares = np.array([judged.share_sums(group == own) for own in range(count if judged.censoring else 0)])
    events = np.bincount(group, site.outcome, count)
    return GroupSums(patients=patients, events=events, risks=rounded(risks, errors), shares=shares.reshape(-1, 5))


def _is_clear(cut: Bools, others: Sequence[Bools], site: Participation) -> bool:
    """Of `others` and the released sets. A gap between nested ones is a group, and needs both outcomes too."""
    if 0 < site.released_sets.distance(cut, others, pooled=False) < site.min_count:
        return False
    known = np.array([np.zeros_like(cut), np.ones_like(cut), *site.released_sets.open, *others])
    gaps = known[~(known > cut).any(axis=1) | ~(known < cut).any(axis=1)] ^ cut
    patients, events = (np.count_nonzero(own, axis=1) for own in (gaps, gaps & site.outcome))
    return bool(np.all((patients == 0) | (np.minimum(events, patients - events) >= site.min_count)))
