"""The sums of each step of a fit, at the coefficients that the site has worked out itself."""

from collections.abc import Sequence

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import recalibration_scores
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.study.fits import FollowedRecalibration, FollowedRegression
from fedntcp_client.study.participation import Participation
from fedntcp_common.outcomes.observed import Grades
from fedntcp_common.procedures.fit import packed
from fedntcp_common.procedures.forms import Form
from fedntcp_common.protocol.requests.base import Counts
from fedntcp_common.protocol.requests.likelihood import GradesAreRare, LikelihoodSteps, LikelihoodSums, Trend, TrendSums
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.newton import Likelihood, likelihood
from fedntcp_common.statistics.rounding import rounded

_VALUES_AT_ONCE = 2**15  # few enough to stay in the processor's cache
_IMPOSSIBLE = -1e10
"""The log-likelihood of a step that went too far, such as to a shape below zero. The optimiser then steps back."""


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
    sums: dict[str, Floats] = {}
    by_form: dict[tuple[Form, str], dict[str, FollowedRegression]] = {}
    # A fit that two stages share is summed once. Sums that differed in their last bit would part its two copies.
    for name, own in dict(zip(request.fits, fits, strict=True)).items():
        if site.name not in own.start.part.sites:
            sums[name] = np.zeros(own.fit.length)
        elif isinstance(own, FollowedRecalibration):
            sums[name] = _recalibration_sums(own, site)
        else:
            by_form.setdefault((own.form, own.start.place if site.imputer.is_needed else ""), {})[name] = own
    with np.errstate(all="ignore"):
        for (form, _), alike in by_form.items():
            for (name, own), first in zip(alike.items(), _gradients(form, list(alike.values()), site), strict=True):
                sums[name] = _with_information(own, first, site) if own.fit.with_information else first
    return LikelihoodSums(sums=np.concatenate([sums[name] for name in request.fits]))


@answer.register
def _trend(request: Trend, site: Participation) -> TrendSums:
    final = site.fits.at_maximum(request.model, request.part, "final")
    if not (
        isinstance(final, FollowedRegression) and final.fit.newton.covariance is not None and final.form.assumption
    ):
        raise DepartureError("it asked to test an assumption of a fit that has none, or that has not ended")
    if (request.columns, request.terms) != (len(final.fit.coefficients), len(final.start.terms)):
        raise DepartureError("it asked for other sums than those of a fit's step")
    information, _, score = _curvature(final, site, trend=True)
    return TrendSums(
        score=rounded(score, np.sqrt(np.abs(_unexplained(information, request.columns)))),
        information=information[request.columns :],
    )


@answer.register
def _grades_are_rare(request: GradesAreRare, site: Participation) -> Counts:
    study, outcomes = site.study, site.outcomes.only(site.index(request.part))
    if not isinstance(outcomes, Grades) or len(grades := study.endpoint.grades(study.all_variables)) != request.grades:
        raise DepartureError("it asked about other grades than the study's")
    known = outcomes.lowest[outcomes.lowest == outcomes.highest]
    return Counts(cells=np.bincount(known - grades[0], minlength=len(grades))[:, None])


def _unexplained(information: Floats, columns: int) -> Floats:
    """The variance of each trend's score, once the fit's own coefficients are allowed for."""
    between = information[:columns, columns:]
    explained = np.linalg.lstsq(information[:columns, :columns], between, rcond=1e-10)[0]
    return np.asarray(information.diagonal()[columns:] - (between * explained).sum(axis=0))


def _recalibration_sums(followed: FollowedRecalibration, site: Participation) -> Floats:
    start, basis = followed.start, followed.recalibrating.basis
    scores, judged = recalibration_scores(start.model, start.part, start.scores, site)
    design = basis.design(scores)
    risks = expit(logits := basis.offset(scores) + design @ followed.fit.coefficients)
    withheld = rests_on_few(judged.weight * risks * (1 - risks), site.min_count_alone)
    return packed(likelihood(design, logits, judged.weight * judged.event, judged.weight), bool(withheld))


def _with_information(followed: FollowedRegression, first: Floats, site: Participation) -> Floats:
    """`first` are the log-likelihood and its gradient."""
    information, weights = np.zeros((len(first) - 1,) * 2), np.zeros(1)
    if first[0] > _IMPOSSIBLE:
        information, weights, _ = _curvature(followed, site)
    return packed(Likelihood(first[0], first[1:], information), bool(rests_on_few(weights, site.min_count_alone)))


def _curvature(followed: FollowedRegression, site: Participation, trend: bool = False) -> list[Floats]:
    """The fit is to all the site's patients."""
    scaling, (own, slopes) = followed.scaling, np.split(followed.fit.coefficients, [followed.form.own])
    designs = ((each - scaling.means) / scaling.scales for each in site.designs(scaling.inputs, followed.start.part))
    each = [site.likelihood(followed.form).curvature(own, design @ slopes, design, trend) for design in designs]
    return [np.mean(part, axis=0) for part in zip(*each, strict=True)]


def _gradients(form: Form, fits: Sequence[FollowedRegression], site: Participation) -> list[Floats]:
    """Each fit's log-likelihood and gradient.

    The fits share their designs, which are centred on values of the site's own so that no digits are lost.
    """
    inputs, columns = site.fits.inputs(fits[0].start.model), np.concatenate([own.columns for own in fits])
    origin = site.completed.modes(inputs)[0][:, 0]
    designs = [design - origin for design in site.designs(inputs, fits[0].start.part)]
    scales = np.concatenate([own.scaling.scales for own in fits])
    shift = origin[columns] - np.concatenate([own.scaling.means for own in fits])
    sizes = [len(own.columns) for own in fits]
    fit, slopes = np.repeat(np.arange(len(fits)), sizes), np.zeros((len(fits), len(origin)))
    slopes[fit, columns] = own_scale = np.concatenate([own.fit.coefficients[form.own :] for own in fits]) / scales
    offsets = np.bincount(fit, own_scale * shift, len(fits))[:, None]
    parameters = np.array([own.fit.coefficients[: form.own] for own in fits])

    parts = {own.start.place: own.start.part for own in fits}
    number_of = {place: number for number, place in enumerate(parts)}
    part_of_fit = np.array([number_of[own.start.place] for own in fits])
    in_parts, family = site.memberships(list(parts.values())), site.likelihood(form)
    firsts, scores, residuals = np.zeros((len(fits), 1 + form.own)), np.zeros_like(slopes), np.zeros(len(fits))
    at_once = max(_VALUES_AT_ONCE // len(site.outcome), min(len(origin) // 4, 32), 1)
    for some in (slice(start, start + at_once) for start in range(0, len(fits), at_once)):
        for design in designs:
            found = family.gradients(
                parameters[some], slopes[some] @ design.T + offsets[some], in_parts[part_of_fit[some]]
            )
            firsts[some] += np.column_stack([found.values, found.own])
            scores[some] += found.by_patient @ design
            residuals[some] += found.by_patient.sum(axis=1)
    by_term = np.split((scores[fit, columns] + shift * residuals[fit]) / scales, np.cumsum(sizes)[:-1])
    sums = [np.concatenate(own) / len(designs) for own in zip(firsts, by_term, strict=True)]
    return [own if np.abs(own).max() < -_IMPOSSIBLE else np.r_[_IMPOSSIBLE, np.zeros(len(own) - 1)] for own in sums]
