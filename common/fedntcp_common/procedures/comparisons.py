"""The smaller models that a final regression is tested against."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.term_checks import TermChecks, sparse_terms
from fedntcp_common.protocol.requests.sparseness import TermsAreSparse
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.terms import parse_term


class Reduction(NamedTuple):
    kind: Literal["non-linearity", "interaction", "added to offset"]
    of: str | None
    """A spline or an interaction. None stands for all terms of the kind."""
    dropped: tuple[str, ...]


def reductions(spec: RegressionSpec, variables: Mapping[str, Variable], terms: tuple[str, ...]) -> Iterator[Reduction]:
    """`terms` are the final fit's. The non-linearity of a spline includes that of its interactions."""
    splines: dict[str, list[str]] = {}
    for term in terms:
        for factor in (own for own in parse_term(term).factors if own.column):
            splines.setdefault(replace(factor, column=0).text, []).append(term)
    yield from (Reduction("non-linearity", name, tuple(own)) for name, own in splines.items())
    if len(splines) > 1:
        curved = {term for own in splines.values() for term in own}
        yield Reduction("non-linearity", None, tuple(term for term in terms if term in curved))
    for name, own in spec.terms_by_predictor(variables).items():
        if parse_term(own[0]).times and (used := tuple(term for term in terms if term in own)):
            yield Reduction("interaction", name, used)
    if spec.offset and terms:
        yield Reduction("added to offset", None, terms)


def univariable_check(term_checks: TermChecks) -> TermsAreSparse:
    """The fit of one 0/1 term spells out its table by outcome, so that table must have no small count."""
    return TermsAreSparse(
        part=term_checks.all_training, inputs=term_checks.usable.inputs, by_outcome=True, first_levels=True
    )


async def alone(
    spec: RegressionSpec, variables: Mapping[str, Variable], term_checks: TermChecks
) -> dict[str, tuple[str, ...]]:
    """The terms of each univariable fit; none where it is withheld. An interaction has no meaning by itself."""
    sparse = await sparse_terms(term_checks.totals, univariable_check(term_checks))
    return {
        name: tuple(term for term in own if term not in term_checks.rare and sparse.isdisjoint(own))
        for name, own in spec.terms_by_predictor(variables).items()
        if not parse_term(own[0]).times
    }
