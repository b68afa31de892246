"""Rounds of network training. Only what the approved study describes is run."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.study.participation import Participation
from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY
from fedntcp_common.models.network_specs import NetworkSpec
from fedntcp_common.protocol.masking import COMPACT
from fedntcp_common.protocol.requests.networks import (
    DOSE_RUNGS_GY,
    DoseBound,
    DoseLevels,
    LayerSums,
    NetworkSpeed,
    NetworkStatistics,
    NetworkStep,
    Speed,
    WeightChange,
)
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError

if TYPE_CHECKING:
    from fedntcp_client.networks.classification import LocalTraining


@answer.register
def _speed(request: NetworkSpeed, site: Participation) -> Speed:
    from fedntcp_client.networks import classification
    from fedntcp_client.segmentation import training

    if segmentation := site.approval.study.segmentation:
        return training.measure_speed(segmentation)
    spec = _spec(request.model, site)
    return classification.measure_speed(spec, spec.architecture(site.study.all_variables))


@answer.register
def _dose_bound(request: DoseBound, site: Participation) -> DoseLevels:
    definition = _spec(request.model, site).architecture(site.study.all_variables).maps
    rows = site.rows(request.part)
    peaks = [rows.maps(definition, row)[definition.dose_channels].max(initial=0) for row in range(len(rows.index))]
    exceeding = (MAP_CEILING_GY * np.array(peaks, float)[:, None] > DOSE_RUNGS_GY).sum(axis=0)
    return DoseLevels(exceeded=(exceeding >= site.min_count).astype(float))


@answer.register
def _step(request: NetworkStep, site: Participation) -> WeightChange:
    from fedntcp_client.networks.descent import OptimiserStore

    training = _training(request, site)
    spec, schedule = training.spec, training.spec.schedule(request.recipe, request.samples)
    shown = np.where(training.outcome, request.oversampling, 1.0)
    share = shown.sum() / request.samples
    if request.round >= len(schedule) or share > 1 + 1e-9 or (request.oversampling > 1 and not spec.oversample):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    if len(shown) < site.min_count or rests_on_few(shown, site.min_count):
        return WeightChange(share=0, loss=0, change=np.zeros(request.shapes()["change"], np.float32))

    rate_factor = 0.1 if request.round >= spec.decay_after * len(schedule) else 1.0
    store = OptimiserStore(site.folder / "optimiser", request.fit, request.round)
    rng = round_random(site, request.round)
    loss, change = training.train(schedule[request.round], rate_factor, request.oversampling, rng, store)
    return weighted_change(loss, change, share, len(request.part.sites))


@answer.register
def _statistics(request: NetworkStatistics, site: Participation) -> LayerSums:
    training = _training(request, site)
    if len(training.outcome) < site.min_count:
        zeros = np.zeros(request.shapes()["sums"])
        return LayerSums(patients=0, sums=zeros, squares=zeros)
    sums, squares = training.layer_sums(round_random(site, 0))
    if not np.isfinite(squares).all():
        raise RefusalError(RefusalCode.DIVERGED)
    return LayerSums(patients=len(training.outcome), sums=sums, squares=squares)


def _spec(model: str, site: Participation) -> NetworkSpec:
    spec = site.study.models.get(model)
    if not isinstance(spec, NetworkSpec):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    return spec


def _training(request: NetworkStep | NetworkStatistics, site: Participation) -> "LocalTraining":
    from fedntcp_client.networks.classification import LocalTraining

    spec = _spec(request.model, site)
    approved = spec.architecture(site.study.all_variables)
    if request.recipe not in spec.recipes() or request.network.architecture != approved:
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    rows = site.rows(request.part)
    return LocalTraining(spec, request.recipe, request.network, rows, site.outcome[rows.index])


def weighted_change(loss: float, change: NDArray[np.float32], share: float, sites: int) -> WeightChange:
    """The site's share of the average. `change` is scaled in place, since it can be large."""
    if not np.max([loss, change.max(), -change.min()]) * share < COMPACT.limit(sites):
        raise RefusalError(RefusalCode.DIVERGED)
    change *= share
    return WeightChange(share=share, loss=share * loss, change=change)


def round_random(site: Participation, round: int) -> np.random.Generator:
    """A function of the round, so that a resumed run equals an undisturbed one."""
    return np.random.default_rng([site.approval.study.seed, round, *site.name.encode()])
