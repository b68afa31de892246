"""A fit's state on the coordinator's disk, written after every round so that an interrupted run goes on from there."""

import io
import math
import secrets
from pathlib import Path
from typing import Literal

import numpy as np

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.wire import MalformedError, Message, Tensors, decode, encode
from fedntcp_common.networks.weights import Weights, split
from fedntcp_common.protocol.requests.base import Digest


class Checkpoint(Message):
    format: Literal[1] = 1
    fit: Digest
    """Random, so that a fit that starts again is new to the sites, and gets new masks."""
    exchanges: int = 0
    training_loss: tuple[float, ...] = ()
    validation_loss: tuple[float | None, ...] = ()
    """One for each round; None where the round was not validated."""
    weights: Tensors
    best: Tensors
    """Those of the round with the lowest validation loss, where training stops early."""
    shapes: dict[str, tuple[int, ...]] | None = None
    """Of the finished weights, which are in a file of their own."""

    @classmethod
    def start(cls, weights: Weights) -> "Checkpoint":
        return cls(fit=secrets.token_hex(16), weights=weights, best={})

    @property
    def best_round(self) -> int:
        """Counted from 1."""
        return 1 + int(np.argmin([math.inf if loss is None else loss for loss in self.validation_loss]))


class CheckpointFile:
    def __init__(self, folder: Path, name: str) -> None:
        self.path = private_folder(folder) / f"{name}.checkpoint"
        self._weights_path = self.path.with_suffix(".npy")

    def read(self) -> Checkpoint | None:
        try:
            return decode(self.path.read_bytes(), Checkpoint)
        except FileNotFoundError:
            return None
        except MalformedError:
            raise self._damaged() from None

    def write(self, checkpoint: Checkpoint) -> None:
        write_atomically(self.path, encode(checkpoint), private=True)

    def finish(self, checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
        """`weights` is empty where only the losses are wanted."""
        if weights:
            np.save(content := io.BytesIO(), np.concatenate([array.ravel() for array in weights.values()]))
            write_atomically(self._weights_path, content.getvalue(), private=True)
        shapes = {name: array.shape for name, array in weights.items()}
        self.write(checkpoint := checkpoint.model_copy(update={"weights": {}, "best": {}, "shapes": shapes}))
        return checkpoint

    def finished_weights(self, checkpoint: Checkpoint) -> Weights:
        """Mapped from the disk, since a study holds all its folds' models until they are scored."""
        if not checkpoint.shapes:
            return {}
        try:
            return split(np.load(self._weights_path, mmap_mode="r"), checkpoint.shapes)
        except (OSError, ValueError):
            raise self._damaged() from None

    def _damaged(self) -> InputError:
        return InputError(f"{self.path}: this checkpoint is damaged. Delete it, and its fit is trained again.")
