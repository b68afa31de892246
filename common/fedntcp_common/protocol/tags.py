"""Tags, with which a site can tell that a total is the true sum of the sites' shares.

A share's tag is the inner product of its fixed-point values with secret 64-bit numbers, modulo 2^256. Tags add up as
the shares do. The secrets, and a pad that hides the total's tag, come from the seed that the coordinator lacks. So an
altered total passes once in 2^64 tries.
"""

from collections.abc import Mapping

import numpy as np

from fedntcp_common.protocol.masking import Stream, derive_key
from fedntcp_common.statistics.arrays import Ints

MODULUS = 2**256
"""A value has 128 bits. With a modulus of that size, a change of its top bit would pass half of the time."""
_AT_ONCE = 2**14
"""So many products of 32 and 16 bits add up without overflow."""


def share_tag(limbs: Ints, key: bytes, pads: bool, site: str, pair_keys: Mapping[str, bytes]) -> int:
    """`limbs` are signed, with shape (values, limbs). One site of the sum `pads`. The pairs' masks cancel."""
    masks = sum(int.from_bytes(own) * (1 if site < peer else -1) for peer, own in pair_keys.items())
    return (_inner_product(limbs, key) + (_pad(key) if pads else 0) + masks) % MODULUS


def total_tag(limbs: Ints, key: bytes) -> int:
    return (_inner_product(limbs, key) + _pad(key)) % MODULUS


def _pad(key: bytes) -> int:
    return int.from_bytes(derive_key(key, "pad"))


def _inner_product(limbs: Ints, key: bytes) -> int:
    stream, total = Stream(derive_key(key, "secrets")), 0
    for start in range(0, len(limbs), _AT_ONCE):
        chunk = limbs[start : start + _AT_ONCE]
        secrets = stream.words(2 * len(chunk)).view("<u2").reshape(-1, 4).astype(np.int64)
        for limb, products in enumerate((chunk.T @ secrets).tolist()):
            total += sum(product << (32 * limb + 16 * piece) for piece, product in enumerate(products))
    return total
