"""Finding the patients whom some weighted sum of the terms sets apart from all the others."""

import numpy as np

from fedntcp_common.arrays import Floats, Ints
from fedntcp_common.protocol.relations import APART, GROUP_SIZES

_LEAST_LEVERAGE = APART**2 / (1 + APART**2)
_ROUNDING = 1e-9


def cores(design: Floats, glands: int, least_rows: int) -> list[Ints]:
    """For each of `GROUP_SIZES`, the rows that remain when no such group stands apart; none if too few remain."""
    rows, basis, found = np.arange(len(design)), None, []
    for size in GROUP_SIZES:
        while len(rows) >= least_rows:
            basis = _basis(design[rows]) if basis is None else basis
            if not (apart := standing_apart(basis, size * glands)).size:
                break
            rows, basis = np.delete(rows, apart), None
        found.append(rows if len(rows) >= least_rows else rows[:0])
    return found


def standing_apart(basis: Floats, size: int) -> Ints:
    """The rows whose leverage is almost 1 without some `size - 1` others. `basis` has orthonormal columns.

    Those others are taken one by one, each time the one whose absence raises the leverage most.
    """
    variances = 1 - np.vecdot(basis, basis)  # of the residuals of a regression on the columns
    suspects = np.flatnonzero(1 - variances >= _LEAST_LEVERAGE / size)  # a group's leverages add up to at least that
    each = np.arange(len(suspects))

    def covariances_with(rows: Ints) -> Floats:
        covariances = -basis[rows] @ basis.T
        covariances[each, rows] += 1
        return covariances

    own, left, removed = covariances_with(suspects), np.tile(variances, (len(suspects), 1)), list[Floats]()
    for _ in range(size - 1):
        gains = own**2 / np.maximum(left, _ROUNDING)
        gains[each, suspects] = -1
        other = gains.argmax(axis=1)
        part = covariances_with(other) - sum(earlier * earlier[each, other, None] for earlier in removed)
        part /= np.sqrt(np.maximum(left[each, other, None], _ROUNDING))
        own -= part * part[each, suspects, None]
        left -= part**2
        removed.append(part)
    return np.asarray(suspects[1 - left[each, suspects] >= _LEAST_LEVERAGE])


def _basis(design: Floats) -> Floats:
    _, lengths, directions = np.linalg.svd(np.linalg.qr(design, mode="r"))
    spanned = lengths > _ROUNDING * lengths[0]
    return np.asarray(design @ (directions[spanned].T / lengths[spanned]))
