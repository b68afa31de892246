"""The sums of each step of a fit, at the coefficients that the site has worked out itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import recalibration_scores
from fedntcp_client.answers.training import rests_on_few
from fedntcp_client.study.fits import FollowedLkb, FollowedRecalibration, FollowedRegression, FollowedUpdate
from fedntcp_client.study.participation import Participation
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.models.offset import Offset
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.outcomes.likelihoods import lkb_likelihood
from fedntcp_common.outcomes.observed import Grades
from fedntcp_common.procedures.fit import packed
from fedntcp_common.procedures.forms import Form
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.protocol.requests.base import Counts, Part
from fedntcp_common.protocol.requests.likelihood import (
    GradesAreRare,
    Knots,
    KnotValues,
    LikelihoodSteps,
    LikelihoodSums,
    Trend,
    TrendSums,
    WeightedSpread,
    WeightedSpreadSums,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.newton import Likelihood, likelihood
from fedntcp_common.statistics.penalised import Firth
from fedntcp_common.statistics.rounding import rounded, rounded_total
from fedntcp_common.statistics.splines import knot_decimals, knots_at_quantiles
from fedntcp_common.variables.inputs import Inputs

_VALUES_AT_ONCE = 2**15  # few enough to stay in the processor's cache
_IMPOSSIBLE = -1e10
"""The log-likelihood of a step that went too far, such as to a shape below zero. The optimiser then steps back."""
_KNOT_REACH_SD = 8
"""By Chebyshev's inequality, no quantile that takes a knot lies further from the mean."""


@answer.register
def _knots(request: Knots, site: Participation) -> KnotValues:
    specs = (own for own in site.study.models.values() if isinstance(own, RegressionSpec) and own.dose == request.dose)
    spline = next((own for spec in specs for own in spec.unplaced_splines if own.text == request.term), None)
    if not spline or request.part != site.run.parts.all_training:
        raise DepartureError("it placed the knots of a spline that the study does not need")
    inputs, knots = Inputs(terms=(spline.linear.text,), dose=request.dose), request.knots
    scaling = site.fits.checks_of(inputs).overall
    mean, sd = scaling.means.item(), scaling.sds.item()
    if sd and not knots and len(request.part.sites) == 1:  # its histogram would have no mask
        values, counts = np.unique_counts(site.design(inputs))
        knots = knots_at_quantiles(values, counts.astype(float), spline.knot_count, sd, site.run.min_count)
    elif not (
        sd
        and len(knots) == spline.knot_count
        and (np.diff(knots) > 0).all()
        and all(own == round(own, knot_decimals(sd)) and abs(own - mean) < _KNOT_REACH_SD * sd for own in knots)
    ):
        raise DepartureError("it sent knots that are not rising, coarse and among the patients' values")
    site.fits.place_knots(spline, request.dose, knots)
    return KnotValues(knots=knots)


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
    by_form: dict[tuple[Form, bool, str], dict[str, FollowedRegression]] = {}
    # A fit that two stages share is summed once. Sums that differed in their last bit would part its two copies.
    for name, own in dict(zip(request.fits, fits, strict=True)).items():
        if site.name not in own.start.part.sites:
            sums[name] = np.zeros(own.fit.length)
        elif isinstance(own, FollowedRecalibration):
            sums[name] = _recalibration_sums(own, site)
        elif isinstance(own, FollowedUpdate):
            sums[name] = _update_sums(own, site)
        elif isinstance(own, FollowedLkb):
            sums[name] = _lkb_sums(own, site)
        else:
            by_form.setdefault((own.form, bool(own.offset), own.start.place if site.imputer.is_needed else ""), {})[
                name
            ] = own
    with np.errstate(all="ignore"):
        for (form, *_), alike in by_form.items():
            for (name, own), first in zip(alike.items(), _gradients(form, list(alike.values()), site), strict=True):
                sums[name] = _completed(own, first, site)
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
def _weighted_spread(request: WeightedSpread, site: Participation) -> WeightedSpreadSums:
    followed = site.fits.at_maximum(request.model, request.part, "recalibration")
    if not isinstance(followed, FollowedRecalibration) or request.part != site.run.parts.all_training:
        raise DepartureError("it asked for the intervals of a recalibration that the study does not need")
    basis = followed.recalibrating.basis
    scores, judged = recalibration_scores(request.model, request.part, followed.start.scores, site)
    risks = expit(basis.offset(scores) + basis.design(scores) @ followed.fit.coefficients)
    squares, centred = (judged.weight * (judged.event - risks)) ** 2, (scores - basis.centre) / basis.scale
    return WeightedSpreadSums(products=np.array([rounded_total(squares * centred**power) for power in range(3)]))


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


def _update_sums(followed: FollowedUpdate, site: Participation) -> Floats:
    index, changes = site.index(followed.start.part), followed.fit.coefficients
    each = np.array(_offsets(followed.offset, followed.start.part, site))
    count, offsets = len(each), each[:, index].ravel()
    design = np.column_stack([np.ones_like(offsets), offsets])[:, : len(changes)]
    risks = expit(logits := offsets + design @ changes)
    found = likelihood(design, logits, np.tile(site.outcome[index], count) / count, 1 / count)
    if not changes.size:  # every fold has this same model, so exact sums would give an equation for each shard
        return np.array([np.rint(16 * found.value) / 16])
    weights = (risks * (1 - risks)).reshape(count, len(index)).mean(axis=0)
    return packed(found, bool(rests_on_few(weights, site.min_count_alone)))


def _lkb_sums(followed: FollowedLkb, site: Participation) -> Floats:
    index, spec = site.index(followed.start.part), followed.spec
    if wanted := spec.whole_dvhs():
        dvhs = site.cohort.dvhs[wanted[0]][index]
    else:  # with a given n, all of a DVH that matters is its gEUD
        dvhs = DifferentialDvh(site.design(followed.scaling.inputs)[0, index], np.ones((len(index), 1)))
    with np.errstate(all="ignore"):
        found, weights = lkb_likelihood(followed.fit.coefficients, dvhs, site.outcome[index])
        sums = packed(found, bool(rests_on_few(weights, site.min_count_alone)))[: followed.fit.length]
    return sums if np.abs(sums).max() < 1e5 * -_IMPOSSIBLE else np.r_[_IMPOSSIBLE, np.zeros(len(sums) - 1)]


def _offsets(offset: Offset, part: Part, site: Participation) -> list[Floats]:
    """Each patient's, in each imputation."""
    slopes = np.fromiter(offset.coefficients.values(), float)
    return [offset.intercept + design @ slopes for design in site.designs(offset.inputs, part)]


def standardised(followed: FollowedRegression | RegressionFit, site: Participation) -> Iterator[tuple[Floats, Floats]]:
    """For each imputation, all patients' terms and linear predictors."""
    scaling, part, slopes = followed.scaling, followed.start.part, followed.fit.coefficients[followed.form.own :]
    designs = site.designs(scaling.inputs, part)
    offsets = _offsets(followed.offset, part, site) if followed.offset else [np.zeros(1)] * len(designs)
    for design, offset in zip(designs, offsets, strict=True):
        design = (design - scaling.means) / scaling.scales
        yield design, design @ slopes + offset


def _completed(followed: FollowedRegression, first: Floats, site: Participation) -> Floats:
    """`first` are the log-likelihood and its gradient."""
    newton, possible = followed.fit.newton, first[0] > _IMPOSSIBLE
    if not followed.fit.with_information:
        return first + _firth(followed, followed.leverage, site)[0] if followed.leverage is not None else first
    information, weights = np.zeros((len(first) - 1,) * 2), np.zeros(1)
    if possible:
        information, weights, _ = _curvature(followed, site)
    if possible and isinstance(newton, Firth) and newton.leverage is not None:
        added, more_information = _firth(followed, newton.leverage, site)
        first, information = first + np.r_[0, added[1:]], information + more_information
    return packed(Likelihood(first[0], first[1:], information), bool(rests_on_few(weights, site.min_count_alone)))


def _firth(followed: FollowedRegression, inverse: Floats, site: Participation) -> list[Floats]:
    """Each patient's leverage counts half as an event and half as none. Gives their sums, and their information."""
    index, each = site.index(followed.start.part), []
    for design, linear in standardised(followed, site):
        design = np.column_stack([np.ones(len(index)), design[index]])
        risks = expit(logits := followed.fit.coefficients[0] + linear[index])
        leverages = np.vecdot(design @ inverse, design) * (risks * (1 - risks) if followed.fit.with_information else 1)
        found = likelihood(design, logits, leverages / 2, leverages)
        each.append((np.r_[found.value, found.score], found.information))
    return [np.mean(part, axis=0) for part in zip(*each, strict=True)]


def _curvature(followed: FollowedRegression, site: Participation, trend: bool = False) -> list[Floats]:
    """The fit is to all the site's patients."""
    family, own = site.likelihood(followed.form), followed.fit.coefficients[: followed.form.own]
    each = [family.curvature(own, linear, design, trend) for design, linear in standardised(followed, site)]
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
    fixed = _offsets(fits[0].offset, fits[0].start.part, site) if fits[0].offset else [np.zeros(1)] * len(designs)
    parameters = np.array([own.fit.coefficients[: form.own] for own in fits])

    parts = {own.start.place: own.start.part for own in fits}
    number_of = {place: number for number, place in enumerate(parts)}
    part_of_fit = np.array([number_of[own.start.place] for own in fits])
    in_parts, family = site.memberships(list(parts.values())), site.likelihood(form)
    firsts, scores, residuals = np.zeros((len(fits), 1 + form.own)), np.zeros_like(slopes), np.zeros(len(fits))
    at_once = max(_VALUES_AT_ONCE // len(site.outcome), min(len(origin) // 4, 32), 1)
    for some in (slice(start, start + at_once) for start in range(0, len(fits), at_once)):
        for design, offset in zip(designs, fixed, strict=True):
            found = family.gradients(
                parameters[some], slopes[some] @ design.T + (offsets[some] + offset), in_parts[part_of_fit[some]]
            )
            firsts[some] += np.column_stack([found.values, found.own])
            scores[some] += found.by_patient @ design
            residuals[some] += found.by_patient.sum(axis=1)
    by_term = np.split((scores[fit, columns] + shift * residuals[fit]) / scales, np.cumsum(sizes)[:-1])
    sums = [np.concatenate(own) / len(designs) for own in zip(firsts, by_term, strict=True)]
    return [own if np.abs(own).max() < -_IMPOSSIBLE else np.r_[_IMPOSSIBLE, np.zeros(len(own) - 1)] for own in sums]
