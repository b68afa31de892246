"""Training samples a second, from cached maps through augmentation to the optimiser's step, beside stock MONAI.

    python benchmarks/network_speed.py [dn40] [dn40-coarse] [rcnn] [--repeats 3]

The stock loop has MONAI's layers and transforms, a DataLoader, and torch's default optimiser, in float32. Ours runs
in float32 and, where the hardware has it, in bfloat16. All loops get the same device, maps and batch size, and take
turns in processes of their own. The maps are random numbers. On two cores it takes under three minutes.
Beside a graphics card, the stock loop's transforms run in worker processes, one for each core.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset
from torch.nn.functional import binary_cross_entropy_with_logits

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns
from fedntcp_client.networks.classification import LocalTraining
from fedntcp_client.networks.descent import descend, make_optimiser
from fedntcp_client.networks.fastest import fastest_engine, has_bfloat16
from fedntcp_client.networks.learner import Learner
from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY, STORED_TYPE
from fedntcp_common.io.heap import keep_freed_memory
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import DenseNetSpec, RcnnSpec
from fedntcp_common.networks.architectures import build, initial_weights
from fedntcp_common.networks.engine import best_device

CASES = {
    "dn40": (DenseNetSpec(kind="densenet40"), 10),
    "dn40-coarse": (DenseNetSpec(kind="densenet40", voxel_mm=5), 20),
    "rcnn": (RcnnSpec(kind="rcnn"), 4),
}
"""Each with the patients of an epoch on a processor. A graphics card gets forty times as many."""


def our_epoch(spec, equation, paths, outcome, precision):
    (recipe,), architecture = spec.recipes(), equation.architecture
    cohort = Cohort(tuple(map(str, paths)), outcome, {}, (), (), 0, maps={architecture.maps: paths})
    training = LocalTraining(spec, recipe, equation, Columns(cohort, [], {}, Path()), outcome)
    keep_freed_memory()
    engine = fastest_engine(architecture, {recipe.batch_size}, precision)
    learner = Learner(build(architecture, equation.weights, recipe.dropout), engine, binary_cross_entropy_with_logits)
    optimiser = make_optimiser(learner.network, spec.optimiser, recipe.learning_rate, recipe.weight_decay)
    rng = np.random.default_rng(0)

    def epoch():
        with engine.running():
            descend(learner, optimiser, training.batches(training.epoch(1.0, rng), engine, rng))

    return epoch, f"{'bfloat16' if engine.bfloat16 else 'float32'}, {'tuned' if engine.tuned else 'NOT tuned'}"


def stock_epoch(spec, equation, paths, outcome):
    (recipe,), maps, device = spec.recipes(), equation.architecture.maps, best_device()
    angle = math.radians(spec.rotation_degrees)
    network = build(equation.architecture, equation.weights, recipe.dropout).to(device)
    steps = [lambda path: np.fromfile(path, STORED_TYPE).reshape(maps.stored_shape) * np.float32(MAP_CEILING_GY / 80)]
    if spec.kind == "rcnn":
        steps += [transforms.RandRotate(angle, prob=1), transforms.RandSpatialCrop(maps.shape[1:])]
        steps += [transforms.RandFlip(0.5, spatial_axis=2)]
        optimiser = torch.optim.SGD(network.parameters(), recipe.learning_rate, 0.9, weight_decay=recipe.weight_decay)
    else:
        steps += [transforms.RandRotate(angle, angle, angle, prob=1), transforms.RandZoom(1, 0.8, 1.2, "trilinear")]
        optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)
    images = Dataset(list(map(str, paths)), transforms.Compose(steps))
    samples = torch.utils.data.StackDataset(images, torch.tensor(outcome, dtype=torch.float32))
    workers = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(samples, batch_size=recipe.batch_size, shuffle=True, **workers if device.type == "cuda" else {})

    def epoch():
        for batch, target in loader:
            optimiser.zero_grad()
            logits = network(batch.as_tensor().to(device), torch.empty(len(batch), 0, device=device))
            loss = binary_cross_entropy_with_logits(logits, target.to(device))
            loss.backward()
            optimiser.step()
        loss.item()

    return epoch, "float32"


def serve(case, loop, folder):
    """Runs one epoch for each line that it reads."""
    spec, patients = CASES[case]
    patients *= 40 if best_device().type == "cuda" else 1
    architecture = spec.architecture({})
    equation = NetworkEquation(architecture=architecture, dose_scale_gy=80, weights=initial_weights(architecture, 0))
    paths = tuple(Path(folder, f"{loop}-{number}") for number in range(patients))
    for number, path in enumerate(paths):
        (np.random.default_rng(number).random(architecture.maps.stored_shape) / 4).astype(STORED_TYPE).tofile(path)
    prepare = stock_epoch if loop == "stock" else partial(our_epoch, precision=loop)
    epoch, path = prepare(spec, equation, paths, np.arange(patients) % 2 == 0)
    for _ in sys.stdin:
        wall, cpu = time.perf_counter(), time.process_time()
        epoch()
        rates = patients / (time.perf_counter() - wall), patients / (time.process_time() - cpu)
        print(json.dumps([*rates, path]), flush=True)


def compare(case, repeats):
    rates = {loop: [] for loop in ["stock", "float32", *(["auto"] if has_bfloat16(best_device()) else [])]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, case, "--serve"]
        processes = {name: subprocess.Popen([*command, name, folder], **pipes) for name in rates}
        for _ in range(1 + repeats):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                rates[name].append(json.loads(process.stdout.readline()))
        for process in processes.values():
            process.kill()  # with a loader's workers, an orderly exit takes a minute or more
            process.wait()
    medians = {name: [statistics.median(rate[n] for rate in own[1:]) for n in (0, 1)] for name, own in rates.items()}
    spec = CASES[case][0]
    print(f"{case}: batches of {spec.batch_size[0]} x {' x '.join(map(str, spec.architecture({}).maps.shape))}")
    for name, (wall, cpu) in medians.items():
        ratios = np.divide((wall, cpu), medians["stock"])
        print(
            f"  {name:<8}{wall:7.2f} samples a second ({ratios[0]:.2f}x), "
            f"{cpu:7.2f} a CPU second ({ratios[1]:.2f}x); {rates[name][0][2]}",
            flush=True,
        )
    # A graphics card is judged in its quickest precision, and a processor in each.
    judged = max if best_device().type == "cuda" else min
    return judged(wall for name, (wall, _) in medians.items() if name != "stock") / medians["stock"][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.cases, *arguments.serve)
        return
    device = best_device()
    target = 3 if device.type == "cuda" else 2
    print(f"{device.type}, {torch.get_num_threads()} threads, bfloat16: {has_bfloat16(device)}; target {target}x")
    sys.exit(bool(min(compare(case, arguments.repeats) for case in arguments.cases) < target))


if __name__ == "__main__":
    main()
