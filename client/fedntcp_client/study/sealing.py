"""Turning a round's answers into what leaves the site: open summaries, masked sums and blinded checks."""

import hashlib
import hmac
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from fedntcp_client.study.approval import Approval
from fedntcp_client.study.group import Group
from fedntcp_common.protocol.blinding import blind
from fedntcp_common.protocol.masking import EXACT, derive_key, pair_secret
from fedntcp_common.protocol.requests.base import CountCheck, Counts, Reply
from fedntcp_common.protocol.rounds import DepartureError, RefusalCode, RefusalError, ReturnedTotals, Round, RoundReply
from fedntcp_common.protocol.tags import share_tag, total_tag
from fedntcp_common.protocol.vectors import VECTORS, RoundVectors, keys_and_sizes


class Sealer:
    """Every key depends on the round's digest, and the gate answers each digest with one set of answers for ever.

    So no mask covers two payloads.
    """

    def __init__(self, approval: Approval, mask_key: X25519PrivateKey) -> None:
        self._approval = approval
        self._site = approval.site
        self._mask_key = mask_key
        # A group blurs its histograms with its first member's, and a second run should give the same results.
        fresh = approval.study.fingerprint if Group.of(approval.study, self._site) else approval.id
        self._own_seed = derive_key(mask_key.private_bytes_raw(), "blinding seed", fresh)

    def sealed_seeds(self) -> dict[str, str]:
        """This site's blinding seed, encrypted for each peer. The first site's is the one that all use."""
        return {peer: self._padded(self._own_seed, peer, self._approval.id).hex() for peer in self._pair_secrets}

    def seal(self, batch: Round, digest: str, answers: Mapping[int, Reply]) -> RoundReply:
        """`answers` is keyed by the position of the request."""
        round_vectors = RoundVectors(batch)
        summaries = tuple(answer for index, answer in answers.items() if index not in round_vectors.slots)
        if self._site not in round_vectors.sites:
            return RoundReply(summaries=summaries)
        vectors: dict[str, NDArray[np.floating[Any]]] = {
            name: np.zeros(length, np.float32 if name == "compact" else float)
            for name, length in round_vectors.lengths.items()
        }
        for index in answers.keys() & round_vectors.slots.keys():
            answer, request = answers[index], batch.requests[index]
            if isinstance(request, CountCheck) and isinstance(answer, Counts):
                sites = batch.sites_behind(request.part.sites)
                key = derive_key(self.shared_seed(batch), digest, str(index))
                place = sites.index(self._site), len(sites)
                cells = blind(answer.cells, request.small_counts(batch.min_count), key, *place)
                if usual := batch.never_zero(request):
                    cells = np.hstack([cells, blind(answer.cells[:, usual], range(1), derive_key(key, "zero"), *place)])
                answer = Counts(cells=cells)
            slot = round_vectors.slots[index]
            for field, where, shape in slot.fields():
                value = np.asarray(getattr(answer, field))
                if value.shape != shape:
                    raise ValueError(f"{request.kind}: '{field}' has shape {value.shape}, not the declared {shape}")
                np.divide(value.ravel(), slot.unit, out=vectors[slot.vector][where])
        masked: dict[str, Any] = {}
        peers = round_vectors.sites - {self._site}
        for name, values in vectors.items():
            if values.size:
                keys = {peer: derive_key(self._pair_secrets[peer], "mask", name, digest) for peer in peers}
                try:
                    masked[name] = VECTORS[name].mask(values, self._site, keys)
                except OverflowError:
                    raise RefusalError(RefusalCode.OUT_OF_RANGE) from None
        tags = []
        for number, bundle in enumerate(round_vectors.bundles):
            limbs, key = (
                EXACT.limbs_of(vectors["exact"][bundle.positions]),
                self._tag_key(batch, digest, bundle.contents),
            )
            keys = {peer: derive_key(self._pair_secrets[peer], "tag", str(number), digest) for peer in peers}
            tags.append(f"{share_tag(limbs, key, self._site == min(round_vectors.sites), self._site, keys):064x}")
        return RoundReply(summaries=summaries, tags=tuple(tags), **masked)

    def verify(self, batch: Round, totals: ReturnedTotals) -> None:
        words, contents = totals.words, totals.contents
        if words.dtype == np.uint32 and words.shape[1:] == (EXACT.limbs,):
            tag = total_tag(EXACT.limbs_of_words(words), self._tag_key(batch, totals.round, contents))
            # The tag of some zeros is that of none, so the length is compared too.
            if hmac.compare_digest(f"{tag:064x}", totals.tag) and len(words) == sum(
                length for _, length, _ in keys_and_sizes(contents)
            ):
                return
        raise DepartureError("it brought back a total that is not the sum of the sites' answers")

    def _tag_key(self, batch: Round, digest: str, contents: NDArray[np.uint8]) -> bytes:
        return derive_key(
            self.shared_seed(batch), "tag", batch.terms, digest, hashlib.sha256(contents.tobytes()).hexdigest()
        )

    @cached_property
    def _pair_secrets(self) -> dict[str, bytes]:
        peers = (item for item in self._approval.roster.items() if item[0] != self._site)
        return {peer: pair_secret(self._mask_key, bytes.fromhex(key)) for peer, key in peers}

    def shared_seed(self, batch: Round) -> bytes:
        first = min(batch.participants)
        if first == self._site:
            return self._own_seed
        sealed = bytes.fromhex(batch.participants[self._site].sealed_seed or "")
        return self._padded(sealed, first, batch.participants[first].approval)

    def _padded(self, seed: bytes, peer: str, approval: str) -> bytes:
        pad = derive_key(self._pair_secrets[peer], "blinding seed", approval)
        return bytes(a ^ b for a, b in zip(seed, pad, strict=True))
