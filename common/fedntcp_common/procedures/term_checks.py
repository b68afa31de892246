"""What a model's fits may ask about its terms, so that no sum, nor the difference of two, is a few patients' own.

A term that few of a fit's patients have is left out of that fit: its gradients would spell out their rows. A term
with many ties, such as a 0/1 term or a V70 that is mostly zero, has its moments summed only over all training
patients: those of a fold or a site would follow by subtraction, and could be one patient's. A spline's terms and
interactions count as such terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from fedntcp_common.procedures.scaling import Scaling, training_scaling
from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.sparseness import TermsAreClose, TermsAreSparse, TermsLackTies
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import by_reference, parse_term


@dataclass(frozen=True)
class TermChecks:
    """Of all training patients."""

    totals: Totals
    all_training: Part
    overall: Scaling
    """A term that is too rare to measure stands as a constant zero."""
    tied: frozenset[str]
    rare: frozenset[str]

    @cached_property
    def usable(self) -> Scaling:
        return self.overall.without(self.rare)

    def with_ties(self, inputs: Inputs) -> Inputs:
        return inputs.only(term for term in inputs.terms if term in self.tied)

    async def scaling(self, part: Part, inputs: Inputs) -> Scaling:
        """A term with many ties keeps its overall mean and deviation, which owe nothing to any outcome."""
        overall = self.overall.only(inputs.terms)
        if part == self.all_training:
            return overall
        return overall.updated(await training_scaling(self.totals, inputs.without(self.tied), part))

    async def screened(self, part: Part, inputs: Inputs) -> Scaling:
        """The scaling of those terms that a fit may sum gradients of."""
        screened, inputs = inputs.terms, inputs.without(self.rare)
        if part == self.all_training:
            return replace(self.overall.only(inputs.terms), screened=screened)
        scaling, rare = await self.totals.both(
            self.scaling(part, inputs), rare_terms(self.totals, part, self.with_ties(inputs))
        )
        return replace(scaling.without(rare), screened=screened)


async def check_terms(totals: Totals, part: Part, inputs: Inputs) -> TermChecks:
    """`part` is all training patients."""
    smooth, rare = await totals.both(
        totals.check(TermsLackTies(part=part, inputs=inputs)), rare_terms(totals, part, inputs)
    )
    measured = await training_scaling(totals, inputs.without(rare), part)
    zeros = np.zeros(len(inputs.terms))
    overall = replace(measured, inputs=inputs, means=zeros, sds=zeros).updated(measured)
    composite = (term for term in inputs.terms if parse_term(term).is_composite)
    return TermChecks(totals, part, overall, rare.union(compress(inputs.terms, ~smooth), composite), rare)


async def sparse_terms(totals: Totals, check: TermsAreSparse) -> frozenset[str]:
    terms = check.inputs.terms
    return frozenset(compress(terms, await totals.check(check)) if terms else ())


async def rare_terms(totals: Totals, part: Part, inputs: Inputs) -> frozenset[str]:
    """The terms to leave out. Of two terms that nearly coincide, it is the later one."""
    rare, close = await totals.both(_sparse_after_merging(totals, part, inputs), _close_pairs(totals, part, inputs))
    for earlier, later in close:
        if earlier not in rare:
            rare.add(later)
    return frozenset(rare)


async def _sparse_after_merging(totals: Totals, part: Part, inputs: Inputs) -> set[str]:
    """A rare reference group makes all its levels sparse. The first then joins it, and the rest are checked anew."""
    rare: set[str] = set()
    while inputs.terms:
        sparse = await sparse_terms(totals, TermsAreSparse(part=part, inputs=inputs, by_outcome=False))
        again = [term for levels in by_reference(inputs.terms) if sparse.issuperset(levels) for term in levels[1:]]
        rare |= sparse.difference(again)
        inputs = inputs.only(again)
    return rare


async def _close_pairs(totals: Totals, part: Part, inputs: Inputs) -> list[tuple[str, str]]:
    terms = inputs.terms
    if len(terms) < 2:
        return []
    close = (await totals.check(TermsAreClose(part=part, inputs=inputs))).reshape(len(terms), -1)
    return [(terms[earlier], terms[later]) for earlier, later in np.argwhere(np.triu(close | close.T))]
