"""From a whole CT to each organ's contour, with the reason why it cannot be trusted, if there is one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import avg_pool3d

from fedntcp_common.dosimetry.geometry import Grid, Image, Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.segmentation.model import Segmenter
from fedntcp_common.segmentation.pieces import INSIDE, choose_pieces
from fedntcp_common.segmentation.pose import Pose, find_pose
from fedntcp_common.segmentation.scan import BLOCK, around, on_lattice, part_of, spacing_mm, working_ct
from fedntcp_common.segmentation.unet import build, contouring_engine
from fedntcp_common.statistics.arrays import Floats

_TILE = 12 * BLOCK
_LOOK_SHARE = 2 / 3
"""Of the box's side. The pose is judged on the middle of the box, at a third of the cost."""
_LITTLE_SHARE = 0.05
_WIDEST_GAP = 2.0
"""Between an organ's pieces, in sides of a cube of its usual volume. That is about 80 mm for a mandible."""
_LEAST_MIRROR_DICE = 0.6
_LEAST_APART_MM = 10.0
_NO_HEAD = "The CT may lack part of the head, or the head may be turned or tilted too far"


@dataclass(frozen=True)
class DrawnOrgan:
    mask: Image | None
    """On the CT's voxels, with an empty one all round. None where nothing was found."""
    doubt: str
    """Empty for a plausible contour."""

    @cached_property
    def occupancy(self) -> Occupancy:
        assert self.mask
        return Occupancy.of_mask(self.mask)

    def along(self, axes: Floats) -> "DrawnOrgan":
        """The same voxels of a CT that lies along other axes."""
        return replace(self, mask=self.mask and Image(self.mask.values, Grid(axes, self.mask.grid.positions_mm)))


class ContourPredictor:
    """Always in float32, so that a contour does not depend on the site's computer."""

    def __init__(self, model: Segmenter) -> None:
        self._model, self._layout, self._engine = model, model.layout, contouring_engine()
        self._network = self._engine.prepare(build(model.layout, model.weights)).eval()
        self._usual_cc = np.array([_usual_cc(model.plausible_cc[organ]) for organ in model.layout.organs])

    def draw(self, ct_hu: Image) -> dict[str, DrawnOrgan]:
        """Finds the organs' box and the head's pose. A head that is not upright is set upright, and drawn again."""
        voxel_mm = self._layout.voxel_mm
        working = working_ct(ct_hu, voxel_mm)
        with self._engine.running(), torch.no_grad():
            box = self._find_box(working.values)
            boxed = Image(working.values[box], part_of(working.grid, box))
            direct = self._directly(boxed.values)
            pose = find_pose(partial(self._look, working), _middle_mm(direct, boxed.grid))
            if pose is None:
                return self._draw_in(boxed, direct, ct_hu.grid)
            upright = Grid(pose.turn.apply(ct_hu.grid.axes, inverse=True), ct_hu.grid.positions_mm)
            cube = self._cube(pose.turn.apply(pose.centre_mm, inverse=True), self._layout.box_mm)
            boxed = on_lattice(Image(ct_hu.values, upright), cube, voxel_mm)
            drawings = self._draw_in(boxed, self._directly(boxed.values), upright)
        if pose.is_doubtful:
            doubt = f"the network is unsure which way the head lies. {_NO_HEAD}"
            drawings = {organ: replace(drawing, doubt=doubt) for organ, drawing in drawings.items()}
        return {organ: drawing.along(ct_hu.grid.axes) for organ, drawing in drawings.items()}

    def _draw_in(self, box: Image, direct: Voxels, ct: Grid) -> dict[str, DrawnOrgan]:
        """From the network's view of the box as it is, and its view in a mirror."""
        layout = self._layout
        mirrored = self._directly(box.values[..., ::-1].copy())[layout.mirrored, ..., ::-1]
        drawings = {}
        for own, (organ, other) in enumerate(zip(layout.organs, layout.mirrored, strict=True)):
            partner = None if other == own else (direct[other] + mirrored[other]) / 2
            plausible_cc = self._model.plausible_cc[organ]
            drawings[organ] = _drawing(direct[own], mirrored[own], box.grid, ct, plausible_cc, partner)
        return drawings | {organ: replace(drawings[organ], doubt=doubt) for organ, doubt in _together(drawings).items()}

    def _look(self, working: Image, turn: Rotation, centre_mm: Floats) -> Pose:
        """Sureness is the mean probability of what the network draws. It falls to zero where that is very little."""
        cube = self._cube(turn.apply(centre_mm, inverse=True), _LOOK_SHARE * self._layout.box_mm)
        grid = Grid(turn.apply(cube.axes), cube.positions_mm)
        found = self._directly(working.at(grid))
        little = _LITTLE_SHARE * 1000 * self._usual_cc / self._layout.voxel_mm**3
        sureness = np.square(found).sum(axis=(1, 2, 3)) / (found.sum(axis=(1, 2, 3)) + little)
        return Pose(turn, _middle_mm(found, grid), float(sureness.mean()))

    def _cube(self, centre_mm: Floats, side_mm: float) -> Grid:
        voxel_mm = self._layout.voxel_mm
        return Grid.centred(centre_mm, [BLOCK * math.ceil(side_mm / voxel_mm / BLOCK)] * 3, [voxel_mm] * 3)

    def _directly(self, ct_hu: Voxels) -> Voxels:
        return self._probabilities(torch.from_numpy(ct_hu)[None, None])[0].numpy()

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
        found_cc = avg_pool3d(found.gt_(INSIDE), BLOCK, divisor_override=1)[0].numpy() * layout.voxel_mm**3 / 1000
        shares = found_cc / self._usual_cc[:, None, None, None]
        # Weighted towards the box's middle, so that the best box has the organs at its centre.
        nearby = ndimage.gaussian_filter(shares, side / 4, mode="constant", axes=(1, 2, 3))
        centre = np.unravel_index(np.log(nearby + 1e-4 * nearby.max() + 1e-30).sum(axis=0).argmax(), blocks)
        starts = np.clip(np.array(centre) - side // 2, 0, np.maximum(blocks - side, 0))
        return tuple(slice(start * BLOCK, (start + side) * BLOCK) for start in starts)


def _usual_cc(plausible_cc: tuple[float, float]) -> float:
    return math.sqrt(math.prod(plausible_cc))


def _middle_mm(probabilities: Voxels, grid: Grid) -> Floats:
    """Of all that the network finds. Squaring keeps the many unlikely voxels from counting."""
    weights = np.square(probabilities).sum(axis=0) + 1e-12
    profiles = weights.sum(axis=(1, 2)), weights.sum(axis=(0, 2)), weights.sum(axis=(0, 1))
    middle = [np.average(at, weights=profile) for at, profile in zip(grid.positions_mm, profiles, strict=True)]
    return np.asarray(middle @ grid.axes)


def _drawing(
    direct: Voxels,
    mirrored: Voxels,
    grid: Grid,
    ct: Grid,
    plausible_cc: tuple[float, float],
    partner: Voxels | None = None,
) -> DrawnOrgan:
    nothing = DrawnOrgan(None, "the network found nothing like it")
    probability = (direct + mirrored) / 2
    widest_gap_mm = _WIDEST_GAP * math.cbrt(1000 * _usual_cc(plausible_cc))
    pieces = choose_pieces(probability * ct.covers(grid), spacing_mm(grid), widest_gap_mm, partner)
    if not pieces.kept.any():
        return nothing
    near = ndimage.maximum_filter(pieces.kept, 5) & ~pieces.dropped
    (box,) = ndimage.find_objects(near.astype(np.uint8))
    own = around(ct, np.array([at[[0, -1]] for at in part_of(grid, box).positions_mm[::-1]]).T)
    seen = ct.covers(own) & grid.covers(own) & (Image(near.astype(np.float32), grid).at(own) > 0)
    seen &= np.pad(np.ones(np.subtract(own.shape, 2), bool), 1)
    if not (inside := (Image(probability * near, grid).at(own) > INSIDE) & seen).any():
        return nothing
    grown = ndimage.maximum_filter(inside, 3)
    (box,) = ndimage.find_objects(grown.astype(np.uint8))
    drawing = DrawnOrgan(Image(inside[box].astype(np.float32), part_of(own, box)), "")

    first, second = ((view > INSIDE) & near for view in (direct, mirrored))
    dice, volume_cc = 2 * (first & second).sum() / (first.sum() + second.sum()), drawing.occupancy.volume_cc
    if pieces.undecided_cc:
        doubt = f"another {pieces.undecided_cc:.1f} cc may be a piece of it, as after surgery, or other tissue"
    elif not plausible_cc[0] <= volume_cc <= plausible_cc[1]:
        doubt = f"it has {volume_cc:.1f} cc, where {plausible_cc[0]:.1f} to {plausible_cc[1]:.1f} cc is plausible"
        if volume_cc < plausible_cc[0]:
            doubt += ". Surgery may have removed part of it, or the network may have missed a piece"
    elif (grown & ~ct.covers(own)).any():
        doubt = "it reaches the edge of the CT, and may go on beyond it"
    elif (grown & ~grid.covers(own)).any():
        doubt = "it reaches the edge of the network's box, and may go on beyond it"
    elif dice < _LEAST_MIRROR_DICE:
        doubt = f"the network draws it differently on the mirrored CT (Dice {dice:.2f})"
    else:
        doubt = ""
    return replace(drawing, doubt=doubt)


def _together(drawings: dict[str, DrawnOrgan]) -> dict[str, str]:
    """Doubts about organs that each look right alone."""
    x_mm = {organ: own.occupancy.bounds_mm[:, 0].mean() for organ, own in drawings.items() if not own.doubt}
    if 2 * len(x_mm) < len(drawings):
        alone = "most of the network's other organs were not found beside it"
        return {organ: f"{own.doubt or alone}. {_NO_HEAD}" for organ, own in drawings.items()}
    pairs = ((organ, f"{organ[:-1]}R") for organ in x_mm if organ.endswith("_L"))
    swapped = (pair for pair in pairs if pair[1] in x_mm and x_mm[pair[0]] - x_mm[pair[1]] < _LEAST_APART_MM)
    return {organ: "the left and the right one do not lie on their sides" for pair in swapped for organ in pair}
