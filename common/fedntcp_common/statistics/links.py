"""Between risks and logits."""

import numpy as np
from numpy.typing import ArrayLike

from fedntcp_common.statistics.arrays import Bools, Floats

MAX_LOGIT = 600.0
"""Naive Bayes gives logits in the hundreds. Beyond this, a risk is too small for a float."""


def expit(logits: ArrayLike) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -700))))


def logit(risks: ArrayLike) -> Floats:
    return np.asarray(np.log(risks) - np.log1p(np.negative(risks)))


def log_losses(logits: Floats, outcome: Bools) -> Floats:
    """Each patient's negative log-likelihood."""
    return np.asarray(np.logaddexp(0, np.where(outcome, -logits, logits)))
