"""Blocks of patients with the same outcome. Folds hold whole blocks, so no difference of sums isolates a patient."""

from collections.abc import Sequence

import numpy as np

from fedntcp_common.arrays import Bools, Ints
from fedntcp_common.protocol.masking import Stream, derive_key
from fedntcp_common.protocol.request import Fold


class Blocks:
    def __init__(self, block_of_patient: Ints, outcome: Bools, fold_secret: bytes) -> None:
        self.of_patient = block_of_patient
        self.outcome = np.zeros(block_of_patient.max(initial=-1) + 1, bool)
        self.outcome[block_of_patient] = outcome
        self._fold_secret = fold_secret

    def within(self, folds: Sequence[Fold], first_fold: tuple[int, int]) -> Bools:
        """Which blocks these folds leave, when each splits what the one before it left."""
        chosen = np.ones(len(self.outcome), bool)
        key = self._fold_secret
        for fold in folds:
            key = derive_key(key, str(fold.repeat), str(fold.count))
            chosen &= (self._deal(chosen, fold.count, key, first_fold) == fold.index) == fold.held_out
            key = derive_key(key, str(fold.index))
        return chosen

    def _deal(self, chosen: Bools, count: int, key: bytes, first_fold: tuple[int, int]) -> Ints:
        order = Stream(key).words(len(chosen)).argsort(kind="stable")
        dealt = np.full(len(chosen), -1)
        for outcome, first in enumerate(first_fold):
            blocks = order[(chosen & (self.outcome == outcome))[order]]
            dealt[blocks] = (first + np.arange(len(blocks))) % count
        return dealt


def random_blocks(patient_ids: Sequence[str], outcome: Bools, min_count: int, secret: bytes) -> Ints:
    """Each patient's block. The same patients always get the same blocks, in every study.

    Only a site that allows inferable counts can have too few patients of one outcome; they form one short block.
    """
    order = np.argsort([derive_key(secret, "patient", patient_id) for patient_id in patient_ids], kind="stable")
    blocks = np.zeros(len(outcome), np.int64)
    start = 0
    for value in np.unique(outcome):
        patients = order[outcome[order] == value]
        count = max(1, len(patients) // min_count)
        blocks[patients] = start + np.arange(len(patients)) % count
        start += count
    return blocks
