"""Sums over follow-up time: for a baseline hazard, for cumulative incidence, and for the order of the events."""

import math

import numpy as np

from fedntcp_client.answers.discrimination import own_orders
from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import covered_by, groups_key, stored_array
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.replay import replayed
from fedntcp_client.study.run import key_of
from fedntcp_common.outcomes.intervals import ranges_of, steps_to, time_at
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.outcomes.observed import COMPETING, Times
from fedntcp_common.procedures.incidence import CurvePlan
from fedntcp_common.protocol.requests.base import Counts
from fedntcp_common.protocol.requests.follow_up import (
    EventsAreFew,
    Exposure,
    ExposureSums,
    IncidenceSums,
    SumIncidence,
)
from fedntcp_common.protocol.requests.scoring import HorizonSums, HorizonTotals
from fedntcp_common.protocol.rounds import DepartureError, RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.rounding import rounded, rounded_moments, rounded_total
from fedntcp_common.statistics.survival import concordant_pairs, hazard_slope

_OTHER_CURVES = "it asked for other curves than those that the checks for small counts allow"


@answer.register
def _events_are_few(request: EventsAreFew, site: Participation) -> Counts:
    times = _times(site)
    for_baseline = request.part == site.run.parts.all_training and not request.scores
    if request.steps != steps_to(times.horizon) or (
        (request.finely or request.cause == COMPETING) and not for_baseline
    ):
        raise DepartureError("it asked about other intervals of time than the study's")
    if request.apart is not None:
        site.run.once("curves", repr(request.apart), _OTHER_CURVES)
    if request.scores:
        site.run.once(key_of("curves", request.scores), repr(request.starts), _OTHER_CURVES)
    events = np.sort(times.time[_members(request, site) & (times.status == request.cause)])
    limits = [[time_at(step, times.horizon) for step in own] for own in ranges_of(request.steps, request.finely)]
    return Counts(cells=np.diff(np.searchsorted(events, limits, side="right")))


@answer.register
def _exposure(request: Exposure, site: Participation) -> ExposureSums:
    fit, ends, baseline = site.fits.for_exposure(request.fit)
    if (request.part, request.intervals) != (fit.start.part, len(ends)):
        raise DepartureError("it asked for other sums than those of a fit's baseline")
    rows, designs = site.rows(request.part), site.designs(fit.inputs, request.part)
    times, limits = _times(site).only(rows.index), np.r_[0, ends]
    ratios = np.mean([np.exp(design @ fit.slopes - fit.centre)[rows.index] for design in designs], axis=0)
    spent = np.minimum(times.time[:, None], limits)
    if baseline:  # in units of its cumulative hazard
        spent = baseline.hazard_parts(np.zeros(0), spent)[1]
    events = _events_between(limits, times.time[times.status == fit.cause])
    return ExposureSums(events=events, exposure=ratios @ np.diff(spent))


@answer.register
def _incidence(request: SumIncidence, site: Participation) -> IncidenceSums:
    check, times = request.check, _times(site)
    site.judged()
    if request not in _planned_curves(request, site) or not (site.status == "full" or len(request.part.sites) > 1):
        raise DepartureError(_OTHER_CURVES)
    members, ends = _members(check, site), [time_at(end, times.horizon) for end in request.ends]
    _events_between(np.r_[0, ends], times.time[members & times.event])
    at_risk = np.array([(members & (times.time >= end)).sum() for end in ends])
    return IncidenceSums(
        shares=np.array([Times.of(times.time, times.status, end).judged().share_sums(members) for end in ends]),
        at_risk=site.coarse_counts(at_risk),
    )


@answer.register
def _horizon_totals(request: HorizonTotals, site: Participation) -> HorizonSums:
    of_group = site.is_own_group(request.part) and not request.scores.subgroup
    if not (of_group or sorted(request.part.sites) == site.judging(None)):
        raise DepartureError("it asked for a sum over only some of the sites that are validated together")
    if request.scores.subgroup and not site.run.recall(key_of("subgroup", request.scores.subgroup)):
        raise DepartureError("it asked for a subgroup whose check for small counts it had skipped")
    chosen = covered_by(request.scores, request.part, site)
    if chosen.all():
        return site_horizon_sums(request.scores.name, request.ranked_by, site)
    return _horizon_sums(request.scores.name, request.ranked_by, chosen, site)


def site_horizon_sums(name: str, ranked_by: str, site: Participation) -> HorizonSums:
    """The site's own metrics and the pooled ones share them."""
    if (sums := site.worked_out.get(key := ("horizon", name, ranked_by))) is None:
        sums = site.worked_out[key] = _horizon_sums(name, ranked_by, np.ones_like(site.outcome), site)
    assert isinstance(sums, HorizonSums)
    return sums


def _horizon_sums(name: str, ranked_by: str, chosen: Bools, site: Participation) -> HorizonSums:
    times, logits, judged = _times(site).only(chosen), site.logits(name)[chosen], site.judged(None, chosen)
    assert judged.censoring
    observed = judged.terms(judged.event)
    return HorizonSums(
        events=judged.event.sum(),
        observed=rounded_moments(observed),
        residual_squares=rounded_total((observed - expit(logits)) ** 2),
        unfollowed=float(rounded(judged.censoring.unfollowed, 4 * site.min_count)),
        slope=_slope_sums(logits, times, judged),
        c_index=_c_index_sums(own_orders(ranked_by, site)[:, chosen], times)
        * site.weight_in_means ** np.array([1, 1, 2]),
    )


def _slope_sums(logits: Floats, times: Times, judged: Judged) -> Floats:
    if not (judged.event.any() and judged.censoring):
        return np.zeros(2)
    slope, information = hazard_slope(
        np.log(np.logaddexp(0, logits)),
        np.minimum(times.time, times.horizon),
        times.event,
        (times.status == COMPETING) & (times.time < times.horizon),
        judged.censoring.uncensored_before,
    )
    if not information:
        return np.zeros(2)
    weight = float(rounded(information, information / math.sqrt(len(logits))))
    return np.array([weight * rounded(slope, information**-0.5), weight])


def _c_index_sums(orders: Floats, times: Times) -> Floats:
    """A patient with a competing event never has the event, and so outlasts everyone."""
    patients, event = len(times.time), (times.status > 0) & (times.status != COMPETING)
    if not event.any():
        return np.zeros(3)
    time = np.where(times.status == COMPETING, np.inf, times.time)
    concordant, comparable = np.mean([concordant_pairs(row, time, event) for row in orders], axis=0)
    if not comparable.any():
        return np.zeros(3)
    index = concordant.sum() / comparable.sum()
    se = 2 * float(np.linalg.norm(concordant - index * comparable)) / comparable.sum()
    index, se = rounded([index, se], [max(se, 0.01 / patients), se / math.sqrt(2 * patients)])
    # An exact weight would give the number of patients at the sites that have no event.
    weight = rounded(patients, max(patients / 4, 16))
    return np.array([weight * index, weight, (weight * se) ** 2])


def _planned_curves(request: SumIncidence, site: Participation) -> list[SumIncidence]:
    """Those of its kind: the pool's, the sites' or the risk groups'."""
    check, judged = request.check, tuple(site.judging(None))
    plan = CurvePlan(site.fits.totals, steps_to(_times(site).horizon), tuple(sorted(site.pool)), judged, request.apart)
    if not set(request.apart) <= set(judged) or not (pooled := replayed(plan.pooled())):
        return []
    if check.scores:
        return list(replayed(plan.by_risk(pooled, check.scores, check.starts)).values())
    return [pooled] if check.apart is not None else list(replayed(plan.by_site(pooled)).values())


def _events_between(limits: Floats, event_times: Floats) -> Ints:
    """The ledger learns of them."""
    events = np.diff(np.searchsorted(np.sort(event_times), limits, side="right"))
    note_sizes(events.tolist())
    return events


def _members(check: EventsAreFew, site: Participation) -> Bools:
    if not check.scores:
        return np.ones_like(site.outcome)
    released = stored_array(groups_key(check.scores, check.part), site)
    return site.selected(np.isin((released[:, None] >= check.starts).sum(axis=1), check.groups))


def _times(site: Participation) -> Times:
    if not isinstance(times := site.outcomes, Times):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    return times
