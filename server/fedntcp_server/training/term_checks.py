"""What a model's fits may ask about its terms, so that no sum, nor the difference of two, is a few patients' own.

A term that few of a fit's patients have is left out of that fit: its gradients would spell out their rows. A term
with many ties, such as a 0/1 term or a V70 that is mostly zero, has its moments summed only over all training
patients: those of a fold or a site would follow by subtraction, and could be one patient's.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.sparseness import TermsAreClose, TermsAreSparse, TermsLackTies
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.federation.batching import both
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.training.scaling import Scaling, training_scaling
from fedntcp_server.training.trainer import FitError


@dataclass(frozen=True)
class TermChecks:
    """Of all training patients."""

    consortium: Consortium
    overall: Scaling
    """A term that is too rare to measure stands as a constant zero."""
    tied: frozenset[str]
    rare: frozenset[str]

    @property
    def usable(self) -> Scaling:
        return self.overall.without(self.rare)

    def with_ties(self, inputs: Inputs) -> Inputs:
        return inputs.only(term for term in inputs.terms if term in self.tied)

    async def scaling(self, part: Part, inputs: Inputs) -> Scaling:
        """A term with many ties keeps its overall mean and deviation, which owe nothing to any outcome."""
        overall = self.overall.only(inputs.terms)
        if part == self.consortium.all_training:
            return overall
        return overall.updated(await training_scaling(self.consortium, inputs.without(self.tied), part))

    async def screened(self, part: Part, inputs: Inputs) -> Scaling:
        """The scaling of those terms that a fit may sum gradients of."""
        inputs = inputs.without(self.rare)
        if part == self.consortium.all_training:
            return self.overall.only(inputs.terms)
        scaling, rare = await both(self.scaling(part, inputs), _rare(self.consortium, part, self.with_ties(inputs)))
        return scaling.without(rare)


class CheckedInputs(dict[Inputs, TermChecks]):
    """Inputs are checked once in a run: for a network's plan or for the centroids, and then for training."""


async def term_checks_of(consortium: Consortium, inputs: Inputs) -> TermChecks:
    checked = consortium.shared(CheckedInputs)
    if (inputs := inputs.only(inputs.terms)) not in checked:
        checked[inputs] = await _check_terms(consortium, inputs)
    return checked[inputs]


async def _check_terms(consortium: Consortium, inputs: Inputs) -> TermChecks:
    part = consortium.all_training
    smooth, rare = await both(
        consortium.federation.check(TermsLackTies(part=part, inputs=inputs)), _rare(consortium, part, inputs)
    )
    measured = await training_scaling(consortium, inputs.without(rare), part)
    zeros = np.zeros(len(inputs.terms))
    overall = replace(measured, inputs=inputs, means=zeros, sds=zeros).updated(measured)
    return TermChecks(consortium, overall, rare.union(compress(inputs.terms, ~smooth)), rare)


def require_terms(consortium: Consortium, kept: Inputs, wanted: Inputs) -> None:
    if not kept.terms:
        raise FitError(
            f"fewer than {consortium.min_count} of the patients, or of those with one outcome, differ from the rest in "
            f"'{wanted.terms[0]}', so its sums would show them. Choose other predictors, or add patients"
        )


async def sparse_terms(consortium: Consortium, check: TermsAreSparse) -> frozenset[str]:
    terms = check.inputs.terms
    return frozenset(compress(terms, await consortium.federation.check(check)) if terms else ())


async def _rare(consortium: Consortium, part: Part, inputs: Inputs) -> frozenset[str]:
    """The terms to leave out. Of two terms that nearly coincide, it is the later one."""
    sparse, close = await both(
        sparse_terms(consortium, TermsAreSparse(part=part, inputs=inputs, by_outcome=False)),
        _close_pairs(consortium, part, inputs),
    )
    rare = set(sparse)
    while True:
        merged = set()
        for earlier, later in close:
            name = parse_term(later).name
            if not rare & {earlier, later} and not (earlier == later and name in merged):
                rare.add(later)
                merged |= {name} if earlier == later else set()
        if not merged:
            return frozenset(rare)
        # A rare first level has joined the next one, and the two together can still be rare.
        close = await _close_pairs(consortium, part, inputs.without(rare))


async def _close_pairs(consortium: Consortium, part: Part, inputs: Inputs) -> list[tuple[str, str]]:
    """A term is paired with itself if its variable's first level is rare."""
    terms = inputs.terms
    if len(terms) < 2:
        return []
    close = (await consortium.federation.check(TermsAreClose(part=part, inputs=inputs))).reshape(len(terms), -1)
    return [(terms[earlier], terms[later]) for earlier, later in np.argwhere(np.triu(close | close.T))]
