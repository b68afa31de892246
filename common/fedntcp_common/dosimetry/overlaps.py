"""How the contours of one plane combine: one inside another is a hole, and two that overlap in part are joined.

Areas are measured along the scan lines that fill the plane.
"""

from collections import defaultdict
from typing import Literal

import numpy as np

from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats, Ints

_INSIDE, _INSIDE_ITS_LIKE = (0.75, 0.95), (0.98, 0.9999)
"""The share of a contour's area in a larger one up to which it is a part, and from which it is a hole."""
_SAME_OUTLINE = 0.99
_LIKE_IN_SIZE = 0.8
_NEGLIGIBLE_SHARE = 0.002
_MAX_OVERLAPS, _MAX_PAIRS = 10_000_000, 200_000


def count_up(counts: Ints) -> Ints:
    """0, 1, ... count - 1 for each count, in one array."""
    return np.asarray(np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts))


def alternate(count: int) -> Floats:
    """The even-odd rule: each line is crossed an even number of times, so its crossings enter and leave in turn."""
    return np.tile([1.0, -1.0], count // 2)


def crossing_signs(at: Floats, contour: Ints) -> Floats:
    """1 where a scan line enters the organ, -1 where it leaves, and 0 where it does neither.

    The arguments describe each crossing of a line with a contour, sorted by line and then by place `at` along it.
    """
    if np.array_equal(contour[::2], contour[1::2]):  # no line is ever within two contours at once
        return alternate(len(at))
    enters, leaves = np.argsort(contour, kind="stable").reshape(-1, 2).T
    order = np.argsort(enters)
    enters, leaves = enters[order], leaves[order]
    owner = contour[enters]
    areas = np.bincount(owner, at[leaves] - at[enters]).astype(np.float64)

    later = np.searchsorted(enters, leaves) - np.arange(len(enters)) - 1  # the stretches that begin within each
    if later.sum() > _MAX_OVERLAPS:
        raise _too_intricate()
    first = np.arange(len(enters)).repeat(later)
    second = first + 1 + count_up(later)
    lengths = at[np.minimum(leaves[first], leaves[second])] - at[enters[second]]
    by_size = np.argsort(-areas, kind="stable")
    ranks = np.sort(np.argsort(by_size)[owner[[first, second]]], axis=0)
    pairs, pair = np.unique(ranks[1] * len(areas) + ranks[0], return_inverse=True)
    if len(pairs) > _MAX_PAIRS:
        raise _too_intricate()
    smaller, larger = (by_size[rank] for rank in np.divmod(pairs, len(areas)))
    weights = _weights(areas, smaller, larger, np.bincount(pair, lengths).astype(np.float64))

    steps = np.zeros(len(at), np.int64)
    steps[enters], steps[leaves] = weights[owner], -weights[owner]
    return np.diff((steps.cumsum() > 0).astype(np.float64), prepend=0)


def _weights(areas: Floats, smaller: Ints, larger: Ints, shared: Floats) -> Ints:
    """1 for a contour that adds, -1 for a hole, and 0 for a second copy. Pairs come from the outside inwards."""
    weights, negligible = np.ones(len(areas), np.int64), _NEGLIGIBLE_SHARE * areas.sum()
    outers: dict[int, list[int]] = defaultdict(list)
    for inner, outer, area in zip(smaller.tolist(), larger.tolist(), shared.tolist(), strict=True):
        if not (weights[outer] and weights[inner]):
            continue
        relation = _relation(area, areas[inner], areas[outer])
        if relation == "copy":
            weights[inner] = 0
        elif relation == "inside":
            outers[inner].append(outer)
            around = weights[outers[inner]].sum()
            weights[inner] = -1 if around > 0 else 1
            if around not in (0, 1):  # within two that overlap in part, it could be a hole in one or in both
                relation = "in doubt"
        if relation == "in doubt" and areas[inner] > negligible:
            raise _in_doubt()
    return weights


def _relation(shared: float, smaller: float, larger: float) -> Literal["joined", "copy", "inside", "in doubt"]:
    """From three areas. Of two contours of like size, a wall's never cross, and those of a redrawn outline do."""
    if shared >= _SAME_OUTLINE * larger:
        return "copy"
    joined, inside = _INSIDE_ITS_LIKE if smaller > _LIKE_IN_SIZE * larger else _INSIDE
    return "joined" if shared <= joined * smaller else "inside" if shared >= inside * smaller else "in doubt"


def _in_doubt() -> NotComputable:
    return NotComputable(
        "some of its contours overlap on one plane, so that one could be a hole or a part of it. "
        "Merge them in the planning system, and export the structure set again"
    )


def _too_intricate() -> NotComputable:
    return NotComputable("its contours are too intricate to be an organ's")
