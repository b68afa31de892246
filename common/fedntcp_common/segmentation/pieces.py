"""Which of the connected pieces that the network finds belong to an organ. Surgery can leave several."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.statistics.arrays import Bools, Floats

INSIDE = 0.4
"""The expected Dice is highest where the threshold is half of it."""
_SURE, _POSSIBLE = 0.5, 0.4
"""A piece's mean probability above the threshold, as a share of the main piece's."""
_NOTABLE_SHARE = 0.1
_TOUCHING = np.ones((3, 3, 3), bool)


@dataclass(frozen=True)
class Pieces:
    kept: Bools
    dropped: Bools
    undecided_cc: float
    """The volume of the dropped pieces that could well be the organ's, and are large enough to matter."""


def choose_pieces(probability: Voxels, steps_mm: Floats, widest_gap_mm: float, partner: Voxels | None) -> Pieces:
    """The main piece, and those near it that the network is about as sure of and does not take for the partner organ.

    The main piece is not the largest: a stretch of skull can be a larger jaw, but only just passes the threshold.
    """
    found = probability > INSIDE
    labels, count = ndimage.label(found, _TOUCHING)
    if count < 2:
        return Pieces(found, np.zeros_like(found), 0.0)
    piece_of = labels[found] - 1
    voxels, evidence = np.bincount(piece_of), np.bincount(piece_of, probability[found] - INSIDE)
    main = evidence.argmax()
    sureness = evidence / voxels / (evidence[main] / voxels[main])

    def voxels_of(chosen: Bools) -> Bools:
        return np.asarray(np.r_[False, chosen][labels])

    kept = sureness >= _SURE
    if partner is not None:
        kept &= np.bincount(piece_of, partner[found] - INSIDE) < 0
    kept[main] = True
    if kept.sum() > 1:
        distance_mm = np.asarray(ndimage.distance_transform_edt(~voxels_of(kept), sampling=steps_mm))
        groups, _ = ndimage.label(distance_mm <= widest_gap_mm / 2, _TOUCHING)
        group_of = np.zeros(count, int)
        group_of[piece_of] = groups[found]
        kept &= group_of == group_of[main]
    undecided = ~kept & (sureness >= _POSSIBLE) & (voxels >= _NOTABLE_SHARE * voxels[kept].sum())
    return Pieces(voxels_of(kept), voxels_of(~kept), float(voxels[undecided].sum() * steps_mm.prod() / 1000))
