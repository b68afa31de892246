"""Terms that follow from the intercept and earlier terms: in all of a fit's patients, or in all but a few."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from fedntcp_common.arrays import Floats
from fedntcp_common.privacy import may_sum_products
from fedntcp_common.protocol.relations import APART, CoresAreIdle, CoreSketches, RelationsAreBroken, Sketch
from fedntcp_common.protocol.request import Part
from fedntcp_server.federation import Federation
from fedntcp_server.training.scaling import Scaling

# Of a residual, in standard deviations of its term.
_EXACT_SD = 1e-7
_CLOSE_SD = 0.05
"""Allows for a table's rounding. With much more, a small cohort would lose terms that are merely skewed."""


async def aliased_terms(federation: Federation, part: Part, scaling: Scaling) -> set[str]:
    """Those that follow in all patients. A fit by gradients alone cannot tell."""
    if not (scaling.inputs.terms and may_sum_products(scaling.patients, len(scaling.inputs.terms))):
        return set()
    relations = await _relations(federation, Sketch, part, scaling)
    return {term for term, _, residual_sd in relations if residual_sd < _EXACT_SD}


async def nearly_aliased_terms(federation: Federation, part: Part, scaling: Scaling) -> frozenset[str]:
    """Those that follow in all but a few, as a total does that is mistyped once.

    The total less its parts is then a term that those few alone have. They stand apart at their own site too. So the
    relation shows in a sketch without such patients, and a blinded count tells whether few in all break it. Beside
    an extreme value, a term follows from the intercept alone.
    """
    found = frozenset[str]()
    while more := await _broken_by_few(federation, part, scaling.without(found)):
        found |= more
    return found


async def _broken_by_few(federation: Federation, part: Part, scaling: Scaling) -> frozenset[str]:
    terms = scaling.inputs.terms
    if len(terms) < 2 or not may_sum_products(scaling.patients, len(terms)):
        return frozenset()
    idle = CoresAreIdle(part=part, inputs=scaling.inputs, centres=scaling.means, scales=scaling.scales)
    if (await federation.check(idle)).any():
        return frozenset()
    if not (relations := await _relations(federation, CoreSketches, part, scaling)):
        return frozenset()
    terms, weights, residual_sds = zip(*relations, strict=True)
    limits = APART * np.maximum(np.multiply(residual_sds, scaling.patients**0.5), _EXACT_SD)
    own_scale = np.array(weights) @ scaling.to_own_scale().T / limits[:, None]
    check = RelationsAreBroken(part=part, inputs=scaling.inputs, weights=own_scale)
    return frozenset(compress(terms, await federation.check(check)))


async def _relations(
    federation: Federation, kind: type[Sketch | CoreSketches], part: Part, scaling: Scaling
) -> list[tuple[str, Floats, float]]:
    """Each term that follows closely, with its residual's standardised weights and deviation."""
    inputs = scaling.inputs
    request = kind(part=part, inputs=inputs, centres=scaling.means, scales=scaling.scales, patients=scaling.patients)
    mixtures = (await federation.total(request)).mixtures
    return [
        (inputs.terms[column - 1], weights, residual_sd)
        for sketch in mixtures.reshape(-1, *mixtures.shape[-2:])
        for column, weights, residual_sd in _residuals(sketch)
        if residual_sd < _CLOSE_SD
    ]


def _residuals(sketch: Floats) -> Iterator[tuple[int, Floats, float]]:
    """Gram-Schmidt. What a column leaves beside the earlier ones is a sketch of its patients' residuals."""
    count, columns = sketch.shape
    if not (size := np.linalg.norm(sketch[:, 0])):
        return
    # Each row holds a vector of the basis, and then its weights on the columns.
    vectors = np.hstack([sketch.T, np.eye(columns)]) / size
    rank = 1
    for column in range(1, columns):
        rest, basis = vectors[column], vectors[:rank]
        for _ in range(2):  # again, for what rounding left
            rest = rest - basis[:, :count] @ rest[:count] @ basis
        length = float(np.linalg.norm(rest[:count]))
        yield column, size * rest[count:], (residual_sd := length * (count / (count - rank)) ** 0.5)
        if residual_sd >= _EXACT_SD:
            vectors[rank] = rest / length
            rank += 1
