"""What a site checks of the sums around a fit, in a study whose models are all checked.

A study with a model that trusts the coordinator gives it free numbers anyway, so there these checks would stop nothing.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import singledispatch
from typing import Any, TypeVar

from fedntcp_client.gate.certified_scores import check_loss, check_score, check_vouching
from fedntcp_client.study.fits import FollowedLkb
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.replay import replayed
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.comparisons import univariable_check
from fedntcp_common.procedures.term_checks import rare_terms
from fedntcp_common.protocol.requests.base import Request
from fedntcp_common.protocol.requests.ranks import Column, RankMoments, RankTable
from fedntcp_common.protocol.requests.sparseness import TermsAreClose, TermsAreSparse, TermsLackTies
from fedntcp_common.protocol.requests.training import Moments
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.variables.inputs import Inputs

T = TypeVar("T")


@singledispatch
def check(request: Request[Any], site: Participation) -> None:
    """Raises DepartureError. The answers to other requests check them themselves."""


for _check in (check_score, check_loss, check_vouching):
    check.register(_check)


@check.register
def _of_terms(request: TermsAreSparse | TermsAreClose | TermsLackTies, site: Participation) -> None:
    """With knots or exponents of its own, the coordinator could search for a patient's value."""

    def is_univariable(model: str) -> bool:
        return site.fits.spec(model, RegressionSpec).univariable and request == univariable_check(
            site.fits.term_checks(model)
        )

    if isinstance(request, TermsAreSparse) and (request.by_outcome or request.below or request.first_levels):
        needed = _for_any(is_univariable, site.study.models)
    else:
        needed = any(_holds(own, request.inputs) for own in site.fits.checked_inputs())
    if not needed:
        raise DepartureError("it asked for a check of rare terms that the study does not need")


@check.register
def _moments(request: Moments, site: Participation) -> None:
    fits, terms, everyone = site.fits, set(request.inputs.terms), site.run.parts.all_training

    def passed(inputs: Inputs) -> bool:
        if not _holds(inputs, request.inputs):
            return False
        if request.part == everyone:
            return not terms & replayed(rare_terms(fits.totals, request.part, inputs))
        return not terms & fits.checks_of(inputs).tied

    def is_fitted_geud(model: str) -> bool:
        final = fits.at_maximum(model, request.part, "final") if request.part == everyone else None
        fitted = final.model() if isinstance(final, FollowedLkb) else None
        return fitted is not None and fitted.inputs() == request.inputs

    needed = _for_any(passed, fits.checked_inputs()) or _for_any(is_fitted_geud, site.study.models)
    if request.outcome is not None or not needed:
        raise DepartureError("it asked for sums by outcome, or of a term that did not pass the checks for rare terms")


@check.register
def _rank_moments(request: RankMoments, site: Participation) -> None:
    """A selection's, which are exact."""
    if request.kind != RankMoments.kind:
        return
    columns = [own.of if isinstance(own, RankTable) else own for own in request.ranks]
    inputs = Inputs(terms=tuple(column.term for column in columns), dose=columns[0].dose if columns else "eqd2")

    def passed(model: str) -> bool:
        if not site.fits.spec(model, RegressionSpec).max_correlation or site.fits.inputs(model).dose != inputs.dose:
            return False
        scaling = site.fits.scaling(model, request.part, site.fits.inputs(model).terms, inputs.terms)
        return (request.rows, request.patients) in (((), 0), ((0,), scaling.patients))

    plain = columns == [
        Column(term=term, dose=inputs.dose, imputed=bool(site.study.needs.imputed)) for term in inputs.terms
    ]
    if not (plain and request.by_outcome and _for_any(passed, site.study.models)):
        raise DepartureError("it asked for sums of ranks that no selection of the study needs")


def _for_any(passed: Callable[[T], bool], each: Iterable[T]) -> bool:
    for own in each:
        with suppress(DepartureError):  # another model's checks may not have been asked yet
            if passed(own):
                return True
    return False


def _holds(inputs: Inputs, some: Inputs) -> bool:
    return inputs.dose == some.dose and set(some.terms).issubset(inputs.terms)
