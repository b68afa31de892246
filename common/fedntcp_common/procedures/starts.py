"""Where a fit by gradients starts."""

import math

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
    slopes = (np.random.PCG64(int(seed[:16], 16)).random_raw(count) >> 11) / 2**52 - 1
    return np.asarray(np.copysign(0.5 + np.abs(slopes), slopes) * _SCORE_SD / math.sqrt(max(count, 1)))
