"""The smaller models that a final regression is tested against."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from fedntcp_common.models.regression import RegressionSpec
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


def alone(
    spec: RegressionSpec, variables: Mapping[str, Variable], usable: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """The terms of each univariable fit. An interaction has no meaning by itself."""
    each = spec.terms_by_predictor(variables).items() if spec.univariable else ()
    return {name: tuple(term for term in own if term in usable) for name, own in each if not parse_term(own[0]).times}
