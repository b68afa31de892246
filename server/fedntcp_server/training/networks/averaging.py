"""Federated averaging of one fit, for any network: rounds, validation, early stopping and resumption.

A fit has its rounds to itself. So a message holds one network, a site holds one optimiser, and the other models'
batches are the same whether or not a fit was resumed.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.heap import trim_heap
from fedntcp_common.io.wire import digest, encode
from fedntcp_common.networks.weights import Weights, shapes_of, split, trainable_names
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import SumRequest
from fedntcp_common.protocol.requests.networks import WeightChange
from fedntcp_common.protocol.rounds import RefusalCode
from fedntcp_server.federation.federation import Federation, SiteRefusedError
from fedntcp_server.training.networks.checkpoints import Checkpoint, CheckpointFile


@dataclass(frozen=True)
class Averaging:
    label: str
    """Names the fit in progress reports and errors."""
    rounds: int
    initial: Callable[[], Weights]
    step: Callable[[str, int, Weights], SumRequest[WeightChange]]
    """The request of one round, from the fit's name, the round's number and the weights."""
    settle: Callable[[str, Weights], Weights]
    """Makes averaged weights ready to predict."""
    validate: Callable[[Weights], float]
    validated_rounds: Container[int]
    """Counted from 1."""
    patience: int
    """If positive, stop when so many rounds have not lowered the validation loss, and keep the best."""
    keeps_weights: bool

    def run(self, federation: Federation) -> tuple[Checkpoint, Weights]:
        file = self._checkpoint_file(federation)
        state = file.read()
        if state is None:
            file.write(state := Checkpoint.start(self.initial()))
        first_exchange = federation.rounds
        federation.rounds += state.exchanges
        try:
            while state.shapes is None:
                if self._goes_on(state):
                    state = self._round(federation, state)
                    file.write(state := state.model_copy(update={"exchanges": federation.rounds - first_exchange}))
                else:
                    weights = (state.best or self.settle(state.fit, state.weights)) if self.keeps_weights else {}
                    state = state.model_copy(update={"exchanges": federation.rounds - first_exchange})
                    state = file.finish(state, weights)
        except SiteRefusedError as error:
            lost = error.code == RefusalCode.TRAINING_LOST
            remedy = f" Delete {file.path} and run the study again, to train this fit from its start." if lost else ""
            raise InputError(f"{federation.activity}: {error}{remedy}") from None
        finally:
            federation.activity = ""
            trim_heap()
        return state, file.finished_weights(state)

    def _checkpoint_file(self, federation: Federation) -> CheckpointFile:
        """Named by a whole request. That holds the sites' approvals, so a fit is never resumed on another cohort."""
        assert federation.checkpoints
        identity = encode(federation.envelope([self.step("0" * 16, 0, {})])) + bytes([self.keeps_weights])
        return CheckpointFile(federation.checkpoints, digest(identity)[:32])

    def _goes_on(self, state: Checkpoint) -> bool:
        done = len(state.training_loss)
        return done < self.rounds and not (self.patience and done and done - state.best_round >= self.patience)

    def _round(self, federation: Federation, state: Checkpoint) -> Checkpoint:
        done = len(state.training_loss)
        federation.activity = f"{self.label}, training round {done + 1} of {self.rounds}"
        total = federation.run(federation.total(self.step(state.fit, done, state.weights)))
        if total.share <= 0:
            raise FitError("no site has enough patients in this fold to train a network. Use fewer folds")
        shapes = shapes_of(state.weights, trainable_names(state.weights))
        changes = split(total.change / total.share, shapes)
        weights = state.weights | {name: state.weights[name] + change for name, change in changes.items()}
        loss = None
        if done + 1 in self.validated_rounds:
            loss = self.validate(weights := self.settle(state.fit, weights))
        state = state.model_copy(
            update={
                "weights": weights,
                "training_loss": (*state.training_loss, total.loss / total.share),
                "validation_loss": (*state.validation_loss, loss),
            }
        )
        is_best = self.patience and self.keeps_weights and state.best_round == done + 1
        return state.model_copy(update={"best": weights}) if is_best else state
