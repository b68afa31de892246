"""A FLARE job that only moves weights: its stock FedAvg, timed, and sites that train nothing."""

import json
import time
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.workflows.fedavg import FedAvg


class TimedFedAvg(FedAvg):
    def __init__(self, weights, times_file, num_clients, num_rounds, task_check_period):
        model = {"weights": np.random.default_rng(0).standard_normal(weights, np.float32)}
        super().__init__(model=model, num_clients=num_clients, num_rounds=num_rounds, persistor_id="")
        self._task_check_period = task_check_period
        self._times_file = Path(times_file)
        self._round_ends = []

    def save_model(self, model):
        """Called after each round. Neither side's figure includes a checkpoint of the model."""
        self._round_ends.append(time.perf_counter())
        if len(self._round_ends) == self.num_rounds:
            self._times_file.write_text(json.dumps(np.diff(self._round_ends).tolist()))


class NoTraining(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        weights = {name: values + 1 for name, values in from_shareable(shareable).data.items()}
        return DXO(DataKind.WEIGHTS, weights, meta={MetaKey.NUM_STEPS_CURRENT_ROUND: 1}).to_shareable()
