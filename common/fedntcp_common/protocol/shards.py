"""Dealing a site's shards into folds. A shard is a random set of patients with one outcome, and is never split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.protocol.masking import Stream, derive_key
from fedntcp_common.protocol.requests.base import Fold
from fedntcp_common.statistics.arrays import Bools, Ints


@dataclass(frozen=True)
class Shards:
    outcome: Bools
    seed: bytes
    """The site's secret, unless the coordinator needs it to sort centroids into folds."""

    def within(self, folds: Sequence[Fold], first_fold: tuple[int, int]) -> Bools:
        """Which shards these folds leave, when each splits what the one before it left."""
        chosen = np.ones(len(self.outcome), bool)
        key = self.seed
        for fold in folds:
            key = derive_key(key, str(fold.repeat), str(fold.count))
            chosen &= (self._deal(chosen, fold.count, key, first_fold) == fold.index) == fold.held_out
            key = derive_key(key, str(fold.index))
        return chosen

    def _deal(self, chosen: Bools, count: int, key: bytes, first_fold: tuple[int, int]) -> Ints:
        order = Stream(key).words(len(chosen)).argsort(kind="stable")
        dealt = np.full(len(chosen), -1)
        for outcome, first in enumerate(first_fold):
            shards = order[(chosen & (self.outcome == outcome))[order]]
            dealt[shards] = (first + np.arange(len(shards))) % count
        return dealt
