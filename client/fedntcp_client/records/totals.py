"""The totals of one run that a site has verified."""

from typing import Any

import numpy as np

from fedntcp_client.records.array_store import ArrayStore
from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.blinding import has_small_cell
from fedntcp_common.protocol.masking import EXACT
from fedntcp_common.protocol.requests.base import CountCheck, R, SumRequest
from fedntcp_common.protocol.rounds import ReturnedTotals
from fedntcp_common.protocol.vectors import Slot, keys_and_sizes, reply_shapes
from fedntcp_common.statistics.arrays import Bools, Floats


class VerifiedTotals:
    """Of a blinded check only the answer is kept: with the sites' seed, its total would give the counts."""

    def __init__(self, store: ArrayStore, run: str) -> None:
        self._store = store
        self._prefixes = f"total contents/{run}/", f"total values/{run}/"
        self._values: dict[bytes, Floats] = {}
        for name in store.names(self._prefixes[0]):
            self._index(*(store.get(prefix + name) for prefix in self._prefixes))

    def of(self, request: SumRequest[R]) -> R | None:
        """The total of an equal request of this run."""
        values = self._values.get(request.key())
        total: R | None = None if values is None else Slot("exact", 0, reply_shapes(request)).reply(request, values)
        return total

    def small(self, request: CountCheck) -> Bools | None:
        """For each table of an equal check of this run, whether it had a small cell."""
        values = self._values.get(request.key())
        return None if values is None else values > 0

    def values(self, key: bytes) -> Floats | None:
        return self._values.get(key)

    def add(self, verified: ReturnedTotals) -> None:
        totals, pieces, start = EXACT.total([verified.words]).astype(np.float64), [], 0
        for _, length, tables in keys_and_sizes(verified.contents):
            own = totals[start : (start := start + length)]
            pieces.append(has_small_cell(own.reshape(tables, length // tables)) if tables else own)
        values = np.concatenate(pieces, dtype=float)
        name = digest(verified.contents.tobytes())[:32]
        for prefix, array in zip(self._prefixes, (verified.contents, values), strict=True):
            self._store.put(prefix + name, array)
        self._index(verified.contents, values)

    def _index(self, contents: Any, values: Any) -> None:
        start = 0
        for key, length, tables in keys_and_sizes(contents):
            self._values.setdefault(key, values[start : (start := start + (tables or length))])
