"""A study that trains a segmentation network and judges it at every site."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from fedntcp_common import __version__
from fedntcp_common.networks.weights import Weights
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.segmentation import (
    ContourAccuracy,
    ContourStep,
    JudgeContours,
    Measure,
    OrganVolumes,
)
from fedntcp_common.segmentation.model import SegmentationSpec, Segmenter
from fedntcp_server.federation.consortium import Members, StudyError
from fedntcp_server.results import OrganAccuracy, Pool, Role, SegmentationResult, Summary
from fedntcp_server.training.networks.averaging import Averaging
from fedntcp_server.training.networks.checkpoints import Checkpoint

PLAUSIBLE_DEVIATIONS = 4.0
"""Of the logarithm of the training contours' volumes."""
_LEAST_DEVIATION = 0.15


def segmentation_pools(members: Members) -> dict[Role, Pool]:
    return {
        role: Pool(sites=list(sites), n=_patients(members, sites), events=None) for role, sites in members.pools.items()
    }


def train_segmenter(spec: SegmentationSpec, members: Members) -> tuple[Segmenter, SegmentationResult]:
    study, federation, training = members.study, members.federation, members.all_training
    plausible_cc = _plausible_cc(spec, members)
    state, weights = _fit(spec, members)
    synthetic = any(members.join_replies[site].synthetic for site in training.sites)
    model = Segmenter(
        title=study.name,
        source=f"Trained with fedntcp {__version__} in study '{study.name}' ({study.fingerprint[:16]}) on "
        f"{_patients(members, training.sites)} {'synthetic patients' if synthetic else 'patients'}.",
        training_sites=training.sites,
        layout=spec.layout,
        plausible_cc=plausible_cc,
        weights=weights,
    )
    federation.activity = "contouring each site's patients"
    replies = federation.run(federation.each(JudgeContours(part=Part(sites=members.sites), model=model)))
    federation.activity = ""
    return model, SegmentationResult(
        parameters=sum(array.size for array in weights.values()),
        training_loss=list(state.training_loss),
        plausible_cc=plausible_cc,
        sites={
            site: {organ: _at_site(reply, organ, members.join_replies[site].min_count) for organ in spec.organs}
            for site, reply in replies.items()
        },
    )


def _patients(members: Members, sites: Sequence[str]) -> int:
    return sum(members.join_replies[site].patients or 0 for site in sites)


def _plausible_cc(spec: SegmentationSpec, members: Members) -> dict[str, tuple[float, float]]:
    """The range of volumes that each organ's training contours make plausible."""
    federation = members.federation
    total = federation.run(federation.total(OrganVolumes(part=members.all_training, organs=len(spec.organs))))
    plausible_cc = {}
    for organ, count, sums, squares in zip(spec.organs, total.patients.round(), total.sums, total.squares, strict=True):
        if not count:
            raise StudyError(
                f"segmentation.organs: no training site has {members.min_count} patients with a contour of "
                f"{organ}. Remove it, or see each site's check page for why its contours were not found."
            )
        mean = sums / count
        deviation = max(math.sqrt(max(squares - count * mean**2, 0) / (count - 1)), _LEAST_DEVIATION)
        low, high = (float(f"{np.exp(mean + sign * PLAUSIBLE_DEVIATIONS * deviation):.3g}") for sign in (-1, 1))
        plausible_cc[organ] = low, high
    return plausible_cc


def _fit(spec: SegmentationSpec, members: Members) -> tuple[Checkpoint, Weights]:
    from fedntcp_common.segmentation.unet import initial_weights

    federation, patients = members.federation, _patients(members, members.training)

    def step(fit: str, round: int, weights: Weights) -> ContourStep:
        return ContourStep(part=members.all_training, weights=weights, fit=fit, round=round, patients=patients)

    averaging = Averaging(
        label="segmentation",
        rounds=spec.rounds,
        initial=lambda: initial_weights(spec.layout, members.study.seed),
        step=step,
        settle=lambda fit, weights: weights,
        validate=lambda weights: math.nan,
        validated_rounds=(),
        patience=0,
        keeps_weights=True,
    )
    return averaging.run(federation)


def _at_site(reply: ContourAccuracy, organ: str, min_count: int) -> OrganAccuracy:
    released = reply.measures.get(organ, {})

    def summary(measure: Measure) -> Summary:
        if spread := released.get(measure):
            reason = None if spread.n else f"The count is withheld: it is fewer than {min_count} below another count."
            return Summary(n=spread.n, mean=spread.mean, sd=spread.sd, reason=reason)
        both = "both contours and a dose" if measure.endswith("_gy") else "both contours"
        needed = both if released else "a contour of this organ"
        return Summary(reason=f"Withheld: fewer than {min_count} patients have {needed}.")

    summaries = {measure: summary(measure) for measure in get_args(Measure)}
    return OrganAccuracy(**summaries, implausible=reply.implausible.get(organ))
