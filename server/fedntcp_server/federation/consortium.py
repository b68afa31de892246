"""The sites of one run, once they have joined and shown that they use the same definitions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from fedntcp_common.io.errors import InputError
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.joining import JoinReply
from fedntcp_common.protocol.requests.site_groups import GroupFacts
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.declarations import Predictor
from fedntcp_common.variables.imputation import ImputationModel
from fedntcp_common.variables.terms import levels_of, parse_term
from fedntcp_server.federation.centroids import CentroidTable
from fedntcp_server.federation.coverage import Coverage
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.site_groups import FormedGroup
from fedntcp_server.results import Role

T = TypeVar("T")


class StudyError(InputError):
    """The study cannot run as written. The text starts with the key at fault; the caller adds the file."""


@dataclass(frozen=True)
class Members:
    """What a run of either type of study knows of its sites."""

    study: Study
    federation: Federation
    join_replies: dict[str, JoinReply]
    training: tuple[str, ...]
    external: tuple[str, ...]
    """Neither holds a site that declined. Where the study fits nothing, every site is external."""
    groups: dict[str, FormedGroup]
    """Everywhere else each stands as one site, under its own name."""

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(sorted(self.training + self.external))

    @cached_property
    def all_training(self) -> Part:
        """The patients of each model's final fit."""
        return Part(sites=self.training)

    @property
    def pools(self) -> dict[Role, tuple[str, ...]]:
        """Those that have a site."""
        pools: dict[Role, tuple[str, ...]] = {"training": self.training, "external": self.external}
        return {role: sites for role, sites in pools.items() if sites}

    @property
    def min_count(self) -> int:
        return self.federation.min_count

    def counted(self, sites: Sequence[str]) -> tuple[str, ...]:
        """Those of the sites that have results of their own."""
        return tuple(site for site in sites if self.join_replies[site].status == "full")

    def reporting(self, sites: Sequence[str]) -> Part:
        """Those of the sites that may describe themselves. A group's results come from masked sums instead."""
        return Part(sites=tuple(site for site in self.counted(sites) if site not in self.groups))

    def groups_among(self, sites: Sequence[str]) -> dict[str, GroupFacts]:
        return {site: facts for site in sites if site in self.groups and (facts := self.groups[site].facts)}

    def masks(self, sites: Sequence[str]) -> bool:
        """Whether a sum over these sites has a mask."""
        return len(sites) > 1 or bool(self.groups_among(sites))

    def judged(self, sites: Sequence[str], grade: int | None = None) -> tuple[str, ...]:
        """Those of the sites that take part in validation. None do unless one may describe itself or all take part."""
        judged = tuple(site for site in sites if grade not in self.join_replies[site].unjudged)
        return judged if len(judged) == len(sites) or self.counted(judged) else ()

    def require_follow_up(self, part: Part, purpose: str) -> None:
        """For what compares risks with the outcomes at the horizon."""
        if all(None in self.join_replies[site].unjudged for site in part.sites):
            raise FitError(
                f"no training site followed enough patients to the horizon to {purpose}. Choose an earlier horizon"
            )

    def why_silent(self, site: str) -> str:
        join_reply = self.join_replies[site]
        rule = f"fewer than {join_reply.min_count} events or fewer than {join_reply.min_count} non-events"
        if self.study.segmentation:
            return f"The site declined: it has fewer than {join_reply.min_count} patients with a CT and a contour."
        if site in self.groups:
            return f"The group declined: {self.groups[site].why_declined}"
        if join_reply.status == "declined":
            return f"The site declined: it has {rule}, or too few patients in all. It can join a group (site_groups)."
        return f"Withheld: the site has {rule}. It adds to training and to pooled results only."


@dataclass(frozen=True)
class Consortium(Members):
    """The members of a toxicity study."""

    study: ToxicityStudy
    coverage: dict[Predictor, Coverage] = field(default_factory=dict)
    centroids: CentroidTable | None = None
    imputation: ImputationModel | None = None
    _shared: dict[type, Any] = field(default_factory=dict)

    def shared(self, kind: type[T]) -> T:
        """The run's one instance of `kind`, in which several models' fits keep what they have in common."""
        instance: T = self._shared.setdefault(kind, kind())
        return instance

    def levels(self, variable: str) -> tuple[str, ...]:
        """The names of a variable's or an indicator's levels; empty for a continuous one."""
        term = parse_term(variable)
        if term.is_indicator:
            return "no", "yes"
        if term.is_plain and all(term.name in self.join_replies[site].binary for site in self.sites):
            return levels_of(term.name, self.study.all_variables) or ("0", "1")
        return levels_of(term.name, self.study.all_variables)
