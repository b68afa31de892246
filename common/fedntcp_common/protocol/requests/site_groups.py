"""The rounds in which a group's members find out, together, what a single site knows of itself when it joins.

They form a run of their own, among the members alone. Each member verifies the answers, and keeps to them afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Literal, Self

import numpy as np

from fedntcp_common.io.wire import Array
from fedntcp_common.outcomes.observed import Grades
from fedntcp_common.protocol.requests.base import CountCheck, Part, Reply, Shapes, SumRequest
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.site_groups import SiteGroups
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.declarations import Predictor

MOST_UNFOLLOWED_SHARE = 0.1
"""Of a group's patients, those for whom nobody at their own hospital stands in at the horizon."""

Trait = tuple[str, object]
"""A question that the group answers with yes or no, and what it is about."""

_OF_A_PREDICTOR = (
    *("complete", "absent", "missing are close", "missing are close by outcome", "missing are few"),
    *("binary", "binary or 1 and 2", "no zero", "nobody borrows"),
)


class _GroupCheck(CountCheck):
    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class GroupIsSmall(_GroupCheck):
    """Four answers, which `why_too_small` reads."""

    kind = "group_is_small"

    def tables(self) -> tuple[int, int]:
        return 4, 5


class GroupTraits(_GroupCheck):
    """One answer for each of `traits_of` the study."""

    kind = "group_traits"

    traits: int

    def tables(self) -> tuple[int, int]:
        return self.traits, 2 * (1 + len(ExclusionReason))


class GroupIsUnfollowed(CountCheck):
    """Is the sum above zero, of each member's unfollowed patients over `MOST_UNFOLLOWED_SHARE`, less its patients?"""

    kind = "group_is_unfollowed"

    def tables(self) -> tuple[int, int]:
        return 1, 1

    def small_counts(self, min_count: int) -> range:
        return range(1, 2048)


class GroupCounts(Reply):
    """Patient counts: a member's share of the counts of its group of sites, sent only after a check of its size."""

    patients: float
    """The number of patients included."""
    events: float
    """The number of them with the outcome."""
    excluded: float
    """The number of patients left out."""
    exclusions: Array
    """That number for each reason, unless one is small in the group."""
    ineligible: float
    """The number of patients who do not meet the study's criteria, unless it is small in the group."""
    missing: Array
    """How many patients lack each variable, unless that is small in the group, or would give a small count."""
    summed_fractions: float
    """The number of patients whose EQD2 uses the total number of fractions of several plan parts, unless it is small
    in the group."""


class CountGroup(SumRequest[GroupCounts]):
    kind = "count_group"
    reply = GroupCounts
    of_folds = False

    predictors: int

    def shapes(self) -> Shapes:
        return {"exclusions": (len(ExclusionReason),), "missing": (self.predictors,)}


FORMING = frozenset(request.kind for request in (GroupIsSmall, GroupTraits, GroupIsUnfollowed, CountGroup))
"""Like the reply to joining, their answers are fixed at approval, so they are not bounded."""


def why_too_small(answers: Bools) -> Literal["size", "new members", "changes"] | None:
    """The group may have too few events, non-events or members with patients. So may those of its members whose counts
    are not known from an earlier study, unless there are none. Or it differs from an earlier study by a few patients.
    """
    small, new_are_few, none_are_new, changes_are_few = answers.tolist()
    if small:
        return "size"
    return "new members" if new_are_few and not none_are_new else "changes" if changes_are_few else None


def groups_of(study: Study) -> SiteGroups:
    return {} if study.segmentation is not None else study.site_groups


def traits_of(study: ToxicityStudy) -> list[Trait]:
    alone = ("reasons are few", "rest is few", "ineligible are few", "summed are few", "none lost", "few followed")
    return [
        *((name, None) for name in alone),
        *product(_OF_A_PREDICTOR, study.needs.predictors),
        *product(("no exclusion",), ExclusionReason),
        *product(("short shards are few",), (False, True)),
        *product(("grade is absent", "grade is rare"), _grades(study)),
    ]


def trait_checks(study: ToxicityStudy, group: str) -> Iterator[CountCheck]:
    yield GroupTraits(part=Part(sites=(group,)), traits=len(traits_of(study)))
    if study.endpoint.horizon:
        yield GroupIsUnfollowed(part=Part(sites=(group,)))


def _grades(study: ToxicityStudy) -> tuple[int, ...]:
    return tuple(study.endpoint.grades(study.all_variables)) if study.endpoint.family == "ordinal" else ()


@dataclass(frozen=True)
class GroupFacts:
    """What the members and the coordinator know of a group that is large enough."""

    study: ToxicityStudy
    traits: frozenset[Trait]
    is_unfollowed: bool

    @classmethod
    def of(cls, study: ToxicityStudy, answers: list[Bools]) -> Self:
        """From the answers to `trait_checks`."""
        return cls(study, frozenset(compress(traits_of(study), answers[0])), any(own.any() for own in answers[1:]))

    def has(self, trait: str, of: object = None) -> bool:
        return (trait, of) in self.traits

    def describes(self, predictor: Predictor, by_outcome: bool = False) -> bool:
        """Whether its patients with a value can be summarised. A single site would set a few more patients aside."""
        close = "missing are close by outcome" if by_outcome else "missing are close"
        return self.has("complete", predictor) or not self.has(close, predictor)

    def counts_missing(self, predictor: Predictor) -> bool:
        needs = self.study.needs
        if predictor in needs.optional or predictor in needs.imputed:
            return self.has("absent", predictor) or self.describes(predictor)
        excluding = (own for own in needs.predictors if own not in needs.optional and own not in needs.imputed)
        return not (self.has("rest is few") or any(self.has("missing are few", own) for own in excluding))

    @cached_property
    def _like_its_grades(self) -> Grades | None:
        """Made-up patients: two for each of the group's common grades, and one for each rare one."""
        if not (grades := _grades(self.study)):
            return None
        counts = [0 if self.has("grade is absent", own) else 2 - self.has("grade is rare", own) for own in grades]
        values = np.repeat(grades, counts)
        return Grades(values >= self.study.endpoint.verdict_grade(self.study.all_variables), values, values)

    @property
    def joins_grades(self) -> bool:
        return bool(self._like_its_grades and self._like_its_grades.coarsened(2).is_coarse)

    def coarsened(self, own: Grades) -> Grades:
        """A member's grades, joined as they would be if the group were one site."""
        assert self._like_its_grades
        joined, at = self._like_its_grades.coarsened(2), np.searchsorted(self._like_its_grades.lowest, own.lowest)
        return Grades(own.event, joined.lowest[at], joined.highest[at])

    @cached_property
    def unjudged(self) -> tuple[int | None, ...]:
        if grades := self._like_its_grades:
            others = self.study.endpoint.other_grades(self.study.all_variables)
            return tuple(grade for grade in others if not grades.can_be_judged(2, grade))
        return (None,) if self.is_unfollowed or (self.has("few followed") and not self.has("none lost")) else ()
