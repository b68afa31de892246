"""Sketches of the design, and the count of patients who break a relation between its terms."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.outliers import cores
from fedntcp_client.participation import Participation
from fedntcp_common.arrays import Floats, Ints
from fedntcp_common.privacy import may_sum_products
from fedntcp_common.protocol.relations import CoresAreIdle, CoreSketches, RelationsAreBroken, Sketch, SketchSums
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.protocol.wire import digest, encode


@answer.register
def _sketch(request: Sketch, site: Participation) -> SketchSums:
    [mixtures] = _mixtures(request, site, [_design(request, site)])
    return SketchSums(mixtures=mixtures)


@answer.register
def _core_sketches(request: CoreSketches, site: Participation) -> SketchSums:
    """A patient keeps one secret factor for each core.

    Else many sketches would average to the core's second moments, and those, taken from the information matrix or
    from the other core's, would leave the rows that were set aside.
    """
    design, patients = _design(request, site), np.tile(site.rows(request.part).index, request.inputs.glands)
    random = np.random.default_rng(int.from_bytes(site.secret("core factors")))
    designs = [
        design[rows] * random.uniform(0.5, 1.5, len(site.outcome))[patients[rows], None]
        for rows in _cores(design, request, site)
    ]
    return SketchSums(mixtures=_mixtures(request, site, designs))


@answer.register
def _cores_are_idle(request: CoresAreIdle, site: Participation) -> Counts:
    design = _design(request, site)
    largest, *_, smallest = _cores(design, request, site)
    return Counts(cells=np.array([[len(smallest) < len(design)], [len(largest) > 0]], np.int64))


@answer.register
def _relations_are_broken(request: RelationsAreBroken, site: Participation) -> Counts:
    rows, weights = site.rows(request.part), request.weights
    broken = np.abs(weights[:, :1] + weights[:, 1:] @ rows.matrix(request.inputs).T) > 1
    by_gland = broken.reshape(len(weights), request.inputs.glands, len(rows.index))
    return Counts(cells=by_gland.any(axis=1).sum(axis=1, keepdims=True))


def _design(request: Sketch | CoreSketches | CoresAreIdle, site: Participation) -> Floats:
    return site.rows(request.part).design(request.inputs, request.centres, request.scales)


def _cores(design: Floats, request: CoreSketches | CoresAreIdle, site: Participation) -> list[Ints]:
    """The sketch of fewer patients than columns would show the space that those very rows span."""
    glands = request.inputs.glands
    return cores(design, glands, least_rows=glands * (design.shape[1] + site.min_count))


def _mixtures(request: Sketch | CoreSketches, site: Participation, designs: list[Floats]) -> Floats:
    if not may_sum_products(request.patients, len(request.inputs.terms)):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    random = np.random.default_rng(int.from_bytes(site.secret("sketch", digest(encode(request)))))
    count = request.shapes()["mixtures"][-2]
    return np.array([random.uniform(-1, 1, (count, len(design))) @ design for design in designs])
