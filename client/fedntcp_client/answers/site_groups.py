"""A member's share of the checks and counts that form its group of sites.

A table's answer is yes if one of its cells adds up to a count from 1 to below `min_count`. Other questions are put in
that form: `_Cells` has them.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.study.group import Group
from fedntcp_client.study.participation import Participation
from fedntcp_common.outcomes.observed import Grades, Times
from fedntcp_common.protocol.requests.base import Counts
from fedntcp_common.protocol.requests.site_groups import (
    MOST_UNFOLLOWED_SHARE,
    CountGroup,
    GroupCounts,
    GroupIsSmall,
    GroupIsUnfollowed,
    GroupTraits,
    Trait,
    traits_of,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.study.exclusions import ExclusionReason

_NEVER_SMALL = 10_000
_OTHER_CHECKS = "it asked about this site's group in another way than the study does"


class _Cells:
    def __init__(self, group: Group) -> None:
        self._first = group.is_first

    def none(self, count: float) -> list[int]:
        return [_NEVER_SMALL * bool(count) + self._first]

    def too_few(self, count: int) -> list[int]:
        return [count, *self.none(count)]

    def one_member(self, has_any: bool) -> list[int]:
        return [_NEVER_SMALL * has_any - (_NEVER_SMALL - 1) * self._first]


def _table(cells: list[int], width: int) -> list[int]:
    return cells + [0] * (width - len(cells))


def _group(site: Participation) -> Group:
    assert site.group, "the gate admits these requests only at a member"
    return site.group


@answer.register
def _group_is_small(request: GroupIsSmall, site: Participation) -> Counts:
    cells, events, patients = _Cells(_group(site)), int(site.outcome.sum()), len(site.outcome)
    whole = [*cells.too_few(events), *cells.too_few(patients - events), *cells.one_member(patients > 0)]
    new_events, new_others = (0, 0) if site.approval.counted_before else (events, patients - events)
    new = [*cells.too_few(new_events), *cells.too_few(new_others)]
    tables = (whole, new, cells.none(new_events + new_others), [site.approval.changed])
    return Counts(cells=np.array([_table(own, request.tables()[1]) for own in tables]))


@answer.register
def _group_is_unfollowed(request: GroupIsUnfollowed, site: Participation) -> Counts:
    group, outcomes = _group(site), site.cohort.outcomes
    group.require_size(site.totals)
    censoring = outcomes.judged().censoring if outcomes else None
    excess = math.ceil((censoring.unfollowed if censoring else 0) / MOST_UNFOLLOWED_SHARE - len(site.outcome) - 1e-9)
    most = max(request.small_counts(site.min_count)) // len(group.members)
    return Counts(cells=np.array([[min(max(excess, -most), most)]]))


@answer.register
def _group_traits(request: GroupTraits, site: Participation) -> Counts:
    (group := _group(site)).require_size(site.totals)
    if request.traits != len(traits := traits_of(site.study)):
        raise DepartureError(_OTHER_CHECKS)
    cells = _Cells(group)
    found = dict((*_of_patients(site, cells), *_of_outcomes(site, cells), *_of_predictors(site, cells)))
    return Counts(cells=np.array([_table(found.get(own, cells.none(0)), request.tables()[1]) for own in traits]))


def _of_patients(site: Participation, cells: _Cells) -> Iterator[tuple[Trait, list[int]]]:
    cohort, reasons = site.cohort, _reasons(site.cohort)
    yield ("ineligible are few", None), [len(cohort.ineligible)]
    yield ("summed are few", None), [cohort.summed_fractions]
    yield ("reasons are few", None), [reasons[reason] for reason in ExclusionReason]
    yield from ((("no exclusion", reason), cells.none(reasons[reason])) for reason in ExclusionReason)
    # What is left of the patients who are excluded, in all or for a reason, once the missing values are taken away.
    lacking, rest = list(cohort.excluded_without.values()), []
    for reason in (None, *ExclusionReason):
        excluded = {own.patient_id for own in cohort.exclusions if reason in (None, own.reason)}
        rest += [len(excluded) - sum(len(own & excluded) for own in lacking), len(excluded.difference(*lacking))]
    yield ("rest is few", None), rest


def _of_outcomes(site: Participation, cells: _Cells) -> Iterator[tuple[Trait, list[int]]]:
    for outcome in (False, True):
        count = int((site.outcome == outcome).sum())
        yield ("short shards are few", outcome), [count if count < site.min_count else 0]
    if isinstance(times := site.cohort.outcomes, Times) and (censoring := times.judged().censoring):
        followed = ~censoring.lost & ~times.event & (times.time >= times.horizon)
        yield ("none lost", None), cells.none(censoring.lost.sum() + censoring.unfollowed)
        yield ("few followed", None), cells.too_few(int(followed.sum()))
    if site.study.endpoint.family == "ordinal":
        grades = site.cohort.outcomes.lowest if isinstance(site.cohort.outcomes, Grades) else np.zeros(0)
        for grade in site.study.endpoint.grades(site.study.all_variables):
            yield ("grade is absent", grade), cells.none(count := int((grades == grade).sum()))
            yield ("grade is rare", grade), [count]


def _of_predictors(site: Participation, cells: _Cells) -> Iterator[tuple[Trait, list[int]]]:
    borrowed = [own.predictor for own in site.imputer.borrowed]
    for predictor, values in site.cohort.columns.items():
        missing = np.isnan(values)
        distinct = set(values[~missing].tolist())
        # Nor may the patients with a value be one member's, or differ from some whole members by a few.
        alone = cells.one_member(bool(distinct))
        close = [cells.too_few(_smaller_side(own)) for own in (missing, missing[site.outcome], missing[~site.outcome])]
        traits = {
            "complete": cells.none(missing.sum()),
            "absent": cells.none(len(distinct)),
            "missing are close": alone + close[0],
            "missing are close by outcome": alone + close[1] + close[2],
            "missing are few": [len(site.cohort.excluded_without.get(predictor.name, ()))],
            "binary": cells.none(not distinct <= {0, 1}),
            "binary or 1 and 2": cells.none(not (distinct <= {0, 1} or distinct <= {1, 2})),
            "no zero": cells.none(0 in distinct),
            "nobody borrows": cells.none(predictor in borrowed),
        }
        yield from (((name, predictor), own) for name, own in traits.items())


@answer.register
def _count_group(request: CountGroup, site: Participation) -> GroupCounts:
    cohort, facts = site.cohort, _group(site).facts(site.study, site.totals)
    if request.predictors != len(predictors := site.study.needs.predictors):
        raise DepartureError(_OTHER_CHECKS)
    reasons = _reasons(cohort)
    missing = [
        np.isnan(cohort.columns[own]).sum() + len(cohort.excluded_without.get(own.name, ())) for own in predictors
    ]
    return GroupCounts(
        patients=len(site.outcome),
        events=site.outcome.sum(),
        excluded=len(cohort.exclusions),
        exclusions=np.array([0 if facts.has("reasons are few") else reasons[reason] for reason in ExclusionReason]),
        ineligible=0 if facts.has("ineligible are few") else len(cohort.ineligible),
        missing=np.where([facts.counts_missing(own) for own in predictors], missing, 0),
        summed_fractions=0 if facts.has("summed are few") else cohort.summed_fractions,
    )


def _reasons(cohort: Cohort) -> Counter[ExclusionReason]:
    return Counter(exclusion.reason for exclusion in cohort.exclusions)


def _smaller_side(chosen: Bools) -> int:
    return int(min(chosen.sum(), (~chosen).sum()))
