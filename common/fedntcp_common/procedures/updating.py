"""The closed test's three smaller candidates: a model as it is, with a new intercept, and with a new slope too."""

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.procedures.fit import Fit
from fedntcp_common.procedures.starts import random_slopes
from fedntcp_common.protocol.requests.likelihood import UpdateStart

METHODS = ("original", "intercept", "platt")
"""Each has one coefficient more than the last. They are the changes in the intercept and in the slope."""


def update_fit(start: UpdateStart, original: Fitted) -> Fit:
    columns = METHODS.index(start.method)
    point = random_slopes(start.part, original.inputs(), columns, columns) * np.array([1, 0.1])[:columns]
    return Fit.starting_at(point, np.eye(columns), np.zeros(columns), with_information=bool(columns))


def updated(original: Fitted, fit: Fit) -> Fitted:
    if not (changes := fit.coefficients.tolist()):
        return original
    return original.recalibrated(
        LinearRecalibration(
            method="platt" if changes[1:] else "intercept", intercept=changes[0], slope=1 + sum(changes[1:])
        )
    )
