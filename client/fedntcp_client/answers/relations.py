"""Sketches of the design, and the count of patients who break a relation between its terms."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.training import design_of
from fedntcp_client.outliers import cores
from fedntcp_client.participation import Participation
from fedntcp_common.arrays import Floats
from fedntcp_common.privacy import may_sum_products
from fedntcp_common.protocol.relations import CoreSketches, RelationsAreBroken, Sketch, SketchSums
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.protocol.wire import digest, encode


@answer.register
def _sketch(request: Sketch, site: Participation) -> SketchSums:
    [mixtures] = _mixtures(request, site, [_design(request, site)])
    return SketchSums(mixtures=mixtures)


@answer.register
def _core_sketches(request: CoreSketches, site: Participation) -> SketchSums:
    design, glands = _design(request, site), request.inputs.glands
    # The sketch of fewer rows than columns would show the space that those very rows span.
    kept = cores(design, glands, least_rows=glands * (design.shape[1] + site.min_count))
    return SketchSums(mixtures=_mixtures(request, site, [design[rows] for rows in kept]))


@answer.register
def _relations_are_broken(request: RelationsAreBroken, site: Participation) -> Counts:
    rows, weights = site.rows(request.part), request.weights
    broken = np.abs(weights[:, :1] + weights[:, 1:] @ rows.matrix(request.inputs).T) > 1
    by_gland = broken.reshape(len(weights), request.inputs.glands, len(rows.index))
    return Counts(cells=by_gland.any(axis=1).sum(axis=1, keepdims=True))


def _design(request: Sketch | CoreSketches, site: Participation) -> Floats:
    if not may_sum_products(request.patients, len(request.inputs.terms)):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    return design_of(request, site)[0]


def _mixtures(request: Sketch | CoreSketches, site: Participation, designs: list[Floats]) -> Floats:
    random = np.random.default_rng(int.from_bytes(site.secret("sketch", digest(encode(request)))))
    count = request.shapes()["mixtures"][-2]
    return np.array([random.uniform(-1, 1, (count, len(design))) @ design for design in designs])
