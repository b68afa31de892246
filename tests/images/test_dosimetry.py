"""The shared definitions, against naive oracles and analytic answers."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial.transform import Rotation

from fedntcp_common.dosimetry.clusters import dose_levels, largest_clusters
from fedntcp_common.dosimetry.contours import ContourStack, Slices
from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.features import FeatureDefinition, parse_feature, parse_metric
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.phantom import phantom_values
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.rasterise import rasterise
from images.exports import circle, field

seeds = st.integers(0, 2**32 - 1)


def occupancy_of(contours):
    stack = ContourStack.of(contours)
    return rasterise(stack, lambda: Slices(stack.planes_mm, complete=False))


def dose_of(values_at, fractions=None):
    grid = Grid.centred(np.zeros(3), (41, 41, 41), (2.5, 2.5, 2.5))
    values = np.broadcast_to(values_at(*np.ix_(*grid.positions_mm)[::-1]), grid.shape).astype(np.float32)
    return Dose((Phase((Image(values, grid),), fractions),))


def naive_largest_cluster(above, connectivity):
    if connectivity > 1:
        blocks = [np.ones(shape, bool) for shape in set(permutations((1, 2, connectivity)))]
        above = np.logical_or.reduce([ndimage.binary_opening(above, block) for block in blocks])
    return np.bincount(ndimage.label(above)[0].ravel())[1:].max(initial=0)


@given(seeds, st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from([0, 0.6, 1.2]), st.booleans())
def test_clusters_equal_a_naive_oracle_and_never_grow(seed, shape, smoothing, whole_gy):
    rng = np.random.default_rng(seed)
    dose_gy = ndimage.gaussian_filter(rng.normal(size=shape), smoothing)
    dose_gy = np.clip(35 + 20 * dose_gy / (dose_gy.std() or 1), 0, 80).round(0 if whole_gy else 2).astype(np.float32)
    organ = rng.random(shape) < 0.9
    sizes = np.array([largest_clusters(dose_levels(dose_gy, organ), connectivity) for connectivity in (1, 2, 3)])
    naive = [[naive_largest_cluster(organ & (dose_gy > gy), c) for gy in range(1, 61)] for c in (1, 2, 3)]
    assert sizes.tolist() == naive
    assert (np.diff(sizes, axis=0) <= 0).all()
    assert (np.diff(sizes, axis=1) <= 0).all()


@given(seeds, st.booleans())
def test_interpolation_equals_scipys(seed, oblique):
    rng = np.random.default_rng(seed)
    offsets = [np.append(0, rng.uniform(1, 4, n).cumsum()) for n in (3, 4, 5)]
    values, origin = rng.random((4, 5, 6)).astype(np.float32), rng.normal(size=3)
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], (3, 1))
    axes = Rotation.from_rotvec(rng.normal(size=3)).apply(axes) if oblique else axes
    grid = Grid.centred(origin + np.array([o[-1] / 2 for o in offsets]) @ axes, (3, 4, 2), (0.4, 0.3, 0.9))
    points = np.stack(np.meshgrid(*grid.positions_mm, indexing="ij")[::-1], axis=-1)
    expected = RegularGridInterpolator(offsets, values)((points - origin) @ axes.T)
    assert Image.oriented(values, origin, axes, offsets).at(grid) == pytest.approx(expected, abs=1e-5)


@given(seeds, st.integers(3, 8), st.sampled_from([1.0, 2.5, 5.0]))
def test_volume_is_area_times_thickness_and_the_dvh_is_consistent(seed, planes, slice_mm):
    rng = np.random.default_rng(seed)
    contours = [circle(k * slice_mm, rng.uniform(4, 14, 24), rng.uniform(-6, 6, 2), 24) for k in range(planes)]
    areas = [abs(c[:, 0] @ np.roll(c[:, 1], 1) - c[:, 1] @ np.roll(c[:, 0], 1)) / 2 for c in contours]
    occupancy = occupancy_of(contours)
    assert occupancy.volume_cc == pytest.approx(sum(areas) * slice_mm / 1000, rel=0.003)
    assert 0 <= occupancy.shares.min() <= occupancy.shares.max() <= 1.0001

    dvh = IrradiatedOrgan([occupancy], dose_of(lambda x, y, z: 30 + 25 * np.sin(x / 6 + y / 9 + z / 7)), None).dvh
    percents = np.linspace(0, 100, 401)
    doses_gy = np.array([dvh.dose_at_percent(percent) for percent in percents])
    assert (np.diff(doses_gy) <= 0).all()
    assert 5 <= doses_gy[-1] <= doses_gy[0] <= 55
    assert np.trapezoid(doses_gy, percents) / 100 == pytest.approx(dvh.mean_gy, abs=0.02)
    assert dvh.percent_at_dose(dvh.dose_at_percent(30)) == pytest.approx(30, abs=0.1)


@pytest.mark.parametrize("percent", [2, 30, 50, 95])
def test_a_spheres_dvh_in_a_slanted_gradient(percent):
    sphere = [circle(z, np.sqrt(15**2 - z**2)) for z in np.arange(-14.0, 15.0, 2.0)]
    (cap,) = [h.real for h in np.roots([-1, 3, 0, -4 * percent / 100]) if 0 < h.real < 2]
    expected = field(20, 5, 0) + np.linalg.norm([0.3, 0.2, 0.1]) * 15 * (1 - cap)
    dvh = IrradiatedOrgan([occupancy_of(sphere)], dose_of(field), None).dvh
    assert dvh.dose_at_percent(percent) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("alpha_beta_gy", [None, 3])
@pytest.mark.parametrize("shape", ["sphere", "cone", "cylinder"])
def test_geud_and_absolute_volumes_of_analytic_shapes(shape, alpha_beta_gy):
    """The dose rises along z from 10 to 70 Gy, so each value is an integral over the shape's cross-sections."""
    radius = {
        "sphere": lambda z: np.sqrt(15**2 - z**2),
        "cone": lambda z: (15 - z) / 2,
        "cylinder": lambda z: 9 + 0 * z,
    }
    z = np.arange(-14.9995, 15, 0.001)
    slabs_cc, gy = np.pi * radius[shape](z) ** 2 * 1e-6, 40 + 2 * z
    gy = gy * (gy / 20 + 3) / 5 if alpha_beta_gy else gy
    occupancy = occupancy_of([circle(at, radius[shape](at)) for at in np.arange(-14.875, 15, 0.25)])
    organ = IrradiatedOrgan([occupancy], dose_of(lambda x, y, z: np.maximum(40 + 2 * z, 0), 20), alpha_beta_gy)
    expected = {f"gEUD{a}": np.average(gy**a, weights=slabs_cc) ** (1 / a) for a in (-10, -1, 0.1, 0.5, 1, 8, 11.1111)}
    expected["gEUD0"] = np.exp(np.average(np.log(gy), weights=slabs_cc))
    expected |= {f"V{dose}cc": slabs_cc[gy >= dose].sum() for dose in (0, 20, 37.5, 99)}
    assert {name: organ.value(parse_metric(name)) for name in expected} == pytest.approx(expected, rel=0.005)


def test_geud_where_part_of_the_organ_has_no_dose():
    occupancy = occupancy_of([circle(z, 5, (x, 0)) for z in (0, 2, 4) for x in (-20, 20)])
    organ = IrradiatedOrgan([occupancy], dose_of(lambda x, y, z: 60 * (x > 0)), None)
    expected = {"gEUD-10": 0, "gEUD0": 0, "gEUD0.2": 60 / 32, "gEUD2": 60 / 2**0.5, "gEUD9999": 60}
    assert {name: organ.value(parse_metric(name)) for name in expected} == pytest.approx(expected, rel=0.003)
    assert IrradiatedOrgan([occupancy], dose_of(lambda x, y, z: 0 * x), None).value(parse_metric("gEUD8")) == 0


def test_refusals_of_an_organ():
    speck = occupancy_of([circle(z, 0.3, centre) for z in (0, 1, 2) for centre in ((0, 0), (24, 24))])
    with pytest.raises(NotComputable, match="too small for clusters"):
        IrradiatedOrgan([speck], dose_of(field), None, 10).value(parse_metric("cluster1_10"))
    with pytest.raises(NotComputable, match="number of fractions"):
        IrradiatedOrgan([speck], dose_of(field), 3).value(parse_metric("Dmean"))


@pytest.mark.parametrize("alpha_beta_gy", [3, 10])
def test_the_phantom_gives_its_analytic_values(alpha_beta_gy):
    def eqd2(gy):
        return gy * (gy / 25 + alpha_beta_gy) / (2 + alpha_beta_gy)

    values = phantom_values(FeatureDefinition(alpha_beta_gy=alpha_beta_gy))
    columns_gy = np.arange(21, 60, 2)
    expected = {
        "physical.volume_cc": 24.072,
        "physical.Dmean": 40,
        "physical.D30": 48,
        "physical.D2cc": 60 - 40 * 2 / 24,
        "physical.V40": 50,
        "eqd2.Dmean": eqd2(np.linspace(20, 60, 10001)).mean(),
        "eqd2.D95": eqd2(22),
        "eqd2.cluster1_55": ((eqd2(columns_gy) > 55).sum() * 150 + 4) / 3009,
        "physical.V40cc": 12.072,
        "physical.gEUD8": ((60**9 - 20**9) / 9 / 40) ** (1 / 8),
        "physical.tabulated.gEUD-10": ((20**-9 - 60**-9) / 9 / 40) ** -0.1,
        "physical.tabulated.D2cc": 60 - 40 * 2 / 24,
        "eqd2.gEUD0.5": np.sqrt(eqd2(np.linspace(20, 60, 10001))).mean() ** 2,
        "eqd2.tabulated.Dmean": eqd2(np.linspace(20, 60, 10001)).mean(),
        "physical.dose_map_mean": 16 * 40 / 80 / 20,
        "eqd2.dose_map_max": min(eqd2(70) / 80, 1),
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=0.003)
    assert [values[f"physical.cluster{c}_10"] * 3009 for c in (1, 2, 3)] == pytest.approx([3009, 3004, 3000])


@pytest.mark.parametrize(
    ("name", "structure", "kind", "level", "unit"),
    [
        ("Parotid_L.Dmean", "Parotid_L", "mean", 0, "Gy"),
        ("PTV 5.4.D0.03cc", "PTV 5.4", "dose_at_cc", 0.03, "Gy"),
        ("Bone_Mandible.D30%", "Bone_Mandible", "dose_at_percent", 30, "Gy"),
        ("Heart.V2.5Gy", "Heart", "percent_at_dose", 2.5, "%"),
        ("Rectum.V50cc", "Rectum", "cc_at_dose", 50, "cc"),
        ("PTV.gEUD-10", "PTV", "geud", -10, "Gy"),
        ("Lungs-GTV.gEUD0.43036", "Lungs-GTV", "geud", 0.43036, "Gy"),
        ("Parotids.cluster3_60", "Parotids", "cluster", 60, "fraction"),
    ],
)
def test_feature_names(name, structure, kind, level, unit):
    feature = parse_feature(name)
    assert (feature.structure, feature.metric.kind, feature.metric.level) == (structure, kind, level)
    assert (feature.metric.unit, feature.name) == (unit, name)


@pytest.mark.parametrize("name", ["age", "T.stage", "age.at.diagnosis", "Dmean", "pack.years"])
def test_clinical_columns_are_no_features(name):
    assert parse_feature(name) is None


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("Dmen", "Did you mean 'Dmean'"),
        ("d30", "Did you mean 'D30'"),
        ("D130", "more than 100%"),
        ("V2000", "not cGy"),
        ("cluster4_10", "cluster3_60"),
        ("cluster1_61", "cluster3_60"),
        ("gEUD", "gEUD8"),
        ("EUD-10", "Did you mean 'gEUD-10'"),
        ("V2000cc", "not cGy"),
    ],
)
def test_a_bad_metric_is_refused_with_advice(metric, words):
    with pytest.raises(ValueError, match=words):
        parse_feature(f"Parotid_L.{metric}")
