"""The blinded checks that settle each variable's coverage, before anything is summarised."""

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import MissingAreClose
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.variables.declarations import Predictor, SetAside
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.federation.batching import by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.coverage import Coverage

_SMALL_SHARE = 0.1
_FEW_OF_AN_OUTCOME = "Withheld: the patients without a value include too few events or non-events."


async def coverages(consortium: Consortium) -> dict[Predictor, Coverage]:
    """For every variable of the study. Nothing is asked where no value is missing."""
    study = consortium.study
    found = {predictor: _reported(consortium, predictor) for predictor in study.needs.predictors}
    incomplete = {predictor: own for predictor, own in found.items() if not own.complete}
    if incomplete:
        in_subgroups = {parse_term(variable).predictor("eqd2") for variable in study.subgroups}
        await together(_settle(consortium, own, key in in_subgroups) for key, own in incomplete.items())
        # Of two that are too alike the later gives way, and subgroups have the most to lose.
        await _compare(consortium, dict(sorted(incomplete.items(), key=lambda item: item[0] not in in_subgroups)))
    return found


def _reported(consortium: Consortium, predictor: Predictor) -> Coverage:
    lacking = {site: consortium.join_replies[site].lacking.get(predictor.name) for site in consortium.sites}
    groups = consortium.groups_among(consortium.sites)
    lacking |= {group: "all" for group, facts in groups.items() if not facts.describes(predictor)}
    return Coverage(
        Column(term=predictor.name, dose=predictor.dose or "eqd2"),
        sites=tuple(site for site in consortium.sites if lacking.get(site) != "all"),
        partial=tuple(site for site, who in lacking.items() if who == "some"),
        complete=not any(lacking.values()),
    )


async def _settle(consortium: Consortium, coverage: Coverage, in_subgroups: bool) -> None:
    """Patients are set aside only where the variable's row, or its subgroups, would otherwise show a small count."""
    federation, can_split = consortium.federation, len(coverage.sites) > 1
    in_subgroups &= can_split
    if any(await together(coverage.shows_few(federation, pool, in_subgroups) for pool in consortium.pools.values())):
        by_outcome = in_subgroups or (can_split and _costs_little(consortium, coverage))
        set_aside: SetAside = "by_outcome" if by_outcome else "by_count"
        coverage.column = coverage.column.model_copy(update={"set_aside": set_aside})
    elif any(consortium.join_replies[site].missing.get(coverage.column.term) is None for site in coverage.partial):
        # The pool's number of values, less the other sites', would give the few that a site lacks.
        coverage.column = coverage.column.model_copy(update={"set_aside": "by_count"})
    checked = in_subgroups and coverage.column.set_aside != "by_count"
    if can_split and not checked and await coverage.shows_few(federation, consortium.sites, by_outcome=True):
        coverage.not_by_outcome = _FEW_OF_AN_OUTCOME


def _costs_little(consortium: Consortium, coverage: Coverage) -> bool:
    """Whether setting aside `min_count` of each outcome, at each site with missing values, should take few patients."""
    join_replies, expected = consortium.join_replies, 0.0
    for site in coverage.partial:
        patients, events = join_replies[site].patients or 0, join_replies[site].events or 0
        if (rarer := min(events, patients - events)) < 3 * join_replies[site].min_count or site in consortium.groups:
            return False
        expected += join_replies[site].min_count * patients / rarer
    return expected <= _SMALL_SHARE * sum(join_replies[site].patients or 0 for site in coverage.sites)


async def _compare(consortium: Consortium, incomplete: dict[Predictor, Coverage]) -> None:
    keys = list(incomplete)

    async def with_earlier(at: int) -> list[list[bool]]:
        column, others = incomplete[keys[at]].column, tuple(incomplete[key].column for key in keys[:at])
        checks = (
            MissingAreClose(part=Part(sites=own), column=column, others=others) for own in consortium.pools.values()
        )
        answers = np.array(await together(map(consortium.federation.check, checks)))
        return [list(triple) for triple in answers.any(axis=0).reshape(-1, 3)]

    for at, answers in (await by_key({at: with_earlier(at) for at in range(1, len(keys))})).items():
        own = incomplete[keys[at]]
        for key, (close, close_by_outcome, small_overlap) in zip(keys[:at], answers, strict=True):
            if close and incomplete[key].correlated:
                own.correlated = False
            if close_by_outcome and not (own.not_by_outcome or incomplete[key].not_by_outcome):
                own.not_by_outcome = (
                    f"Withheld: the patients with a value differ from those with one of '{key.name}' "
                    "by too few events or non-events."
                )
            if small_overlap:
                own.not_with.add(key)
