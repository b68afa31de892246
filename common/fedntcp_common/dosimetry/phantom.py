"""An analytic phantom that every site runs, to show that its installation computes the same features."""

import numpy as np

from fedntcp_common.dosimetry.contours import ContourStack, Slices
from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.features import FeatureDefinition, parse_metric
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.rasterise import rasterise
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints

_DVH_METRICS = ("volume_cc", "Dmean", "D30", "D95", "D2cc", "V20", "V40")
_GEUD_METRICS = ("gEUD-10", "gEUD0.5", "gEUD8", "V40cc")
_CLUSTER_METRICS = tuple(f"cluster{connectivity}_{dose}" for connectivity in (1, 2, 3) for dose in (10, 30, 55))


def phantom_values(definition: FeatureDefinition, *, clusters: bool = True, geud: bool = True) -> dict[str, float]:
    """Metrics of a 40 x 20 x 30 mm block in a dose that rises along x from 20 to 60 Gy, given in 25 fractions.

    On a 2 mm grid, a knob at one corner is wide enough for connectivity 2 but not for 3, and a rod for neither.
    Leaving out the clusters saves loading numba. `geud` adds the metrics that version 0.1.0 lacked, and all metrics
    again from the block's DVH as a table would give it. The replies that 0.1.0 stored do not have those.
    """
    block = [(-20, -10), (20, -10), (20, 10), (-20, 10)]
    rod = [(10, 10), (10, 20), (8, 20), (8, 10)]
    knob = [(22, 10), (22, 14), (18, 14), (18, 10)]
    planes_mm = np.arange(-14.75, 15.0, 0.5)
    outlines = [(block, z) for z in planes_mm] + [(part, z) for part in (rod, knob) for z in planes_mm if abs(z) < 1]
    stack = ContourStack.of([np.array([(x, y, z) for x, y in outline], float) for outline, z in outlines])
    organ = rasterise(stack, lambda: Slices(planes_mm, complete=True))

    grid = Grid.centred(np.zeros(3), (21, 21, 21), (3.0, 3.0, 3.0))
    dose_gy = np.broadcast_to(40 + grid.positions_mm[2], grid.shape).astype(np.float32)
    dose = Dose((Phase((Image(dose_gy, grid),), fractions=25),))

    points = DvhPoints.of(np.arange(20.0, 61), np.linspace(1, 0, 41), 24)

    values = {}
    for convention, alpha_beta_gy in (("physical", None), ("eqd2", definition.alpha_beta_gy)):
        irradiated = IrradiatedOrgan([organ], dose, alpha_beta_gy, definition.cluster_grid_mm)
        for name in _DVH_METRICS + (_CLUSTER_METRICS if clusters else ()):
            values[f"{convention}.{name}"] = irradiated.value(parse_metric(name))
        if geud:
            values |= {f"{convention}.{name}": irradiated.value(parse_metric(name)) for name in _GEUD_METRICS}
            tabulated = points.dvh(25, alpha_beta_gy)
            for name in _DVH_METRICS + _GEUD_METRICS:
                values[f"{convention}.tabulated.{name}"] = tabulated.value(parse_metric(name))
        dose_map = dose.normalised_map(Grid.centred(np.zeros(3), (4, 4, 20), (4.0, 4.0, 4.0)), alpha_beta_gy)
        values[f"{convention}.dose_map_mean"] = float(dose_map.mean(dtype=np.float64))
        values[f"{convention}.dose_map_max"] = float(dose_map.max())
    return values
