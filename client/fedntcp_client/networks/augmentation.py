"""Random rotation, zoom, crop and flip of a whole batch, in one interpolation on the training device."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.models.network_specs import NetworkSpec


def augmented(maps: Tensor, definition: MapDefinition, spec: NetworkSpec, rng: np.random.Generator) -> Tensor:
    """Cuts the box out of maps that have their margin. Angles are true ones, whatever the voxels' shape."""
    if not (spec.rotation_degrees or spec.zoom or spec.flip or any(definition.margin)):
        return maps
    count, margin = len(maps), np.array(definition.margin)
    angles = rng.uniform(-spec.rotation_degrees, spec.rotation_degrees, (count, 3))
    if spec.kind == "rcnn":  # its slices are thick and few, so it turns within them only
        angles[:, :2] = 0
    turn = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    turn /= rng.uniform(1 - spec.zoom, 1 + spec.zoom, (count, 1, 1))
    turn[:, :, 0] *= rng.choice([1, -1] if spec.flip else [1], (count, 1))
    shift_mm = rng.integers(-margin, margin + 1, (count, 3)) * definition.voxel_mm

    box_mm = np.multiply(definition.size, definition.voxel_mm)
    stored_mm = box_mm + 2 * margin * definition.voxel_mm
    theta = np.concatenate([turn * box_mm, 2 * shift_mm[:, :, None]], axis=2) / stored_mm[:, None]
    grid = affine_grid(
        torch.from_numpy(theta).to(maps, non_blocking=True), [count, *definition.shape], align_corners=False
    )
    return grid_sample(maps, grid, align_corners=False)
