"""Terms that follow from the intercept and earlier terms. A fit by gradients alone cannot tell."""

import numpy as np

from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.relations import Sketch
from fedntcp_common.study.privacy import may_sum_products
from fedntcp_server.federation.federation import Federation

_EXACT_SD = 1e-7
"""Of a residual, in standard deviations of its term."""


async def aliased_terms(federation: Federation, model: str, part: Part, scaling: Scaling, tuning: bool) -> set[str]:
    """By Gram-Schmidt: what a column of the sketch leaves beside earlier ones is a sketch of its residuals."""
    inputs = scaling.inputs
    if not (inputs.terms and may_sum_products(scaling.patients, len(inputs.terms))):
        return set()
    request = Sketch(part=part, model=model, tuning=tuning, screened=scaling.screened, terms=inputs.terms)
    sketch = (await federation.total(request)).mixtures
    vectors = sketch.T / np.linalg.norm(sketch[:, 0])
    rank, aliased = 1, set()
    for column, term in enumerate(inputs.terms, 1):
        rest, basis = vectors[column], vectors[:rank]
        for _ in range(2):  # again, for what rounding left
            rest = rest - basis @ rest @ basis
        length = np.linalg.norm(rest)
        if length * (len(sketch) / (len(sketch) - rank)) ** 0.5 < _EXACT_SD:
            aliased.add(term)
        else:
            vectors[rank] = rest / length
            rank += 1
    return aliased
