"""The parts that a study needs. Even honest fits on other, smaller parts would give the patients' rows."""

from collections.abc import Sequence
from typing import Any, Literal

from fedntcp_common.models.base import trusting_models
from fedntcp_common.protocol.requests.base import Fold, Part, Request
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.study.toxicity import ToxicityStudy

Side = Literal["training", "held out"]

_TRAINING: tuple[Side, ...] = ("training",)
_HELD_OUT: tuple[Side, ...] = ("held out",)
_SIDES: dict[str, tuple[Side, ...]] = (
    dict.fromkeys(("moments", "terms_are_sparse", "terms_are_close", "sketch", "rank_moments"), _TRAINING)
    | dict.fromkeys(("terms_lack_spikes", "likelihood", "recalibration_totals", "margin_step"), _TRAINING)
    | dict.fromkeys(("grades_are_rare", "exposure", "trend", "imputation_moments", "score_spread"), _TRAINING)
    | dict.fromkeys(("dose_bound", "network_step", "network_statistics"), _TRAINING)
    | dict.fromkeys(("loss", "score_moments"), _HELD_OUT)
)
"""The requests that serve a fit. No other is about a fold."""
_OF_EITHER_SIDE = ("moments", "terms_are_sparse")
"""For the models that trust the coordinator: naive Bayes checks held-out parts, and a network counts them."""


class ListedParts:
    def __init__(self, study: ToxicityStudy, training: Sequence[str]) -> None:
        self._study = study
        self.all_training = Part(sites=tuple(training))
        self._trusting = bool(trusting_models(study.models))
        self._inner_splits = max((spec.inner_splits for spec in study.models.values()), default=0)
        self._without_one = {
            site: Part(sites=tuple(other for other in training if other != site))
            for site in (training if study.leave_one_site_out else ())
        }
        self._site_sets = {part.sites for part in self._without_one.values()}

    def admit(self, request: Request[Any]) -> None:
        part, sides = request.part, _SIDES.get(request.kind) if self.all_training.sites else None
        if sides and request.kind in _OF_EITHER_SIDE and self._trusting:
            sides = _TRAINING + _HELD_OUT
        if not (any(self._is_on(side, part) for side in sides) if sides else not part.folds):
            raise DepartureError(f"it asked for '{request.kind}' of a set of patients that the study does not need")

    def trains(self, part: Part, inner_splits: int) -> bool:
        """Whether it is a training set of the study's validation, split at most so many times more."""
        folds = part.folds
        if part.sites == self.all_training.sites:
            if folds and self._is_outer(folds[0]):
                folds = folds[1:]
        elif part.sites not in self._site_sets:
            return False
        return len(folds) <= inner_splits and all(map(self._is_inner, folds))

    def training_side(self, held_out: Part) -> Part | None:
        """The part whose fit judges itself on this one, if it is the held-out side of a split."""
        if not held_out.folds:
            return self._without_one.get(held_out.sites[0]) if len(held_out.sites) == 1 else None
        *before, last = held_out.folds
        other = last.model_copy(update={"held_out": False})
        return Part(sites=held_out.sites, folds=(*before, other)) if last.held_out else None

    def _is_on(self, side: Side, part: Part) -> bool:
        training = part if side == "training" else self.training_side(part)
        return training is not None and self.trains(training, self._inner_splits)

    def _is_outer(self, fold: Fold) -> bool:
        outer = self._study.folding
        return bool(outer and fold.repeat < outer.repeats and _trains_in(fold, outer.folds))

    def _is_inner(self, fold: Fold) -> bool:
        return fold.repeat == 0 and _trains_in(fold, self._study.inner_folds)


def _trains_in(fold: Fold, count: int) -> bool:
    return fold.index < fold.count == count and not fold.held_out
