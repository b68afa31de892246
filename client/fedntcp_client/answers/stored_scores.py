"""The predictions that a site keeps between rounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.study.participation import Participation
from fedntcp_client.study.run import key_of
from fedntcp_common.io.wire import digest
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.protocol.masking import Stream
from fedntcp_common.protocol.requests.base import Part, R, SumRequest
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.scoring import Scores, ScoreTotals
from fedntcp_common.protocol.rounds import DepartureError, RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.calibration import bases

_KNOTS = 256


def stored_array(key: str, site: Participation) -> NDArray[Any]:
    if (array := site.arrays.get(key)) is None:
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    return array


def verified(request: SumRequest[R], site: Participation) -> R:
    if (total := site.totals.of(request)) is None:
        raise DepartureError(f"it skipped or changed the request '{request.kind}', whose total the next one rests on")
    return total


def whole_site_logits(name: str, site: Participation) -> Floats:
    """An open summary is always of the whole site: a fold could have too few events."""
    logits = site.logits(name)
    if np.isnan(logits).any():
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    return logits


def fold_logits(name: str, site: Participation) -> tuple[Floats, Bools] | None:
    """Every patient's logit under each fold's model, and whom that model did not see. Both are (models, patients)."""
    logits = site.arrays.get(f"fold logits/{name}")
    return None if logits is None else (logits, stored_array(f"held out/{name}", site))


def covered_by(scores: Scores, part: Part, site: Participation) -> Bools:
    chosen = ~np.isnan(site.logits(scores.name))
    if subgroup := scores.subgroup:
        if subgroup.variable not in site.study.subgroups or grade_of(scores.name, site) is not None:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        site.require_pooling(part)
        column = Column(term=subgroup.variable, dose="eqd2", set_aside=subgroup.set_aside)
        chosen &= site.levels(column) == subgroup.level
    return site.selected(chosen)


def grade_of(name: str, site: Participation) -> int | None:
    """The grade whose risk the scores are, unless they are of the study's own outcome."""
    grade = site.arrays.get(f"grade/{name}")
    return None if grade is None else int(grade.item())


def judged_by(name: str, site: Participation) -> Judged:
    return site.judged(grade_of(name, site))


def groups_key(name: str, part: Part) -> str:
    """Of each patient's risk group, as the site or its pool released them."""
    return f"groups/{name}/{'pooled' if len(part.sites) > 1 else 'own'}"


def scored(scores: Scores, part: Part, site: Participation) -> tuple[Floats, Judged]:
    """The logits and outcomes of the patients that `scores` covers."""
    chosen = covered_by(scores, part, site)
    return site.logits(scores.name)[chosen], site.judged(grade_of(scores.name, site), chosen)


def blurred(logits: Floats, scores: Scores, part: Part, site: Participation) -> Floats:
    """For a group's own histogram, which would show its patients' risks: a secret, rising function of the logits.

    It keeps all ranks and ties, and moves a logit by about as much as the mean logit is uncertain.
    """
    if not site.is_own_group(part):
        return logits
    sums = verified(ScoreTotals(part=part, scores=scores), site)
    basis = bases(sums.patients, sums.events, *sums.logit)[0]
    step = 3 * basis.scale / sums.patients**0.5
    shifts = Stream(site.group_secret("blur", scores.name)).words(_KNOTS) / 2**32 - 0.5
    return np.asarray(logits + 0.9 * step * np.interp(logits / step, np.arange(_KNOTS), shifts, period=_KNOTS))


def recalibration_key(model: str, part: Part, name: str) -> str:
    return f"recalibration scores/{digest(key_of(model, part, name).encode())[:32]}"


def recalibration_scores(model: str, part: Part, name: str, site: Participation) -> tuple[Floats, Judged]:
    """The logits and outcomes of the patients that a model is recalibrated on. They must be followed long enough."""
    logits = stored_array(recalibration_key(model, part, name), site)
    chosen = site.selected(~np.isnan(logits) & (None not in site.unjudged))
    return logits[chosen], site.outcomes.only(chosen).judged()
