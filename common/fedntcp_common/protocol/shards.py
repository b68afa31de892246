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
    joint: Bools | None = None
    """At a member of a group of sites: the shards that form one shard with some of the other members'."""
    joint_seed: bytes = b""

    def within(self, folds: Sequence[Fold], first_fold: tuple[int, int]) -> Bools:
        """Which shards these folds leave, when each splits what the one before it left."""
        chosen = np.ones(len(self.outcome), bool)
        key, joint_key = self.seed, self.joint_seed
        joint = np.zeros_like(chosen) if self.joint is None else self.joint
        for fold in folds:
            key = derive_key(key, str(fold.repeat), str(fold.count))
            dealt = self._deal(chosen & ~joint, fold.count, key, first_fold)
            if joint.any():
                joint_key = derive_key(joint_key, str(fold.repeat), str(fold.count))
                dealt[joint] = int.from_bytes(joint_key) % fold.count
            chosen &= (dealt == fold.index) == fold.held_out
            key = derive_key(key, str(fold.index))
        return chosen

    def _deal(self, chosen: Bools, count: int, key: bytes, first_fold: tuple[int, int]) -> Ints:
        order = Stream(key).words(len(chosen)).argsort(kind="stable")
        dealt = np.full(len(chosen), -1)
        for outcome, first in enumerate(first_fold):
            shards = order[(chosen & (self.outcome == outcome))[order]]
            dealt[shards] = (first + np.arange(len(shards))) % count
        return dealt
