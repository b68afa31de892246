"""Blocks' means that show no patient's value."""

from collections.abc import Sequence

import numpy as np

from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.statistics.rounding import rounded
from fedntcp_common.study.privacy import SOLVABLE_VALUES, TIED_SHARE


def block_means(values: Floats, blocks: Sequence[Ints], shards: Ints) -> Floats:
    """Rounded; shape (blocks, terms). `shards` has each block's shard.

    Where one or two patients alone differ from a block's common value, as in a V70 that is mostly zero, the mean would
    be a known share of theirs. Such blocks of one shard, with the same common value, show the mean of them all. If that
    too rests on one or two patients, they show the common value. Sharing across shards would mix the folds.
    """
    shape = len(blocks), values.shape[1]
    sizes = np.array([len(block) for block in blocks])
    means = np.array([values[block].mean(axis=0) for block in blocks]).reshape(shape)
    tied = np.array([_tied_value(column) for column in values.T])
    found = np.array([_common(values[block], tied) for block in blocks]).reshape(len(blocks), 2, shape[1])
    common, differing = found[:, 0], found[:, 1]

    few = (differing > 0) & (differing <= SOLVABLE_VALUES)
    block, term = np.nonzero(few)
    _, group = np.unique(np.column_stack([shards[block], term, common[few]]), axis=0, return_inverse=True)
    shared = np.bincount(group, sizes[block] * means[few]) / np.bincount(group, sizes[block])
    means[few] = np.where(np.bincount(group, differing[few])[group] > SOLVABLE_VALUES, shared[group], common[few])
    return rounded(means, values.std(axis=0) / np.sqrt(sizes)[:, None])


def _tied_value(column: Floats) -> float:
    """The value that many of the site's patients share, or NaN."""
    distinct, counts = np.unique(column, return_counts=True)
    return float(distinct[counts.argmax()]) if counts.max() > TIED_SHARE * len(column) else np.nan


def _common(values: Floats, tied: Floats) -> tuple[Floats, Floats]:
    """For each term, the value that nearly all of a block has, if any, and how many patients differ from it."""
    candidates = np.sort(values, axis=0)[: SOLVABLE_VALUES + 1]
    # In a block of three, one patient's value is the common one if it is so at the site.
    support = (values == candidates[:, None]).sum(axis=1) + 0.5 * (candidates == tied)
    common = candidates[support.argmax(axis=0), np.arange(values.shape[1])]
    return common, np.where(support.max(axis=0) > 1, (values != common).sum(axis=0), len(values))
