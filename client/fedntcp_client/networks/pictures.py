"""An explanation as two pictures."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from fedntcp_client.networks.explanation import Explanation
from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.dosimetry.map_definition import CHANNEL_NAMES
from fedntcp_common.models.network import NetworkEquation

_VIEWS = (
    ("From below", 0, "right", "left"),
    ("From the front", 1, "right", "left"),
    ("From the left", 2, "front", "back"),
)
"""Each with the array axis that it looks along, and the patient's sides at the picture's left and right."""
_SMOOTHING_MM = 4.0
_MAPS_A_STAGE = 4


def saliency_picture(explanation: Explanation, equation: NetworkEquation, title: str) -> bytes:
    """The input above, and below it each line of sight's part of the logit, with the organ's outline on both."""
    definition = equation.architecture.maps
    voxel_mm = np.array(definition.voxel_mm[::-1])
    channels = dict(zip(definition.channels, explanation.maps, strict=True))
    organ = channels["contours"] > 0.3 if "contours" in channels else channels.get("masked_dose", np.zeros(1)) > 0
    smooth = gaussian_filter(explanation.contributions, _SMOOTHING_MM / voxel_mm)
    # A pixel's value is per square centimetre, so that the views share a scale and voxels of any size agree.
    sums = [smooth.sum(axis) * 100 / np.delete(voxel_mm, axis).prod() for _, axis, *_ in _VIEWS]
    limit = max(np.abs(view).max() for view in sums) or 1.0
    dose = explanation.maps[definition.dose_channels]

    figure = Figure(figsize=(12, 7.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.supxlabel(
        f"Beside {'no dose' if len(dose) else 'empty maps'}, the log odds differ by {explanation.effect:+.2f}; "
        f"the voxels' parts add up to {explanation.contributions.sum():+.2f}. They show no cause.",
        fontsize=10,
    )
    above, below = figure.subplots(2, 3)
    for (name, axis, left, right), summed, top, bottom in zip(_VIEWS, sums, above, below, strict=True):
        height_mm, width_mm = np.delete(voxel_mm * smooth.shape, axis)
        place: dict[str, Any] = {"extent": (0, width_mm, 0, height_mm), "origin": "upper" if axis == 0 else "lower"}
        if len(dose):
            seen = top.imshow(dose[0].max(axis) * equation.dose_scale_gy, "inferno", **place)
            seen.set_clim(0, equation.dose_scale_gy)
        else:
            seen = top.imshow(channels["ct"].mean(axis), "gray", vmin=0, vmax=1, **place)
        credited = bottom.imshow(summed, "RdBu_r", vmin=-limit, vmax=limit, **place)
        for axes, colour in ((top, "deepskyblue"), (bottom, "black")):
            if organ.any():
                axes.contour(organ.any(axis), [0.5], colors=colour, linewidths=0.8, **place)
            axes.set(xticks=[0, width_mm], xticklabels=[left, right], yticks=[])
        top.set_title(name)
    figure.colorbar(
        seen, ax=above, shrink=0.8, label="Highest voxel along the line of sight (Gy)" if len(dose) else "CT"
    )
    figure.colorbar(credited, ax=below, shrink=0.8, label="Log odds per cm²: red raises the risk")
    return _png(figure)


def feature_picture(explanation: Explanation, equation: NetworkEquation, title: str) -> bytes:
    """A column for the input and for each stage, with its most varied channels in the middle slice."""
    names = [CHANNEL_NAMES[name] for name in equation.architecture.maps.channels]
    figure = Figure(figsize=(2.1 * (len(explanation.stages) + 2), 8.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    inputs, *stages, last = figure.subplots(_MAPS_A_STAGE, len(explanation.stages) + 2).T
    for axes in figure.axes:
        axes.set_axis_off()
    for axes, name, channel in zip(inputs, names, explanation.maps, strict=False):
        _show(axes, channel[len(channel) // 2], f"Input: {name}")
    for column, (name, stage) in zip(stages, explanation.stages.items(), strict=True):
        planes = stage[:, stage.shape[1] // 2]
        for axes, channel in zip(column, np.argsort(-planes.var(axis=(1, 2))), strict=False):
            _show(axes, planes[channel], f"{name}: {channel + 1} of {len(stage)}")
    count = explanation.pooled.size
    side = math.ceil(math.sqrt(count))
    square = np.pad(explanation.pooled.ravel(), (0, side**2 - count), constant_values=np.nan).reshape(side, side)
    _show(last[0], square, f"Pooled: {count} features")
    return _png(figure)


def _show(axes: Axes, plane: Voxels, title: str) -> None:
    axes.imshow(plane, "viridis")
    axes.set_title(title, fontsize=9)


def _png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
