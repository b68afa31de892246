"""The architectures against the papers and MONAI, and every fast path against plain layers."""

import copy
import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.networks.nets import DenseNet

from fedntcp_client.networks import fastest
from fedntcp_client.networks.augmentation import augmented
from fedntcp_client.networks.descent import SGD_MOMENTUM, OptimiserStore, make_optimiser
from fedntcp_client.networks.gradient_check import CONVOLUTION_TOLERANCE
from fedntcp_common.models.network_specs import DenseNetSpec, RcnnSpec
from fedntcp_common.networks import convolution, dense_blocks, products
from fedntcp_common.networks.architectures import build, initial_weights, skeleton
from fedntcp_common.networks.engine import Engine
from fedntcp_common.networks.group_norm import ChannelsLastGroupNorm
from networks.heads import DENSENET, RCNN

pytestmark = pytest.mark.usefixtures("quickly")

CPU = torch.device("cpu")
SMALL_DENSENET = DenseNetSpec(**DENSENET).architecture({})
SMALL_RCNN = RcnnSpec(**RCNN).architecture({})


def test_densenet_has_the_papers_688_and_694_features():
    plain = skeleton(DenseNetSpec(kind="densenet40").architecture({}))
    joined = skeleton(DenseNetSpec(kind="densenet40", predictors=list("abcdef")).architecture({}))
    assert plain.pooled(plain.features(torch.empty(2, 1, 64, 64, 64, device="meta"))).shape == (2, 688, 1, 1, 1)
    assert [tuple(layer.weight.shape) for layer in joined.head[::2]] == [(64, 694), (2, 64)]


def test_rcnn_has_the_papers_layers_and_pooled_map():
    architecture = RcnnSpec(kind="rcnn").architecture({})
    network = skeleton(architecture)
    assert architecture.maps.shape == (3, 16, 112, 112)
    stages = [stage for _, stage in network.stages(torch.empty(1, *architecture.maps.shape, device="meta"))]
    assert [tuple(stage.shape[1:3]) for stage in stages] == [(64, 16), (64, 16), (128, 8), (256, 4), (512, 2)]
    assert network.pooled(stages[-1]).shape == (1, 512, 2, 1, 1)
    assert sum(isinstance(layer, torch.nn.Conv3d) for layer in network.modules()) == 1 + 4 * 5


def test_dn40_is_monais_densenet():
    weights = initial_weights(SMALL_DENSENET, seed=1)
    stock = DenseNet(3, 1, 2, init_features=4, growth_rate=2, block_config=(12, 12, 12)).eval()
    stock.load_state_dict({name.replace("head", "class_layers.out"): torch.tensor(w) for name, w in weights.items()})
    maps = torch.rand(2, 1, 16, 16, 16)
    risks = build(SMALL_DENSENET, weights).eval()(maps, torch.empty(2, 0)).sigmoid()
    torch.testing.assert_close(risks, stock(maps).softmax(dim=1)[:, 1])


@given(
    shape=st.tuples(*[st.integers(1, 3)] + [st.integers(1, 4)] + [st.integers(1, 13)] * 3),
    outputs=st.sampled_from([1, 5, 64]),
    kernel=st.sampled_from([1, 3]),
    stride=st.sampled_from([1, 2, (1, 2, 2)]),
)
def test_matrix_convolution_equals_torchs(shape, outputs, kernel, stride):
    torch.manual_seed(0)
    plain = torch.nn.Conv3d(shape[1], outputs, kernel, stride, kernel // 2, bias=False)
    ours = convolution.MatrixConv3d(shape[1], outputs, kernel, stride, kernel // 2, bias=False)
    ours.load_state_dict(plain.state_dict())
    assert_same_passes(plain, ours, torch.randn(shape))


def assert_same_passes(plain, ours, given, tolerance=1e-4):
    """Forwards and backwards, against the plain layer in double precision."""
    expected, found = plain.double()(given.requires_grad_().double()), ours(given)
    slope = torch.randn_like(found)
    for a, b in zip(
        (expected, *torch.autograd.grad(expected, (given, *plain.parameters()), slope.double())),
        (found, *torch.autograd.grad(found, (given, *ours.parameters()), slope)),
        strict=True,
    ):
        assert a.shape == b.shape and (a - b).norm() <= tolerance * a.norm() + 1e-6


@pytest.mark.parametrize("has_avx512", [False, products.HAS_AVX512])
@pytest.mark.parametrize(
    ("kernel", "stride", "outputs"), [(1, 1, 48), (1, 2, 300), (3, 1, 16), (3, 1, 400), (3, 2, 48)]
)
def test_large_convolutions_equal_torchs_with_either_library(monkeypatch, has_avx512, kernel, stride, outputs):
    for module in (products, convolution):
        monkeypatch.setattr(module, "HAS_AVX512", has_avx512)
    torch.manual_seed(0)
    plain = torch.nn.Conv3d(96, outputs, kernel, stride, kernel // 2, bias=False)
    ours = Engine(CPU, tuned=True).prepare(copy.deepcopy(plain))
    assert_same_passes(plain, ours, torch.randn(2, 96, 7, 9, 10))


@given(
    count=st.integers(1, 3),
    groups=st.integers(1, 5),
    members=st.integers(1, 4),
    size=st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(8, 11)),
    bfloat16=st.booleans(),
)
def test_group_normalisation_equals_torchs(count, groups, members, size, bfloat16):
    torch.manual_seed(0)
    plain = torch.nn.GroupNorm(groups, groups * members)
    torch.nn.init.uniform_(plain.weight, 0.5, 2)
    torch.nn.init.normal_(plain.bias)
    ours = Engine(CPU, tuned=True).prepare(copy.deepcopy(plain))
    assert type(ours) is ChannelsLastGroupNorm
    maps = 1 + 3 * torch.randn(count, groups * members, *size)
    assert_same_passes(plain, ours, *(maps.bfloat16(), 0.02) if bfloat16 else (maps,))


def test_group_normalisation_takes_a_single_sample_with_any_stride():
    plain = torch.nn.GroupNorm(2, 4)
    ours = Engine(CPU, tuned=True).prepare(copy.deepcopy(plain))
    assert_same_passes(plain, ours, torch.randn(120).as_strided((1, 4, 2, 3, 5), (4, 1, 60, 20, 4)))


@pytest.mark.parametrize("tuned", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_the_optimiser_equals_torchs_across_rounds_and_layouts(tmp_path, name, tuned):
    torch.manual_seed(0)
    plain = torch.nn.Conv3d(3, 3, 3, bias=False)  # with equal sides, no error would show a turned state
    ours = copy.deepcopy(plain)
    kind, settings = {"adam": (torch.optim.Adam, {}), "sgd": (torch.optim.SGD, {"momentum": SGD_MOMENTUM})}[name]
    stock = kind(plain.parameters(), 0.1, weight_decay=0.01, **settings)
    for round, is_tuned in enumerate(tuned):
        ours.weight.data = ours.weight.data.contiguous()
        optimiser = make_optimiser(Engine(CPU, tuned=is_tuned).prepare(ours), name, 0.1, 0.01)
        store = OptimiserStore(tmp_path, "fit", round)
        store.restore(optimiser)
        for slope in torch.randn(2, *plain.weight.shape):
            for layer, own in ((plain, stock), (ours, optimiser)):
                (layer.weight * slope).sum().backward()
                own.step()
                own.zero_grad()
        store.keep(optimiser)
    torch.testing.assert_close(ours.weight, plain.weight)
    kept = safetensors.torch.load_file(tmp_path / "fit-2.safetensors")
    expected = {f"0.{key}": own.movedim(1, -1) if own.ndim else own for key, own in stock.state[plain.weight].items()}
    torch.testing.assert_close(kept, expected)


def test_shared_normalisation_gives_monais_gradients_in_double_precision():
    weights = initial_weights(SMALL_DENSENET, seed=0)
    rng = np.random.default_rng(0)
    weights = {name: w + rng.normal(0, 0.2, w.shape).astype(np.float32) for name, w in weights.items()}
    maps, gradients = torch.rand(4, 1, 20, 16, 28, dtype=torch.float64), []
    for shared in (False, True):
        network = build(SMALL_DENSENET, weights, dropout=0.3).double()
        if shared:
            network.features.__class__ = dense_blocks.SharedNormFeatures
        torch.manual_seed(0)
        logits = network(maps, maps.new_empty(4, 0))
        gradients.append(torch.autograd.grad(logits.square().sum(), list(network.parameters())))
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-8)


@pytest.fixture
def unchecked():
    yield [cached.cache_clear() for cached in (fastest._network_is_sound, fastest._convolutions_are_sound)]
    fastest._network_is_sound.cache_clear()
    fastest._convolutions_are_sound.cache_clear()


@pytest.mark.parametrize("architecture", [SMALL_DENSENET, SMALL_RCNN], ids=["densenet", "rcnn"])
def test_the_tuned_path_passes_its_check(architecture):
    engine = fastest.fastest_engine(architecture, {1 if architecture is SMALL_RCNN else 2, 4}, "float32")
    assert engine.tuned and not engine.bfloat16
    assert fastest.trial(architecture).convolution_error(Engine(CPU, tuned=True), 4) < 1e-4


def test_bfloat16_is_used_only_where_its_gradients_are_right(monkeypatch, unchecked):
    """Without the hardware it is emulated, which tests the logic and not the kernels."""
    monkeypatch.setattr(fastest, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(fastest, "best_device", lambda: CPU)
    error = fastest.trial(SMALL_RCNN).convolution_error(Engine(CPU, bfloat16=True, tuned=True), 2)
    assert error > 1e-4, "it did not run in bfloat16"
    assert fastest.fastest_engine(SMALL_RCNN, {2}, "auto").bfloat16 == (error < CONVOLUTION_TOLERANCE)
    assert not fastest.fastest_engine(SMALL_RCNN, {2}, "float32").bfloat16


@pytest.mark.parametrize("stride", [(1, 1, 1), (2, 2, 2), (1, 2, 2)])
def test_bfloat16_convolutions_are_right_on_thin_maps_too(stride):
    torch.manual_seed(0)
    plain = torch.nn.Conv3d(32, 16, 3, stride, 1, bias=False)
    engine = Engine(CPU, bfloat16=True, tuned=True)
    ours = engine.prepare(copy.deepcopy(plain))
    for shape in itertools.product((1, 2, 3, 5), (1, 3, 5), (1, 2, 7)):
        maps = torch.randn(3, 32, *shape, requires_grad=True)
        expected, found = plain(maps), engine.forward(ours, maps)
        slope = torch.randn_like(expected)
        assert found.dtype == torch.bfloat16
        for a, b in zip(
            (expected, *torch.autograd.grad(expected, (maps, plain.weight), slope)),
            (found, *torch.autograd.grad(found, (maps, ours.weight), slope)),
            strict=True,
        ):
            assert (a - b).norm() < 0.01 * a.norm(), shape


@pytest.mark.skipif(not fastest.has_bfloat16(CPU), reason="the processor has no bfloat16")
@pytest.mark.usefixtures("to_the_bit")
@pytest.mark.parametrize("architecture", [SMALL_DENSENET, SMALL_RCNN], ids=["densenet", "rcnn"])
def test_a_network_with_thin_maps_trains_in_bfloat16(architecture, unchecked, caplog):
    assert fastest.fastest_engine(architecture, {4, 5}, "auto").bfloat16
    assert not caplog.text


def test_a_densenet_stays_in_bfloat16_through_its_blocks():
    engine, seen = Engine(CPU, bfloat16=True, tuned=True), set()
    network = engine.prepare(build(SMALL_DENSENET, initial_weights(SMALL_DENSENET, seed=0)))
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: seen.add((kept.dtype, kept.shape)) or kept, lambda t: t):
        engine.forward(network, *fastest.random_batch(SMALL_DENSENET, 5).inputs).sum().backward()
    assert {dtype for dtype, shape in seen if shape[:1] == (5 * 4**3,)} == {torch.bfloat16}
    assert all(parameter.grad.dtype == torch.float32 for parameter in network.parameters())


@pytest.mark.parametrize("factor", [1.1, 1e30, float("nan")])
def test_a_wrong_weight_gradient_for_one_shape_is_caught(monkeypatch, unchecked, caplog, factor):
    """As has happened in bfloat16: the outputs are right, and only one layer in one batch size is hit."""
    plain = torch.nn.Conv3d._conv_forward

    def faulty(layer, given, weight, bias):
        if torch.is_autocast_enabled("cpu") and len(given) == 5 and given.shape[2:] == (8, 8, 8):
            weight = weight.clone()
            weight.register_hook(lambda gradient: gradient * factor)
        return plain(layer, given, weight, bias)

    monkeypatch.setattr(fastest, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(fastest, "best_device", lambda: CPU)
    monkeypatch.setattr(torch.nn.Conv3d, "_conv_forward", faulty)
    assert fastest.fastest_engine(SMALL_RCNN, {5}, "auto") == Engine(CPU, tuned=True)
    assert "bfloat16 path gives wrong gradients" in caplog.text


def test_a_fault_in_the_tuned_layers_leaves_monais(monkeypatch, unchecked):
    monkeypatch.setattr(dense_blocks, "_halved", lambda features: features[:, ::2, ::2, ::2])
    assert not fastest.fastest_engine(SMALL_DENSENET, {4}, "float32").tuned


def landmarks(settings, count=200):
    """Where augmentation takes a blob that is 30 mm to the left of the centre, in mm along x, y and z."""
    still = {"rotation_degrees": 0, "flip": False, "crop_mm": 0}
    spec = RcnnSpec(kind="rcnn", box_mm=(120, 72, 60), voxel_mm=(4, 6, 6), **still | settings)
    definition = spec.architecture({}).maps

    def positions(shape):
        steps = zip(shape, definition.voxel_mm[::-1], strict=True)
        return torch.meshgrid(*((torch.arange(n) - (n - 1) / 2) * mm for n, mm in steps), indexing="ij")

    z, y, x = positions(definition.stored_shape[1:])
    blob = torch.exp(-((x - 30) ** 2 + y**2 + z**2) / 72).expand(count, 3, -1, -1, -1)
    moved = augmented(blob, definition, spec, np.random.default_rng(0))[:, 0]
    return [((moved * axis).sum((1, 2, 3)) / moved.sum((1, 2, 3))).numpy() for axis in positions(moved.shape[1:])[::-1]]


def test_augmentation_keeps_to_its_stated_ranges_on_unequal_voxels():
    x, y, z = landmarks({"rotation_degrees": 10})
    assert np.hypot(x, y) == pytest.approx(30, abs=0.2) and z == pytest.approx(0, abs=0.01)
    assert 9.5 < np.degrees(np.abs(np.arctan2(y, x))).max() < 10.3
    x, y, _ = landmarks({"flip": True})
    assert set(x.round()) == {-30, 30} and y == pytest.approx(0, abs=0.01)
    x, _, _ = landmarks({"zoom": 0.2})
    assert (x.min(), x.max()) == pytest.approx((24, 36), abs=0.5)
    x, y, z = landmarks({"crop_mm": 6})
    assert set(x.round()) == {22, 26, 30, 34, 38} and set(y.round()) == set(z.round()) == {-6, 0, 6}
