"""Learning whether a pooled count is small, without learning the count.

For each small count j, the sites' shares add up to r * (count - j) modulo a prime, with a fresh random r that the
sites share and the coordinator lacks. That is zero if the count is j, and uniformly random otherwise. The sites
shuffle a table's entries alike, so a zero does not tell which cell or which j it came from.
"""

import numpy as np

from fedntcp_common.protocol.masking import Stream, derive_key
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

PRIME = 2**31 - 1


def blind(counts: Ints, small: range, key: bytes, position: int, sites: int) -> Floats:
    """From one site's counts of shape (tables, cells), its share of shape (tables, cells * len(small))."""
    shape = (len(counts), counts.shape[1] * len(small))

    def random(*purpose: str) -> Ints:
        return Stream(derive_key(key, *purpose)).words(shape[0] * shape[1]).astype(np.int64).reshape(shape)

    differences = (counts[:, :, None] - np.array(small) * (position == 0)).reshape(shape)
    shares = (1 + random("factor") % (PRIME - 1)) * differences
    # These cancel around the ring of sites, and keep the sum's carries from telling which sites had a zero.
    shares += random("pad", str(position)) - random("pad", str((position + 1) % sites))
    return np.take_along_axis(shares % PRIME, random("order").argsort(axis=1, kind="stable"), axis=1).astype(float)


def has_small_cell(summed_shares: Floats) -> Bools:
    """One answer for each table."""
    return np.asarray((summed_shares % PRIME == 0).any(axis=1))
