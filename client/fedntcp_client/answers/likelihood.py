"""The sums of each step of a fit, at the coefficients that the site has worked out itself."""

from collections.abc import Sequence

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import recalibration_scores
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.study.fits import Followed, FollowedLogistic
from fedntcp_client.study.participation import Participation
from fedntcp_common.procedures.fit import packed
from fedntcp_common.protocol.requests.likelihood import LikelihoodSteps, LikelihoodSums
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.newton import likelihood, log_likelihoods

_VALUES_AT_ONCE = 2**15  # few enough to stay in the processor's cache


@answer.register
def _likelihood(request: LikelihoodSteps, site: Participation) -> LikelihoodSums:
    beginning = {name for name, step in zip(request.fits, request.steps, strict=True) if not step}
    if request.part != site.run.parts.all_training or beginning != {start.name for start in request.starts}:
        raise DepartureError("it asked for a fit's step apart from its start, or of only some training sites")
    for start in request.starts:
        site.fits.begin(start)
    fits = list(map(site.fits.at_step, request.fits, request.steps))
    if [(own.start.model, own.fit.length) for own in fits] != [(request.model, length) for length in request.lengths]:
        raise DepartureError("it asked for other sums than those of a fit's step")
    # A fit that two stages share is summed once. Sums that differed in their last bit would part its two copies.
    distinct = dict(zip(request.fits, fits, strict=True))
    sums = {name: _all_sums(own, site) for name, own in distinct.items() if own.fit.with_information}
    if rest := {name: own for name, own in distinct.items() if name not in sums and isinstance(own, FollowedLogistic)}:
        gradients, start_at = _gradients(request.model, list(rest.values()), site), 0
        for name, own in rest.items():
            sums[name] = gradients[start_at : (start_at := start_at + own.fit.length)]
    return LikelihoodSums(sums=np.concatenate([sums[name] for name in request.fits]))


def _all_sums(followed: Followed, site: Participation) -> Floats:
    """With a row for each gland, a patient's rows count half each."""
    start = followed.start
    if site.name not in start.part.sites:
        return np.zeros(followed.fit.length)
    if isinstance(followed, FollowedLogistic):
        rows, scaling = site.rows(start.part), followed.scaling
        design, outcome = rows.design(scaling.inputs, scaling.means, scaling.scales), site.outcome[rows.index]
        logits, glands = design @ followed.fit.coefficients, scaling.inputs.glands
    else:
        scores, outcome = recalibration_scores(start.model, start.part, followed.start.scores, site)
        design = followed.recalibrating.basis.design(scores)
        logits, glands = followed.recalibrating.basis.offset(scores) + design @ followed.fit.coefficients, 1
    risks = expit(logits)
    withheld = rests_on_few((risks * (1 - risks)).reshape(glands, -1).sum(axis=0), site.min_count)
    return packed(likelihood(design, logits, np.tile(outcome, glands) / glands, 1 / glands), bool(withheld))


def _gradients(model: str, fits: Sequence[FollowedLogistic], site: Participation) -> Floats:
    """All fits share one design, centred on values of the site's own so that no digits are lost."""
    inputs, columns = site.fits.inputs(model), np.concatenate([own.columns for own in fits])
    centres, scales = np.concatenate([own.centres_and_scales for own in fits], axis=1)
    origin = np.r_[0, site.columns.modes(inputs)[0][:, 0]]
    values = site.columns.matrix(inputs).reshape(inputs.glands, len(site.outcome), len(inputs.terms))
    fit, shift = np.cumsum(columns == 0) - 1, origin[columns] - centres
    coefficients = np.zeros((len(fits), len(origin)))
    coefficients[fit, columns] = own_scale = np.concatenate([own.fit.coefficients for own in fits]) / scales
    coefficients[:, 0] += np.bincount(fit, own_scale * shift)

    totals, scores = np.zeros(len(fits)), np.zeros_like(coefficients)
    parts = {own.start.place: own.start.part for own in fits}
    number_of = {place: number for number, place in enumerate(parts)}
    part_of_fit = np.array([number_of[own.start.place] for own in fits])
    for patients, in_parts in site.memberships(list(parts.values()), max(_VALUES_AT_ONCE // len(fits), 16)):
        outcome, inside = site.outcome[patients], in_parts[part_of_fit]
        for gland in values[:, patients]:
            design = np.column_stack([np.ones(len(gland)), gland - origin[1:]])
            risks = expit(logits := coefficients @ design.T)
            totals += (log_likelihoods(logits, risks, outcome) * inside).sum(axis=1)
            scores += ((outcome - risks) * inside) @ design
    scores = (scores[fit, columns] + shift * scores[fit, 0]) / scales
    return np.asarray(np.insert(scores, np.flatnonzero(columns == 0), totals) / inputs.glands)
