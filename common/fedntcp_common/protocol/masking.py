"""Masked sums. Each pair of sites shares a stream, which one adds to its fixed-point words and the other subtracts."""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedntcp_common.statistics.arrays import Ints

Words = NDArray[np.uint32]

_CHUNK_WORDS = 2**16  # small enough to stay in the processor's cache
_ZEROS = memoryview(bytes(4 * _CHUNK_WORDS))


def derive_key(secret: bytes, *purpose: str) -> bytes:
    return hmac.digest(secret, "\0".join(purpose).encode(), "sha256")


def pair_secret(own: X25519PrivateKey, peer: bytes) -> bytes:
    return own.exchange(X25519PublicKey.from_public_bytes(peer))


class Stream:
    """Unpredictable words from AES-256 in counter mode. A key is derived for one use, so the counter starts at 0."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def words(self, count: int) -> Words:
        zeros = _ZEROS[: 4 * count] if count <= _CHUNK_WORDS else bytes(4 * count)
        return np.frombuffer(self._cipher.update(zeros), "<u4")


@dataclass(frozen=True)
class FixedPoint:
    """Two's complement integers of `limbs` 32-bit words, lowest first. Their sums are exact, in any order."""

    limbs: int
    fraction_bits: int

    def limit(self, sites: int) -> float:
        """The largest size that each of so many sites may send without the sum overflowing."""
        return 0.99 * 2.0 ** (32 * self.limbs - 1 - self.fraction_bits) / sites

    def mask(self, values: NDArray[np.floating[Any]], site: str, keys: Mapping[str, bytes]) -> Words:
        """`keys` holds, for each other site in the sum, a key that the two share and use only this once."""
        if values.size and not max(values.max(), -values.min()) < self.limit(len(keys) + 1):
            raise OverflowError("a value is not finite, or too large to mask")
        streams = [(np.add if site < peer else np.subtract, Stream(key)) for peer, key in keys.items()]
        words = np.empty((len(values), self.limbs), np.uint32)
        for start in range(0, len(values), step := _CHUNK_WORDS // self.limbs):
            chunk = self.limbs_of(values[start : start + step])
            for combine, stream in streams:
                combine(chunk, stream.words(chunk.size).reshape(chunk.shape), out=chunk)
            words[start : start + step] = _carried(chunk)
        return words

    def total(self, masked: Sequence[Words]) -> NDArray[np.floating[Any]]:
        words: NDArray[Any] = masked[0].astype(np.uint32 if self.limbs == 1 else np.int64)
        for more in masked[1:]:
            words += more
        if self.limbs == 1:
            return np.multiply(words[:, 0].view(np.int32), 2.0**-self.fraction_bits, dtype=np.float32)
        words = _carried(words)
        sign = np.where(words[:, -1] >= 2**31, -1, 1)
        # Small negative numbers would lose their digits in a float, so their size is converted instead.
        size = np.zeros(len(words))
        for limb in _carried(words * sign[:, None]).T[::-1]:  # in a fixed order, so that all machines agree
            size = size * 2.0**32 + limb
        return sign * size * 2.0**-self.fraction_bits

    def summed_words(self, masked: Sequence[Words]) -> Words:
        return _carried(np.add.reduce(np.array(masked, np.int64))).astype(np.uint32)

    def limbs_of_words(self, words: Words) -> Ints:
        """The same numbers, with the sign in the highest limb."""
        limbs = words.astype(np.int64)
        limbs[:, -1] -= (limbs[:, -1] >> 31) << 32
        return limbs

    def limbs_of(self, values: NDArray[np.floating[Any]]) -> NDArray[Any]:
        scaled = np.rint(values * 2.0**self.fraction_bits)
        if self.limbs == 1:  # wraps around by itself, so it needs no room for carries
            return scaled.astype(np.int32).view(np.uint32)[:, None]
        limbs = np.floor(np.abs(scaled)[:, None] / 2.0 ** (32 * np.arange(self.limbs)))
        limbs[:, :-1] -= limbs[:, 1:] * 2.0**32
        return np.asarray(limbs * np.sign(scaled)[:, None], np.int64)


def _carried(limbs: NDArray[Any]) -> NDArray[Any]:
    if limbs.shape[1] == 1:
        return limbs
    for low in range(limbs.shape[1] - 1):
        limbs[:, low + 1] += limbs[:, low] >> 32
    return np.asarray(limbs & 0xFFFFFFFF)


EXACT = FixedPoint(limbs=4, fraction_bits=48)
"""Sums up to 6e23, in steps of 4e-15."""
COMPACT = FixedPoint(limbs=1, fraction_bits=22)
"""Sums up to 500, in steps of 2.4e-7, of the request's unit."""
