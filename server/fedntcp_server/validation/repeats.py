"""How accuracy, sensitivity and specificity vary over the repeats of a cross-validation."""

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import Cut, GroupTotals
from fedntcp_common.protocol.requests.scoring import repeat_name
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Quartiles, Repeats
from fedntcp_server.validation.pooled_groups import is_releasable
from fedntcp_server.validation.stages import Scoring


async def over_repeats(consortium: Consortium, scoring: Scoring) -> Repeats:
    """The repeats share their patients, so this describes and tests nothing."""
    part, total = Part(sites=scoring.pool), len(scoring.repeats)
    if not consortium.masks(part.sites):
        return Repeats(total=total, reason="Single repeats' tables are pooled only, and one site trains.")

    async def measures(repeat: int) -> tuple[float, float, float] | None:
        cut = Cut(name=repeat_name(scoring.name, repeat), logit=consortium.study.threshold_logit)
        if not await is_releasable(consortium.federation, part, [cut]):
            return None
        sums = await consortium.federation.total(GroupTotals(part=part, name=cut.name, cuts=(cut,), checked=(cut,)))
        (fn, tp), (tn, fp) = sums.events, sums.patients - sums.events
        return (tp + tn) / sums.patients.sum(), tp / (tp + fn), tn / (tn + fp)

    released = [own for own in await together(map(measures, scoring.repeats)) if own]
    repeats = Repeats(total=total, released=len(released))
    if len(released) < total:
        repeats.reason = f"Withheld in {total - len(released)} of the repeats: the table has a small cell."
    if 2 * len(released) >= total:
        repeats.accuracy, repeats.sensitivity, repeats.specificity = (
            Quartiles(**dict(zip(Quartiles.model_fields, column, strict=True)))
            for column in np.quantile(released, np.linspace(0, 1, 5), axis=0).T
        )
    return repeats
