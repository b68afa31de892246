"""What a site checks before it adds to a validation or to the cohort table, in every study.

A table or a group needs a blinded check that the site has seen pass. What follows from a histogram cannot be derived
here, since histograms stay with the coordinator. It is checked for its form, and may be sent only once.
"""

from collections.abc import Sequence
from functools import lru_cache, singledispatch
from typing import Any

import numpy as np

from fedntcp_client.answers.stored_scores import verified
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.run import key_of
from fedntcp_common.protocol.requests.base import CountCheck, Part, Request
from fedntcp_common.protocol.requests.cohort_table import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    DescribeAtSite,
    LevelsAreSmall,
    SetsAreClose,
    SpreadIsSparse,
    SumValues,
)
from fedntcp_common.protocol.requests.discrimination import (
    PLACEMENT_POINTS,
    PLACEMENT_STEP,
    CompareConcordance,
    Concordance,
    CountScores,
    RankFolds,
)
from fedntcp_common.protocol.requests.ranks import Column, CountBins, DescribeRanks, Histogram, RankTable
from fedntcp_common.protocol.requests.risk_groups import (
    POOLED_GROUP_COUNTS,
    Cut,
    CutsAreClose,
    CutsAreNested,
    GapsAreSmall,
    GroupsAreSmall,
    GroupTotals,
)
from fedntcp_common.protocol.requests.scoring import CalibrationResiduals, Scores, ScoreTotals, is_repeat_name
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.calibration import bases
from fedntcp_common.statistics.ranks import HISTOGRAM_BINS, MAX_ZOOMS
from fedntcp_common.study.privacy import MOST_FEW_RISKS
from fedntcp_common.variables.terms import levels_of, parse_term

_FAILED = "it asked for a table or a group whose check for small counts it had skipped, or which had failed"
_AGAIN = "it asked again, in another way, for what the site may answer only once"
_MALFORMED = "it sent a table of ranks that is malformed"


def check_release(request: Request[Any], site: Participation) -> None:
    """Raises DepartureError."""
    named = request.of if isinstance(request, SetsAreClose) else (getattr(request, "category", None),)
    if any(isinstance(own, Category) and own.levels != _levels(own.variable, site) for own in named):
        raise DepartureError("it gave a variable another number of levels than the study does")
    if isinstance(request, CalibrationResiduals | GroupTotals) and request.weighted != bool(
        site.study.endpoint.horizon
    ):
        raise DepartureError("it took the outcome for another kind than the study's")
    _check(request, site)


@singledispatch
def _check(request: Request[Any], site: Participation) -> None:
    """The other requests hold no free number, or belong to a fit."""


@_check.register
def _compare_concordance(request: CompareConcordance, site: Participation) -> None:
    if not site.is_own_group(request.part):
        _require_pool(request.part, site)


@_check.register
def _count_levels(request: CountLevels, site: Participation) -> None:
    _require_levels(request.part, request.category, request.by_outcome, site)
    of_one_pool = not request.by_outcome and site.pool.issuperset(request.part.sites)
    if site.is_own_group(request.part) and not request.by_outcome and len(site.pool) > 1:
        site.run.once(key_of("levels of its group", request.category.column), request, _AGAIN)
    else:
        site.run.once(key_of("levels", request.category.column, request.by_outcome, of_one_pool), request, _AGAIN)
    _require_nested(request.part, request.category, request.by_outcome, site)


@_check.register
def _sum_values(request: SumValues, site: Participation) -> None:
    by_outcome = request.outcome is not None
    _require_passed(SpreadIsSparse(part=request.part, column=request.column, by_outcome=by_outcome), site)
    _require_covered(request.column, request.part, by_outcome, site)
    site.run.once(
        key_of("values", request.column, by_outcome, not by_outcome and site.is_own_group(request.part)),
        request.part,
        _AGAIN,
    )


@_check.register
def _count_levels_at_site(request: CountLevelsAtSite, site: Participation) -> None:
    _keep_covering(request.category.column, site)
    _require_nested(request.part, request.category, False, site)


@_check.register
def _describe_at_site(request: DescribeAtSite, site: Participation) -> None:
    _keep_covering(request.column, site)


@_check.register
def _sets_are_close(request: SetsAreClose, site: Participation) -> None:
    if isinstance(column := request.of[0], Column) and len(request.of) == 1:
        site.run.at_most(8, key_of("missing", column.term, column.dose), request.model_dump_json(), _AGAIN)


@_check.register
def _describe_ranks(request: DescribeRanks, site: Participation) -> None:
    columns = [own.of if isinstance(own, RankTable) else own for own in request.ranks]
    for column in columns:
        _keep_covering(column, site)
    incomplete = [column for column in columns if not site.covered(column).all()]
    if request.by_outcome and incomplete:
        if len(incomplete) > 1:
            raise DepartureError(_FAILED)
        _require_covered(incomplete[0], request.part, True, site)
    site.run.once(key_of("correlations", *columns), request, _AGAIN)


@_check.register
def _histogram(request: Histogram, site: Participation) -> None:
    grids = 1 + MAX_ZOOMS
    if isinstance(request.of, Scores):
        _require_scores(request.of, request.part, site)
    else:
        grids = 2 * grids + 1  # for the cohort table, for a selection, and for the training sites' quartiles
    of_group = isinstance(request.of, Scores) and site.is_own_group(request.part)
    site.run.at_most(grids, key_of("grid", request.of, of_group), request.model_dump_json(), _AGAIN)


@_check.register
def _count_bins(request: CountBins, site: Participation) -> None:
    _require_edges(request.edges)
    site.run.at_most(2, key_of("bins", request.of), request.key().hex(), _AGAIN)


@_check.register
def _score_totals(request: ScoreTotals, site: Participation) -> None:
    _require_scores(request.scores, request.part, site)


@_check.register
def _ranked(request: CountScores | RankFolds | Concordance, site: Participation) -> None:
    _require_scores(request.scores, request.part, site)
    _require_edges(request.edges)
    if isinstance(request, Concordance):
        pooled = verified(ScoreTotals(part=request.part, scores=request.scores), site)
        _require_placements(request.placements, pooled.events / pooled.patients)
    site.run.once(key_of(request.kind, request.scores, site.is_own_group(request.part)), request, _AGAIN)


@_check.register
def _calibration_residuals(request: CalibrationResiduals, site: Participation) -> None:
    sums, columns = verified(ScoreTotals(part=request.part, scores=request.scores), site), request.basis.columns
    shapes = (request.coefficients.shape, request.directions.shape)
    if request.basis not in bases(sums.patients, sums.events, *sums.logit) or shapes != ((columns,), (columns,) * 2):
        raise DepartureError("it asked for a calibration curve that does not follow from the sites' totals")
    key = key_of("calibration", request.scores, request.basis.shape, site.is_own_group(request.part))
    site.run.once(key, request, _AGAIN)


@_check.register
def _groups_are_small(request: GroupsAreSmall, site: Participation) -> None:
    if request.within:
        _require_scores(request.within, request.part, site)
    elif [cut.logit for cut in request.cuts] != [
        site.study.threshold_logit
    ]:  # that table is checked for some sites too
        _require_pool(request.part, site)
    _require_few_cuts(request.cuts, request.within, site, site.is_own_group(request.part))


@_check.register
def _of_cuts(request: CutsAreNested | CutsAreClose | GapsAreSmall, site: Participation) -> None:
    _require_pool(request.part, site)
    _require_few_cuts(request.cuts, None, site)
    if isinstance(request, GapsAreSmall):
        nested = _answers(CutsAreNested(part=request.part, cuts=request.cuts), site).reshape(len(request.cuts), -1)
        names, pairs = np.array([cut.name for cut in request.cuts]), request.pairs
        valid = pairs.dtype.kind == "i" and pairs.shape[1:] == (2,) and np.isin(pairs, range(len(names))).all()
        if not (valid and (nested.T & (names[:, None] != names))[tuple(pairs.T)].all()):
            raise DepartureError("it asked about the patients between boundaries that are not nested")
    text = request.model_dump_json() if isinstance(request, CutsAreClose) else request
    site.run.once(key_of(request.kind), text, _AGAIN)


@_check.register
def _group_totals(request: GroupTotals, site: Participation) -> None:
    _require_pool(request.part, site)
    merges = set(request.cuts) <= set(request.checked) and len({cut.name for cut in request.checked}) <= 1
    if not (merges or request.cuts == request.checked):
        raise DepartureError(_FAILED)
    if request.cuts:
        _require_passed(GroupsAreSmall(part=request.part, cuts=request.checked), site)
    if is_repeat_name(request.name):
        if request.cuts != (Cut(name=request.name, logit=site.study.threshold_logit),):
            raise DepartureError(_FAILED)
    elif request.cuts:
        if (text := site.run.recall(key_of(CutsAreClose.kind))) is None:
            raise DepartureError(_FAILED)
        check = _close_cuts(text)
        apart = {cut for cut, close in zip(check.cuts, _answers(check, site), strict=True) if not close}
        if not apart.issuperset(request.cuts):
            raise DepartureError(_FAILED)
    site.run.once(key_of("groups", request.name), request, _AGAIN)


_close_cuts = lru_cache(maxsize=4)(CutsAreClose.model_validate_json)


def _levels(variable: str, site: Participation) -> int:
    term = parse_term(variable)
    return 2 if term.is_indicator else len(levels_of(term.name, site.study.all_variables)) or 2


def _answers(check: CountCheck, site: Participation) -> Bools:
    if (answers := site.totals.small(check)) is None:
        raise DepartureError(_FAILED)
    return answers


def _passed(check: CountCheck, site: Participation) -> bool:
    if (answers := site.totals.small(check)) is None:
        return False
    return not (check.any_close(answers) if isinstance(check, SetsAreClose) else answers.any())


def _require_passed(check: CountCheck, site: Participation) -> None:
    if not _passed(check, site):
        raise DepartureError(_FAILED)


def _require_pool(part: Part, site: Participation) -> None:
    if not site.is_validation_pool(part):
        raise DepartureError("it asked for a sum over only some of the sites that are validated together")


def _require_levels(part: Part, category: Category, by_outcome: bool, site: Participation) -> None:
    _require_passed(LevelsAreSmall(part=part, category=category, by_outcome=by_outcome), site)
    if by_outcome:
        _require_passed(SetsAreClose(part=part, of=(category,)), site)
    _require_covered(category.column, part, by_outcome, site)


def _require_nested(part: Part, category: Category, by_outcome: bool, site: Participation) -> None:
    """Two tables that merge a small level with different ones would give its count, unless a finer table has passed."""
    key = key_of("merged", category.variable, category.dose)
    earlier = [Category.model_validate_json(text) for text in site.run.recall_all(key)]
    if not all(set(category.merged).issuperset(own.merged) for own in (earlier[:1] if by_outcome else earlier)):
        raise DepartureError("it merged the levels of a variable in two ways that would give a small count")
    if by_outcome and earlier and earlier[0] != category:
        _require_passed(LevelsAreSmall(part=part, category=earlier[0], by_outcome=False), site)
    if not (by_outcome and earlier):
        site.run.at_most(3, key, category.model_dump_json(), _AGAIN)


def _require_covered(column: Column, part: Part, by_outcome: bool, site: Participation) -> None:
    """The patients without a value follow by subtraction, so they need a check too, unless enough are set aside."""
    _keep_covering(column, site)
    inside = site.covered(column)
    if inside.all() or not inside.any() or column.set_aside in ("by_outcome", None if by_outcome else "by_count"):
        return
    if site.group and not by_outcome:  # it covers nobody unless its own check has passed
        return
    checks = map(SetsAreClose.model_validate_json, site.run.recall_all(key_of("missing", column.term, column.dose)))
    if not any(
        check.by_outcome >= by_outcome and set(check.part.sites) <= set(part.sites) and _passed(check, site)
        for check in checks
        if check.of == (column,)
    ):
        raise DepartureError(_FAILED)


def _keep_covering(column: Column, site: Participation) -> None:
    site.run.once(key_of("set aside", column.term, column.dose), column.set_aside, _AGAIN)


def _require_scores(scores: Scores, part: Part, site: Participation) -> None:
    if scores.subgroup or not site.is_own_group(part):
        _require_pool(part, site)
    if (subgroup := scores.subgroup) is None or site.run.recall(key_of("subgroup", subgroup)):
        return
    levels = _levels(subgroup.variable, site)
    if subgroup.variable not in site.study.subgroups or subgroup.level not in range(levels):
        raise DepartureError("it asked for a subgroup that is not in the study")
    own = Category(variable=subgroup.variable, dose="eqd2", levels=levels, set_aside=subgroup.set_aside)
    _require_passed(LevelsAreSmall(part=part, category=own, by_outcome=True), site)
    _require_passed(SetsAreClose(part=part, of=(own,)), site)
    _keep_covering(own.column, site)
    for other in map(Category.model_validate_json, site.run.recall_all("subgroups")):
        if other != own:
            pair = sorted((own, other), key=lambda category: site.study.subgroups.index(category.variable))
            _require_passed(SetsAreClose(part=part, of=tuple(pair)), site)
    site.run.at_most(len(site.study.subgroups), "subgroups", own.model_dump_json(), _AGAIN)
    site.run.once(key_of("subgroup", subgroup), "passed", _AGAIN)


def _require_few_cuts(cuts: Sequence[Cut], within: Scores | None, site: Participation, of_group: bool = False) -> None:
    """Each check says a little about the outcomes near its boundaries, so the boundaries must not wander."""
    for cut in cuts:
        if cut.logit != site.study.threshold_logit:
            most = MOST_FEW_RISKS - 1 + (0 if within else max(POOLED_GROUP_COUNTS) - 1)
            site.run.at_most(most, key_of("cuts", cut.name, within, bool(within and of_group)), repr(cut.logit), _AGAIN)


def _require_edges(edges: Floats) -> None:
    if not (edges.ndim == 1 and len(edges) < HISTOGRAM_BINS and np.isfinite(edges).all() and all(np.diff(edges) >= 0)):
        raise DepartureError(_MALFORMED)


def _require_placements(table: Floats, rate: float) -> None:
    """The events below a percentile and the non-events below it add up to that percentile, so neither can jump."""
    if table.shape != (2, PLACEMENT_POINTS):
        raise DepartureError(_MALFORMED)
    below = np.array([1 - table[0], table[1]])
    shares = np.array([rate, 1 - rate]) @ below
    coarse = (table % PLACEMENT_STEP == 0).all() and (below[:, 0] == 0).all() and (below[:, -1] == 1).all()
    adds_up = (np.abs(shares - np.linspace(0, 1, PLACEMENT_POINTS)) <= PLACEMENT_STEP).all()
    if not (coarse and adds_up and (np.diff(below) >= 0).all()):
        raise DepartureError(_MALFORMED)
