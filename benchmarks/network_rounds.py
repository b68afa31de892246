"""What a round of the full DN40 costs beside its training, in a simulation with two training sites.

    python benchmarks/network_rounds.py [--rounds 20] [--data ../shared/data/openkbp]

The passes are left out. All else runs: the messages, the masks, the ledger, the optimiser's state and the checkpoint.
A graphics card trains such a round in about 0.18 s, so that is the target.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from fedntcp.api.simulation import Observer, simulate
from fedntcp_client.networks import classification
from openkbp_sites import DATA, study_text, write_site

TARGET_S = 0.18


class Enough(Exception):
    pass


def no_passes(learner, optimiser, batches, fedprox):
    """The first step gives the optimiser its state."""
    if not optimiser.state:
        for parameter in learner.parameters:
            parameter.grad = torch.rand_like(parameter)
        optimiser.step()
    return 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--data", type=Path, default=DATA)
    options, starts = parser.parse_args(), []
    classification.descend = no_passes

    def on_round(number, step):
        if "training round" in step:
            starts.append((time.perf_counter(), time.process_time()))
        if len(starts) > options.rounds + 1:
            raise Enough

    with tempfile.TemporaryDirectory() as scratch, suppress(Enough):
        folder = Path(scratch)
        sites = [write_site(folder / site, options.data, [site], 30) for site in ("north", "south", "west")]
        (folder / "study.toml").write_text(study_text({"kind": "densenet40", "batch_size": 2}))
        simulate(folder / "study.toml", sites, folder / "out", Observer(on_round=on_round))
    wall_s, cpu_s = np.median(np.diff(starts[1:], axis=0), axis=0)
    print(f"A round without training: {wall_s:.2f} s, with {cpu_s:.2f} s of processor time. Target: {TARGET_S} s.")
    sys.exit(bool(wall_s > TARGET_S))


if __name__ == "__main__":
    main()
