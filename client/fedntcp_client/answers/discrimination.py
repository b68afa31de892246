"""The site's own AUC, and its share of the pooled one."""

import math

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import (
    blurred,
    covered_by,
    fold_logits,
    judged_by,
    scored,
    stored_array,
    verified,
    whole_site_logits,
)
from fedntcp_client.study.participation import Participation
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.discrimination import (
    PERCENTILE_EDGES,
    CompareAtSite,
    CompareConcordance,
    Concordance,
    ConcordanceSums,
    CountScores,
    RankFolds,
    RowCounts,
    SiteComparison,
)
from fedntcp_common.protocol.requests.scoring import ScoreTotals
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.ranks import bin_of, percentiles, placements, share_below
from fedntcp_common.statistics.rounding import rounded, rounded_moments, total_se
from fedntcp_common.study.privacy import metrics_give_table


@answer.register
def _count_scores(request: CountScores, site: Participation) -> RowCounts:
    return _counts(_rows(request, site), request.edges)


@answer.register
def _rank_folds(request: RankFolds, site: Participation) -> RowCounts:
    by_model = percentiles(_rows(request, site), request.edges, verified(request.step(CountScores), site).counts)
    held_out = stored_array(f"held out/{request.scores.name}", site)[:, covered_by(request.scores, request.part, site)]
    if (held_out.sum(axis=0) != request.repeats).any():
        raise DepartureError("it named a wrong number of repeats")
    by_repeat = _by_repeat(by_model, held_out, request.repeats)
    site.arrays.put(_key("percentiles", request.scores.key, request.part, site), by_repeat)
    return _counts(by_repeat, PERCENTILE_EDGES)


@answer.register
def _concordance(request: Concordance, site: Participation) -> ConcordanceSums:
    if request.models > 1:
        totals = verified(request.step(RankFolds), site).counts
        by_repeat = stored_array(_key("percentiles", request.scores.key, request.part, site), site)
        ranks = percentiles(by_repeat, PERCENTILE_EDGES, totals)
    else:
        ranks = percentiles(_rows(request, site), request.edges, verified(request.step(CountScores), site).counts)
    _, judged = scored(request.scores, request.part, site)
    outcome, weight = judged.event, judged.weight
    pooled = verified(ScoreTotals(part=request.part, scores=request.scores), site)
    above, below = (np.interp(ranks, np.linspace(0, 1, len(own)), own).mean(axis=0) for own in request.placements)
    # The ranks count each patient once. The second sum moves them to where the weights would put them.
    concordance = (pooled.patients * weight * outcome - pooled.events) * (ranks.mean(axis=0) - 0.5)
    concordance += (weight - 1) * pooled.events * (above - 0.5)
    centre = _area(request.placements) if judged.censoring else 0  # weights would add to the spread of a mean
    placed = np.where(outcome, (below - centre) * (pooled.patients - pooled.events), (above - centre) * pooled.events)
    terms = np.array([concordance, judged.terms(placed)])
    site.arrays.put(_key("concordance", request.scores.key, request.part, site), terms)
    return _concordance_sums(terms, outcome)


@answer.register
def _compare_concordance(request: CompareConcordance, site: Participation) -> ConcordanceSums:
    first, second = (
        stored_array(_key("concordance", name, request.part, site), site) for name in (request.first, request.second)
    )
    return _concordance_sums(first - second, judged_by(request.first, site).event)


@answer.register
def _compare_at_site(request: CompareAtSite, site: Participation) -> SiteComparison:
    if gives_small_count(request.first, site) or gives_small_count(request.second, site):
        return SiteComparison(difference=None, se=0)
    placed = site_placements(request.first, site) - site_placements(request.second, site)
    difference, se = rounded_auc(placed, judged_by(request.first, site))
    return SiteComparison(difference=difference, se=se)


def gives_small_count(name: str, site: Participation) -> bool:
    """Whether the metrics would show a small cell of the table by risk and outcome.

    The folds' models differ a little, but their AUC is that of one table. So a typical one of them is judged.
    """
    if (found := site.arrays.get(f"few risks/{name}")) is None:
        folds = fold_logits(name, site)
        rows = folds[0][folds[1].any(axis=1)][:9] if folds else whole_site_logits(name, site)[None]
        level = sorted((np.unique(row, return_inverse=True)[1] for row in rows), key=np.max)[len(rows) // 2]
        cells = np.bincount(2 * level + judged_by(name, site).event, minlength=2 * (risks := int(level.max()) + 1))
        found = np.array([metrics_give_table(risks, len(level)) and cells.min() < site.min_count])
        site.arrays.put(f"few risks/{name}", found)
    return bool(found.item())


def own_orders(name: str, site: Participation) -> Floats:
    """What ranks the site's own patients: a row for each repeat of a cross-validation."""
    if not (folds := fold_logits(name, site)):
        return whole_site_logits(name, site)[None]
    used = folds[1].any(axis=1)
    logits, held_out = folds[0][used], folds[1][used]
    return _by_repeat(np.array([share_below(row, row) for row in logits]), held_out, held_out[:, 0].sum())


def site_placements(name: str, site: Participation) -> Floats:
    """DeLong's placement values among the site's own patients, averaged over the repeats of a cross-validation."""
    if (placed := site.arrays.get(f"placements/{name}")) is None:
        judged = judged_by(name, site)
        placed = np.mean([placements(row, judged.event, judged.weight) for row in own_orders(name, site)], axis=0)
        site.arrays.put(f"placements/{name}", placed)
    return placed


def rounded_auc(placed: Floats, judged: Judged) -> tuple[float, float]:
    """An AUC or the difference of two, and its standard error, from the placement values or their differences."""
    auc = np.average(placed[judged.event], weights=judged.weight[judged.event])
    sizes = np.where(judged.event, judged.events, len(placed) - judged.events)
    se = float(np.linalg.norm(judged.terms((placed - auc) / np.sqrt(sizes * (sizes - 1)))))
    return float(rounded(auc, se)), float(rounded(se, se / math.sqrt(2 * len(placed))))


def _area(placements: Floats) -> float:
    """The AUC that a table of placement values implies."""
    return float(np.trapezoid(*placements))


def _concordance_sums(terms: Floats, outcome: Bools) -> ConcordanceSums:
    """`terms` are each patient's part of the concordance, and the placement value as a number of patients."""
    groups = (terms[1, ~outcome], terms[1, outcome])
    return ConcordanceSums(
        concordance=float(rounded(terms[0].sum(), math.hypot(*map(total_se, groups)))),
        non_events=rounded_moments(groups[0]),
        events=rounded_moments(groups[1]),
    )


def _rows(request: CountScores | RankFolds | Concordance, site: Participation) -> Floats:
    """The logits under each model."""
    name = request.scores.name
    rows = folds[0] if (folds := fold_logits(name, site)) else site.logits(name)[None]
    if len(rows) != request.models or (request.models == 1 and request.repeats > 1):
        raise DepartureError("it named a wrong number of models")
    return blurred(rows[:, covered_by(request.scores, request.part, site)], request.scores, request.part, site)


def _key(kind: str, scores: str, part: Part, site: Participation) -> str:
    return f"{kind} in its group/{scores}" if site.is_own_group(part) else f"{kind}/{scores}"


def _by_repeat(by_model: Floats, held_out: Bools, repeats: int) -> Floats:
    """A row for each repeat, with each patient's value under the model that held the patient out."""
    return np.ascontiguousarray(by_model.T[held_out.T].reshape(-1, repeats).T)


def _counts(rows: Floats, edges: Floats) -> RowCounts:
    return RowCounts(counts=np.array([np.bincount(row, minlength=len(edges) + 1) for row in bin_of(rows, edges)]))
