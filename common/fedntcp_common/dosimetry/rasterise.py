"""From a stack of contours to the share that the organ fills of each cell."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fedntcp_common.dosimetry.contours import ContourStack, Slices, join_planes
from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy, cell_size_mm, count_cells
from fedntcp_common.dosimetry.overlaps import alternate, count_up, crossing_signs
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats, Ints

_LINES_IN_A_ROW = 4
_BLUR_PIXELS, _BORDER = 1.5, 3
_MAX_CROSSINGS = 10_000_000
_MAX_PLANE_CELLS = 40_000_000


def rasterise(stack: ContourStack, find_slices: Callable[[], Slices]) -> Occupancy:
    """The volume is the planes' areas times their thicknesses, as in a planning system, but it has no steps."""
    planes = stack.planes_mm
    joined, reach = join_planes(planes, find_slices)
    low, high = stack.vertices_mm.min(axis=0), stack.vertices_mm.max(axis=0)
    size_mm = cell_size_mm(stack.area_mm2 * 2 * reach.mean(), np.append(high - low, np.ptp(planes) + 2 * reach.max()))
    shape = count_cells(high - low, size_mm)
    if shape.prod() * len(planes) > _MAX_PLANE_CELLS:
        raise NotComputable(f"its {len(planes)} contour planes are too many for an ROI of its size")
    pixel_mm = (high - low) / shape
    filled = _fill_planes(stack, (stack.vertices_mm - low) / pixel_mm, shape)

    # A slab runs from one height to the next, and from one plane's shape to another's.
    empty = len(planes)
    heights, shapes = [planes[0] - reach[0], planes[0]], [(0, 0)]
    for k in range(len(planes)):
        if k < len(joined) and joined[k]:
            pieces = [(planes[k + 1], (k, k + 1))]
        else:
            pieces = [(planes[k] + reach[k], (k, k))]
            if k < len(joined):
                pieces += [(planes[k + 1] - reach[k + 1], (empty, empty)), (planes[k + 1], (k + 1, k + 1))]
        for height, between in pieces:
            if height > heights[-1] + 1e-6:
                heights.append(height)
                shapes.append(between)
    layers = count_cells(np.diff(heights), size_mm)
    shares = _sweep(filled, np.array(shapes), layers)

    layer_edges = np.interp(np.arange(layers.sum() + 1), np.append(0, layers.cumsum()), heights)
    in_plane_edges = [np.linspace(low[axis], high[axis], shape[axis] + 1) for axis in (0, 1)]
    occupancy = Occupancy.within(shares, stack.axes, [layer_edges, *in_plane_edges])
    if not len(occupancy.cells):
        raise NotComputable("none of its contours encloses an area")
    return occupancy


def _fill_planes(stack: ContourStack, vertices: Floats, shape: Ints) -> Voxels:
    """Each plane's covered share of each pixel, and one empty plane after them.

    Coverage is exact along several scan lines in each row of pixels. `vertices` are (row, column) in pixels.
    """
    rows, columns = shape
    y, x = vertices[:, 0] * _LINES_IN_A_ROW - 0.5, vertices[:, 1]
    first_line = np.ceil(y).astype(np.int64)
    crossed = np.abs(first_line[stack.next_vertex] - first_line)
    if crossed.sum() > _MAX_CROSSINGS:
        raise NotComputable("its contours are too intricate to be an organ's")
    start = np.arange(len(y)).repeat(crossed)
    end = stack.next_vertex[start]
    line = np.minimum(first_line[start], first_line[end]) + count_up(crossed)
    at = np.clip(x[start] + (line - y[start]) / (y[end] - y[start]) * (x[end] - x[start]), 0, columns)

    line += stack.plane_of_vertex[start] * rows * _LINES_IN_A_ROW
    order = np.argsort(line * (columns + 1) + at)
    line, at, contour = line[order], at[order], stack.contour_of_vertex[start[order]]
    entering = (alternate(len(at)) if stack.exclusive else crossing_signs(at, contour)) / _LINES_IN_A_ROW
    column = at.astype(np.int64)
    pixel = line // _LINES_IN_A_ROW * (columns + 2) + column
    beyond = entering * (at - column)
    size = (len(stack.planes_mm) + 1) * rows * (columns + 2)
    changes = np.bincount(np.append(pixel, pixel + 1), np.append(entering - beyond, beyond), size)
    filled = changes.reshape(-1, rows, columns + 2)[:, :, :columns].cumsum(axis=2).astype(np.float32)
    filled[filled < 1e-7] = 0
    return filled


def _sweep(filled: Voxels, shapes: Ints, layers: Ints) -> Voxels:
    """Divides each slab into layers, through which its lower shape turns into its upper one.

    What the shapes share runs right through. What only one has gives way from the outside inwards, at the pace
    that makes the area change linearly with height.
    """
    lower, upper = filled[shapes[:, 0]], filled[shapes[:, 1]]
    shared = np.minimum(lower, upper)
    shares = shared.repeat(layers, axis=0)
    growth = upper - lower
    changing = np.flatnonzero(np.abs(growth) > 1e-6)
    if not len(changing):
        return shares
    from_shared = _distance(shared, changing, border=0)
    from_outside = _distance(1 - np.maximum(lower, upper), changing, border=1)
    depth = from_outside / (from_outside + from_shared)

    plane_size = lower[0].size
    group = changing // plane_size * 2 + (growth.take(changing) > 0)
    order = np.argsort(group + depth)
    changing, group = changing[order], group[order]
    area = np.abs(growth.take(changing)).astype(np.float64)
    totals = np.bincount(group, area)
    # How far into the slab each pixel lasts, as a share of the way: the outermost hardly at all.
    lasts = (area.cumsum() - area / 2 - (totals.cumsum() - totals)[group]) / totals[group]

    slab, counts = group // 2, layers[group // 2]
    grows = group % 2 == 1
    own_layer = (layers.cumsum() - layers)[slab] + np.where(grows, counts - 1, 0)
    cell, onwards = own_layer * plane_size + changing % plane_size, np.where(grows, -plane_size, plane_size)
    left = lasts * counts
    while len(cell):
        shares.ravel()[cell] += (area * np.minimum(left, 1)).astype(np.float32)
        more = np.flatnonzero(left > 1 + 1e-6)
        cell, onwards, area, left = (cell + onwards)[more], onwards[more], area[more], left[more] - 1
    return shares


def _distance(regions: Voxels, pixels: Ints, border: float) -> Voxels:
    """Roughly how far each pixel is from its plane's region, read from the tail of the region's Gaussian blur."""
    bordered = np.full(np.add(regions.shape, (0, 2 * _BORDER, 2 * _BORDER)), border, np.float32)
    bordered[:, _BORDER:-_BORDER, _BORDER:-_BORDER] = regions
    down, across = (_blur(size) for size in regions.shape[1:])
    blurred = np.clip((down.T @ bordered @ across).take(pixels), 1e-37, 1)
    return np.asarray(np.maximum(np.sqrt(-2 * np.log(blurred)) - math.sqrt(2 * math.log(2)), 0) + 0.05)


@lru_cache(maxsize=64)
def _blur(size: int) -> Voxels:
    """From a line of pixels with a border to the line itself."""
    distances = (np.arange(size + 2 * _BORDER)[:, None] - _BORDER - np.arange(size)) / _BLUR_PIXELS
    # The cap keeps the far tail above the subnormal numbers, which are slow.
    weights = np.exp(-np.minimum(distances**2 / 2, 36))
    return np.asarray(weights / weights.sum(axis=0), np.float32)
