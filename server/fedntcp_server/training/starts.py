"""Where a fit by gradients starts."""

import numpy as np

from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.inputs import Inputs

_SCORE_SD = 0.3


def random_slopes(part: Part, inputs: Inputs, setting: float, count: int) -> Floats:
    """For `count` standardised columns. They differ for each part, and for each setting of a grid.

    At zero the gradient would be a plain sum by outcome. At a point that two fits share, the difference of their
    gradients would be exactly that of the patients whom only one of them has.
    """
    seed = digest(f"{part.model_dump_json()}{inputs.terms}{setting}".encode())
    slopes = np.random.default_rng(int(seed[:16], 16)).uniform(-1, 1, count)
    return np.asarray(np.copysign(0.5 + np.abs(slopes), slopes) * _SCORE_SD / max(count, 1) ** 0.5)
