"""Blinded checks for terms that only a few patients have, whose sums would be those patients' values."""

from fedntcp_common.arrays import Bools
from fedntcp_common.models.base import Inputs
from fedntcp_common.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.protocol.describing import IndicatorsAreClose, TermsAreSparse
from fedntcp_common.protocol.request import Part
from fedntcp_server.batching import both
from fedntcp_server.consortium import Consortium


async def sparse_terms(consortium: Consortium, part: Part, inputs: Inputs, by_outcome: bool = False) -> Bools:
    """For each term: do some patients, but fewer than `min_count`, have a value other than 0, or other than 1?"""
    return await consortium.federation.check(TermsAreSparse(part=part, inputs=inputs, by_outcome=by_outcome))


async def may_sum_products(consortium: Consortium, part: Part, inputs: Inputs, patients: int) -> bool:
    """Whether the sites may sum the products of these terms.

    The row of that matrix for a 0/1 term is the sum of its carriers' rows, so no term, nor the difference of two, may
    have few carriers. Nor is there a matrix for a fold or without a site: taken from the whole, it could leave one.
    """
    if part != Part(sites=consortium.training) or patients < PATIENTS_PER_COLUMN * (1 + len(inputs.terms)):
        return False
    indicators = Inputs(terms=tuple(term for term in inputs.terms if consortium.levels(term)), dose=inputs.dose)
    sparse, close = await both(
        sparse_terms(consortium, part, inputs),
        consortium.federation.check(IndicatorsAreClose(part=part, inputs=indicators)),
    )
    return not (sparse.any() or close.any())
