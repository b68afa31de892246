"""How a head is turned and tilted. The network knows upright heads, and is surest of its organs in one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from fedntcp_common.statistics.arrays import Floats

_PROBE_DEGREES = 24.0
"""Far enough for the network's sureness to fall, and near enough for it to fall as a parabola."""
_UPRIGHT_DEGREES = 10.0
"""The network learns heads that are turned about so far."""
_MOST_STEPS = 5
_SURE = 0.5
"""A head in its true pose gives about 0.7, and the best of the wrong poses about 0.4."""
_ABOUT_THE_BODY = [Rotation.from_euler("z", degrees, degrees=True) for degrees in range(45, 360, 45)]


@dataclass(frozen=True)
class Pose:
    turn: Rotation
    """Takes an upright head to this one."""
    centre_mm: Floats
    """The middle of the organs."""
    sureness: float

    @property
    def is_doubtful(self) -> bool:
        """Among many turns, one can make other tissue look like the organs."""
        return self.sureness < _SURE and math.degrees(self.turn.magnitude()) > _PROBE_DEGREES


def find_pose(look: Callable[[Rotation, Floats], Pose], centre_mm: Floats) -> Pose | None:
    """Climbs to where the network is surest. None for a head that is upright already.

    `look` runs the network on the head as if it had that turn and centre.
    """
    pose = upright = look(Rotation.identity(), centre_mm)
    if upright.sureness < _SURE:  # the head may lie on its side, or the scan's patient position may be wrong
        pose = max(upright, *(look(turn, centre_mm) for turn in _ABOUT_THE_BODY), key=lambda own: own.sureness)
    for _ in range(_MOST_STEPS):
        step = _towards_the_peak(look, pose)
        is_small = np.linalg.norm(step) < _UPRIGHT_DEGREES
        if is_small and pose is upright:
            break
        moved = look(pose.turn * Rotation.from_rotvec(step, degrees=True), pose.centre_mm)
        if moved.sureness <= pose.sureness:
            break
        pose = moved
        if is_small:
            break
    return None if pose is upright else pose


def _towards_the_peak(look: Callable[[Rotation, Floats], Pose], pose: Pose) -> Floats:
    """Degrees about each of the head's axes: to the top of a parabola through three turns, and no further than they."""
    before, after = (
        np.array([look(pose.turn * Rotation.from_rotvec(axis, degrees=True), pose.centre_mm).sureness for axis in axes])
        for axes in (-_PROBE_DEGREES * np.eye(3), _PROBE_DEGREES * np.eye(3))
    )
    bend = np.maximum(2 * pose.sureness - before - after, 0.02)  # a flat response says nothing of the pose
    return np.asarray(_PROBE_DEGREES * np.clip((after - before) / (2 * bend), -1, 1))
