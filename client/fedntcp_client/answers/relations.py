"""A sketch of the design, which shows whether its terms are collinear."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.run import key_of
from fedntcp_common.io.wire import digest, encode
from fedntcp_common.models.survival import CoxSpec
from fedntcp_common.protocol.requests.relations import Sketch, SketchSums
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.study.privacy import may_sum_products


@answer.register
def _sketch(request: Sketch, site: Participation) -> SketchSums:
    scaling = site.fits.scaling(request.model, request.part, request.screened, request.terms)
    if not may_sum_products(scaling.patients, len(request.terms)):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    key = key_of("sketch", request.model, request.part, request.tuning)
    site.run.once(key, request, "it asked for a second sketch of a fit's patients")
    design = site.rows(request.part).design(scaling.inputs, scaling.means, scaling.scales)
    if isinstance(site.study.models[request.model], CoxSpec) and len(design):  # each site has its own baseline
        design[:, 1:] -= design[:, 1:].mean(axis=0)
    random = np.random.default_rng(int.from_bytes(site.secret("sketch", digest(encode(request)))))
    return SketchSums(mixtures=random.uniform(-1, 1, (request.shapes()["mixtures"][0], len(design))) @ design)
