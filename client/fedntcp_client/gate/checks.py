"""What a site checks of the sums around a fit, in a study whose models are all checked.

A study with a model that trusts the coordinator gives it free numbers anyway, so there these checks would stop nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import singledispatch
from typing import Any

from fedntcp_client.gate.certified_scores import check_loss, check_score, check_vouching
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.replay import replayed
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.term_checks import rare_terms
from fedntcp_common.protocol.requests.base import Request
from fedntcp_common.protocol.requests.ranks import Column, RankMoments, RankTable
from fedntcp_common.protocol.requests.sparseness import TermsAreSparse
from fedntcp_common.protocol.requests.training import Moments
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.variables.inputs import Inputs


@singledispatch
def check(request: Request[Any], site: Participation) -> None:
    """Raises DepartureError. The answers to other requests check them themselves."""


for _check in (check_score, check_loss, check_vouching):
    check.register(_check)


@check.register
def _terms_are_sparse(request: TermsAreSparse, site: Participation) -> None:
    if request.by_outcome or request.below:
        raise DepartureError("it asked for a check of rare terms that the study does not need")


@check.register
def _moments(request: Moments, site: Participation) -> None:
    fits, terms = site.fits, set(request.inputs.terms)

    def passed(model: str) -> bool:
        if request.part == site.run.parts.all_training:
            return not terms & replayed(rare_terms(fits.totals, request.part, fits.inputs(model)))
        return not terms & fits.term_checks(model).tied

    if request.outcome is not None or not _for_some_model(passed, request.inputs, site):
        raise DepartureError("it asked for sums by outcome, or of a term that did not pass the checks for rare terms")


@check.register
def _rank_moments(request: RankMoments, site: Participation) -> None:
    """A selection's, which are exact."""
    if request.kind != RankMoments.kind:
        return
    columns = [own.of if isinstance(own, RankTable) else own for own in request.ranks]
    inputs = Inputs(terms=tuple(column.term for column in columns), dose=columns[0].dose if columns else "eqd2")

    def passed(model: str) -> bool:
        if not site.fits.spec(model, RegressionSpec).max_correlation:
            return False
        scaling = site.fits.scaling(model, request.part, site.fits.inputs(model).terms, inputs.terms)
        return (request.rows, request.patients) in (((), 0), ((0,), scaling.patients))

    plain = columns == [
        Column(term=term, dose=inputs.dose, imputed=bool(site.study.needs.imputed)) for term in inputs.terms
    ]
    if not (plain and request.by_outcome and _for_some_model(passed, inputs, site)):
        raise DepartureError("it asked for sums of ranks that no selection of the study needs")


def _for_some_model(passed: Callable[[str], bool], inputs: Inputs, site: Participation) -> bool:
    for model in _models_with(inputs, site):
        with suppress(DepartureError):  # another model's checks may not have been asked yet
            if passed(model):
                return True
    return False


def _models_with(inputs: Inputs, site: Participation) -> Iterator[str]:
    for model, spec in site.study.models.items():
        own = site.fits.inputs(model) if isinstance(spec, RegressionSpec) else None
        if own and own.dose == inputs.dose and set(inputs.terms).issubset(own.terms):
            yield model
