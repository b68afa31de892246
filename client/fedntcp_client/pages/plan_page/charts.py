"""The page's charts, as addresses of SVG images. Names stay in the page's own text, so no user's text gets here."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.statistics.arrays import Floats

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f7f7f")
"""Okabe and Ito's, which readers with any colour vision can tell apart."""
DASHES: tuple[tuple[float, ...], ...] = ((), (4, 1.5), (1, 1), (5, 1.5, 1, 1.5)) * 2
_POINTS = 150


def cumulative(dvh: DifferentialDvh, dose_gy: Floats) -> Floats:
    """The percentage of the volume that gets each dose or more. Half of a step's volume lies above its dose."""
    above = 100 * (1 - np.cumsum(dvh.shares) + dvh.shares / 2)
    return np.interp(dose_gy, dvh.dose_gy, above, left=100, right=0)


class Charts:
    """One figure serves all DVHs, since making it takes longer than drawing it."""

    def __init__(self) -> None:
        self._dvh_axes = _axes("Dose (Gy)", "Volume (%)")
        self._dvh_axes.set_ylim(0, 102)

    def dvhs(self, by_plan: Mapping[int, DifferentialDvh], highest_gy: float) -> str:
        """By the number of the alternative."""
        axes, dose_gy = self._dvh_axes, np.linspace(0, highest_gy, _POINTS)
        for line in list(axes.lines):
            line.remove()
        for at, dvh in by_plan.items():
            axes.plot(dose_gy, cumulative(dvh, dose_gy), color=COLOURS[at], linewidth=1.8, dashes=DASHES[at] or (1, 0))
        axes.set_xlim(0, highest_gy)
        return _address(axes)

    def differences(self, differences: Sequence[float], plan: int, span: Sequence[float]) -> str:
        """`span` are those of all models, which share one scale."""
        axes = _axes("Patients, in order", "Difference (points)")
        edges = np.arange(len(differences) + 1) + 0.5
        axes.stairs(100 * np.sort(differences), edges, fill=True, color=COLOURS[plan])
        axes.axhline(0, color="#1c2430", linewidth=0.8)
        axes.set(xlim=edges[[0, -1]], xticks=[1, len(differences)])
        axes.set_ylim(105 * min(-0.005, *span), 105 * max(0.005, *span))
        axes.grid(False, axis="x")
        return _address(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(3.6, 2.5)).add_axes((0.18, 0.19, 0.78, 0.78), xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e8ed")
    return axes


def _address(axes: Axes) -> str:
    image, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedntcp"}):
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
