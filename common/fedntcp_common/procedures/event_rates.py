"""Moving a model to another event rate before it is judged."""

from typing import NamedTuple

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.statistics import exact
from fedntcp_common.study.toxicity import ToxicityStudy


class EventRate(NamedTuple):
    events: float
    patients: float


def sampling_offset(study: ToxicityStudy, sample: EventRate) -> float:
    """What case-control sampling adds to every logit. Zero where it is unknown, or the study is of a cohort."""
    if study.prevalence is None or not 0 < sample.events < sample.patients:
        return 0.0
    return exact.log_odds(*sample) - exact.log_odds(study.prevalence, 1)


def for_pool(model: Fitted, spec: ModelSpec, offset: float, training_offset: float) -> Fitted:
    """The offsets are the `sampling_offset`s. A model that learned here has the training sample's rate already."""
    offset -= training_offset if spec.learns else 0
    if offset and (spec.learns or (isinstance(spec, PublishedSpec) and spec.model.output == "risk")):
        return model.recalibrated(LinearRecalibration(method="prevalence", intercept=offset))
    return model


def for_fold(model: Fitted, trained_on: EventRate, all_training: EventRate) -> Fitted:
    """A fold's model, moved to the event rate of all training patients.

    Shards keep folds from being stratified exactly. A fold with more events leaves fewer to train on and gets lower
    risks, and averaging over repeats turns that small bias into the main signal of a weak model.
    """
    shift = exact.log_odds(*all_training) - exact.log_odds(*trained_on)
    return model.recalibrated(LinearRecalibration(method="prevalence", intercept=shift))
