"""From a whole CT to each organ's contour, with the reason why it cannot be trusted, if there is one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool3d

from fedntcp_common.arrays import Bools
from fedntcp_common.contouring.model import Segmenter
from fedntcp_common.contouring.scan import BLOCK, around, part_of, working_ct
from fedntcp_common.contouring.unet import build, contouring_engine
from fedntcp_common.dosimetry.geometry import Grid, Image, Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy

_TILE = 12 * BLOCK
_INSIDE = 0.4
"""The expected Dice is highest where the threshold is half of it."""
_LEAST_MIRROR_DICE = 0.6
_LEAST_APART_MM = 10.0
_TOUCHING = np.ones((3, 3, 3), bool)


@dataclass(frozen=True)
class Drawing:
    mask: Image | None
    """On the CT's voxels, with an empty one all round. None where nothing was found."""
    doubt: str
    """Empty for a plausible contour."""

    @cached_property
    def occupancy(self) -> Occupancy:
        assert self.mask
        return Occupancy.of_mask(self.mask)


class Draughtsman:
    """Always in float32, so that a contour does not depend on the site's computer."""

    def __init__(self, model: Segmenter) -> None:
        self._model, self._layout, self._engine = model, model.layout, contouring_engine()
        self._network = self._engine.prepare(build(model.layout, model.weights)).eval()

    def draw(self, ct_hu: Image) -> dict[str, Drawing]:
        """Finds the organs' box, then draws in it twice: as it is, and in a mirror."""
        layout = self._layout
        working = working_ct(ct_hu, layout.voxel_mm)
        with self._engine.running(), torch.no_grad():
            box = self._find_box(working.values)
            values = torch.from_numpy(working.values[box])[None, None]
            direct = self._probabilities(values)[0].numpy()
            mirrored = self._probabilities(values.flip(-1)).flip(-1)[0, layout.mirrored].numpy()
        grid = part_of(working.grid, box)
        drawings = {
            organ: _drawing(plain, in_mirror, grid, ct_hu.grid, self._model.plausible_cc[organ])
            for organ, plain, in_mirror in zip(layout.organs, direct, mirrored, strict=True)
        }
        return drawings | {organ: replace(drawings[organ], doubt=doubt) for organ, doubt in _together(drawings).items()}

    def _probabilities(self, ct_hu: Tensor) -> Tensor:
        return self._engine.forward(self._network, ct_hu).sigmoid().cpu()

    def _find_box(self, ct_hu: Voxels) -> tuple[slice, ...]:
        """Where all the organs are found together. A shoulder can pass for a jaw, but has no parotids beside it."""
        layout = self._layout
        side, blocks = math.ceil(layout.box_mm / layout.voxel_mm / BLOCK), np.array(ct_hu.shape) // BLOCK
        if (blocks <= side).all():
            return (slice(None),) * 3
        tile = np.minimum(ct_hu.shape, _TILE).tolist()
        found = sliding_window_inference(torch.from_numpy(ct_hu)[None, None], tile, 1, self._probabilities, 1 / 6)
        assert isinstance(found, Tensor)
        found_cc = avg_pool3d(found.gt_(_INSIDE), BLOCK, divisor_override=1)[0].numpy() * layout.voxel_mm**3 / 1000
        usual_cc = np.array([math.sqrt(math.prod(self._model.plausible_cc[organ])) for organ in layout.organs])
        shares = found_cc / usual_cc[:, None, None, None]
        # Weighted towards the box's middle, so that the best box has the organs at its centre.
        nearby = ndimage.gaussian_filter(shares, side / 4, mode="constant", axes=(1, 2, 3))
        centre = np.unravel_index(np.log(nearby + 1e-4 * nearby.max() + 1e-30).sum(axis=0).argmax(), blocks)
        starts = np.clip(np.array(centre) - side // 2, 0, np.maximum(blocks - side, 0))
        return tuple(slice(start * BLOCK, (start + side) * BLOCK) for start in starts)


def _drawing(direct: Voxels, mirrored: Voxels, grid: Grid, ct: Grid, plausible_cc: tuple[float, float]) -> Drawing:
    nothing = Drawing(None, "the network found nothing like it")
    probability = (direct + mirrored) / 2
    if not (piece := _surest_piece(probability * ct.covers(grid))).any():
        return nothing
    near = ndimage.maximum_filter(piece, 5)
    (box,) = ndimage.find_objects(near.astype(np.uint8))
    own = around(ct, np.array([at[[0, -1]] for at in part_of(grid, box).positions_mm[::-1]]).T)
    seen = ct.covers(own) & grid.covers(own) & (Image(near.astype(np.float32), grid).at(own) > 0)
    seen &= np.pad(np.ones(np.subtract(own.shape, 2), bool), 1)
    if not (inside := _surest_piece(Image(probability * near, grid).at(own) * seen)).any():
        return nothing
    grown = ndimage.maximum_filter(inside, 3)
    (box,) = ndimage.find_objects(grown.astype(np.uint8))
    drawing = Drawing(Image(inside[box].astype(np.float32), part_of(own, box)), "")

    first, second = ((view > _INSIDE) & near for view in (direct, mirrored))
    dice, volume_cc = 2 * (first & second).sum() / (first.sum() + second.sum()), drawing.occupancy.volume_cc
    if not plausible_cc[0] <= volume_cc <= plausible_cc[1]:
        doubt = f"it has {volume_cc:.1f} cc, where {plausible_cc[0]:.1f} to {plausible_cc[1]:.1f} cc is plausible"
    elif (grown & ~ct.covers(own)).any():
        doubt = "it reaches the edge of the CT, and may go on beyond it"
    elif (grown & ~grid.covers(own)).any():
        doubt = "it reaches the edge of the network's box, and may go on beyond it"
    elif dice < _LEAST_MIRROR_DICE:
        doubt = f"the network draws it differently on the mirrored CT (Dice {dice:.2f})"
    else:
        doubt = ""
    return replace(drawing, doubt=doubt)


def _together(drawings: dict[str, Drawing]) -> dict[str, str]:
    """Doubts about organs that each look right alone."""
    x_mm = {organ: own.occupancy.bounds_mm[:, 0].mean() for organ, own in drawings.items() if not own.doubt}
    if 2 * len(x_mm) < len(drawings):
        return dict.fromkeys(x_mm, "most of the network's other organs were not found beside it")
    pairs = ((organ, f"{organ[:-1]}R") for organ in x_mm if organ.endswith("_L"))
    swapped = (pair for pair in pairs if pair[1] in x_mm and x_mm[pair[0]] - x_mm[pair[1]] < _LEAST_APART_MM)
    return {organ: "the left and the right one do not lie on their sides" for pair in swapped for organ in pair}


def _surest_piece(probability: Voxels) -> Bools:
    """Not the largest: a stretch of skull can be a larger jaw, but only just passes the threshold."""
    pieces, _ = ndimage.label(probability > _INSIDE, _TOUCHING)
    evidence = np.bincount(pieces.ravel(), probability.ravel() - _INSIDE, minlength=2)
    return np.asarray(pieces == 1 + evidence[1:].argmax())
