"""The recorded passes of a graphics card, against plain ones and against the processor."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from fedntcp_client.networks.fastest import fastest_engine, random_batch
from fedntcp_client.networks.heap import release_freed_memory
from fedntcp_client.networks.learner import Learner
from fedntcp_common.models.network_specs import DenseNetSpec, RcnnSpec
from fedntcp_common.networks.architectures import build, initial_weights
from fedntcp_common.networks.engine import Engine
from networks.heads import DENSENET, RCNN, run, saved

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA graphics card"),
    pytest.mark.usefixtures("quickly"),
]

ENGINE = Engine(torch.device("cuda"), tuned=True)
SMALL_DENSENET = DenseNetSpec(**DENSENET | {"voxel_mm": 2}).architecture({})


def gradient_of(learner, passes, batch, seed=0):
    with learner.engine.running(seed):
        passes(batch)
    return torch.cat([parameter.grad.flatten() for parameter in learner.parameters]).cpu()


def learner_of(architecture, weights, engine=ENGINE, dropout=0.0):
    return Learner(build(architecture, weights, dropout), engine, binary_cross_entropy_with_logits)


@pytest.mark.parametrize("architecture", [SMALL_DENSENET, RcnnSpec(**RCNN).architecture({})], ids=["densenet", "rcnn"])
def test_a_recording_follows_new_weights_inputs_and_batch_sizes(architecture):
    learner = learner_of(architecture, initial_weights(architecture, 0))
    for seed, size in enumerate([4, 5, 4, 3, 5], 1):
        weights, batch = initial_weights(architecture, seed), random_batch(architecture, size)
        batch.inputs[0].pow_(seed)
        learner.load(weights)
        plain = learner_of(architecture, weights, Engine(torch.device("cpu")))
        expected, found = (gradient_of(own, own.backpropagate, batch) for own in (plain, learner))
        assert (found - expected).norm() < 0.05 * expected.norm()


def test_recorded_dropout_is_fresh_each_time_and_follows_the_seed():
    learner = learner_of(SMALL_DENSENET, initial_weights(SMALL_DENSENET, 0), dropout=0.5)
    batch = random_batch(SMALL_DENSENET, 4)
    first, again, other = (gradient_of(learner, learner.backpropagate, batch, seed) for seed in (1, 1, 2))
    second = gradient_of(learner, lambda batch: [learner.backpropagate(batch) for _ in range(2)], batch, seed=1)
    assert (again - first).norm() < 0.01 * first.norm()
    assert min((other - first).norm(), (second - first).norm()) > 0.3 * first.norm()


@pytest.mark.parametrize("spec", [DenseNetSpec(kind="densenet40"), RcnnSpec(kind="rcnn")], ids=["densenet", "rcnn"])
def test_the_full_size_networks_pass_the_check_of_their_fastest_path(spec):
    engine = fastest_engine(spec.architecture({}), set(spec.batch_size), "auto")
    assert engine.tuned and engine.bfloat16 == torch.cuda.is_bf16_supported(including_emulation=False)


def test_a_study_gives_the_processors_weights_and_risks(tmp_path, sites, monkeypatch):
    model = RCNN | {"precision": "float32", "fedprox": 1.0}
    on_card = run(tmp_path / "card", sites.values(), net=model).models["net"]
    held = torch.cuda.memory_reserved()
    release_freed_memory()
    assert torch.cuda.memory_reserved() < held
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    on_processor = run(tmp_path / "processor", sites.values(), net=model).models["net"]
    found, expected = saved(tmp_path / "card"), saved(tmp_path / "processor")
    start = initial_weights(expected.architecture, 0)
    gap, learnt = (
        np.linalg.norm([np.linalg.norm(own[name] - expected.weights[name]) for name in start])
        for own in (found.weights, start)
    )
    assert gap < 0.05 * learnt
    assert on_card.external.pooled.log_loss == pytest.approx(on_processor.external.pooled.log_loss, rel=0.01)
