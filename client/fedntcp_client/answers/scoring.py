"""Applying models to the site's patients, and measuring how well they do."""

from contextlib import suppress

import numpy as np

from fedntcp_client.answers.discrimination import gives_small_count, rounded_auc, site_placements
from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.follow_up import site_horizon_sums
from fedntcp_client.answers.stored_scores import (
    fold_logits,
    judged_by,
    recalibration_key,
    recalibration_scores,
    scored,
    whole_site_logits,
)
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.study.participation import Participation
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.scoring import (
    CalibrationResiduals,
    Done,
    MeasureSite,
    Performance,
    RecalibrationTotals,
    ResidualSums,
    Score,
    Scorer,
    ScoreSums,
    ScoreTotals,
    SitePerformance,
    Vouch,
    VouchingSums,
    repeat_name,
)
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.calibration import CalibrationBasis, CalibrationFit, bases
from fedntcp_common.statistics.links import expit, log_losses
from fedntcp_common.statistics.newton import NoMaximumError, fit_locally
from fedntcp_common.statistics.ranks import group_means
from fedntcp_common.statistics.rounding import rounded, rounded_moments, rounded_total, total_se


@answer.register
def _score(request: Score, site: Participation) -> Done:
    applied = [_applied(scorer, request, site) for scorer in request.scorers]
    for name in request.earlier:
        logits = site.logits(name)[None]
        applied += zip(*(fold_logits(name, site) or (logits, ~np.isnan(logits))), strict=True)
    logits, covered = map(np.array, zip(*applied, strict=True))
    if request.recalibrates:
        key = recalibration_key(request.model, request.recalibrates, request.name)
        site.arrays.put(key, _of_mean_risk(logits, covered))
        return Done()
    if request.grade is not None:
        site.arrays.put(f"grade/{request.name}", np.array([request.grade]))
    if request.for_ranking:
        site.arrays.put(f"fold logits/{request.name}", logits)
        site.arrays.put(f"held out/{request.name}", covered)
    for repeat in range(request.repeats):
        rows = [scorer.part.folds[0].repeat == repeat for scorer in request.scorers]
        site.arrays.put(f"scores/{repeat_name(request.name, repeat)}", _of_mean_risk(logits[rows], covered[rows]))
    site.arrays.put(f"scores/{request.name}", _of_mean_risk(logits, covered))
    return Done()


def _applied(scorer: Scorer, request: Score, site: Participation) -> tuple[Floats, Bools]:
    """A logit for each patient, and whether the scorer's part covers the patient."""
    if (model := scorer.model.at_grade(request.grade)) is None:
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    to_everyone = request.for_ranking
    logits, covered = np.zeros(len(site.outcome)), np.zeros_like(site.outcome)
    if site.name in scorer.part.sites:
        covered[site.index(scorer.part)] = True
    if to_everyone or covered.any():
        rows = site.rows(Part(sites=(site.name,)) if to_everyone else scorer.part)
        logits[rows.index] = site.predicted(model, rows)
    if np.isnan(logits).any():
        raise RefusalError(RefusalCode.OUT_OF_RANGE)
    return logits, covered


def _of_mean_risk(logits: Floats, covered: Bools) -> Floats:
    """NaN for a patient whom no row covers."""
    patients, own = np.nonzero(covered)[1], logits[covered]
    # The complements too, so that a risk near one keeps its digits.
    risks, complements = (np.bincount(patients, expit(sign * own), logits.shape[1]) for sign in (1, -1))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.log(risks / complements).round(12))  # risks that are equal on paper become ties


@answer.register
def _score_totals(request: ScoreTotals, site: Participation) -> ScoreSums:
    return _sums(*scored(request.scores, request.part, site))


@answer.register
def _measure_site(request: MeasureSite, site: Participation) -> SitePerformance:
    logits, judged = whole_site_logits(request.name, site), judged_by(request.name, site)
    if gives_small_count(ranked_by := request.ranked_by or request.name, site):
        return SitePerformance(performance=None)
    sums = _sums(logits, judged)
    fits = []
    for basis in bases(sums.patients, sums.events, *sums.logit):
        with suppress(NoMaximumError, np.linalg.LinAlgError):
            fits.append(_calibration(basis, logits, judged).rounded(len(logits)))
    auc, auc_se = rounded_auc(site_placements(ranked_by, site), judged_by(ranked_by, site))
    horizon = site_horizon_sums(request.name, ranked_by, site) if judged.censoring else None
    values, counts = np.unique(logits, return_counts=True)
    group_logits = tuple(group_means(values, counts.astype(float), site.min_count).tolist())
    note_sizes([len(logits) / len(group_logits)])
    return SitePerformance(
        performance=Performance(
            sums=sums, auc=auc, auc_se=auc_se, calibration=tuple(fits), group_logits=group_logits, horizon=horizon
        )
    )


def _calibration(basis: CalibrationBasis, logits: Floats, judged: Judged) -> CalibrationFit:
    design, offset = basis.design(logits), basis.offset(logits)
    newton = fit_locally(design, judged.weight * judged.event, offset, judged.weight)
    covariance = newton.covariance
    if judged.censoring and covariance is not None:  # the sandwich, since weights are not patients
        influence = covariance @ _residual_terms(design, expit(offset + design @ newton.coefficients), judged)
        covariance = influence @ influence.T
    return CalibrationFit.of(basis, newton.coefficients, covariance)


def _residual_terms(columns: Floats, risks: Floats, judged: Judged) -> Floats:
    return np.array([judged.terms((judged.event - risks) * column) for column in columns.T])


@answer.register
def _calibration_residuals(request: CalibrationResiduals, site: Participation) -> ResidualSums:
    logits, judged = scored(request.scores, request.part, site)
    design, outcome = request.basis.design(logits), judged.event
    risks = expit(request.basis.offset(logits) + design @ request.coefficients)
    columns = design @ request.directions
    # The residuals' own spread too, so that no choice of coefficients can make the rounding fine.
    variances = np.maximum(np.max([risks * (1 - risks), (outcome - risks) ** 2] @ columns**2, axis=0), len(outcome))
    residuals = rounded((judged.weight * (outcome - risks)) @ columns, np.sqrt(variances))
    terms = _residual_terms(columns, risks, judged) if request.weighted else np.zeros((0, 0))
    lengths = np.linalg.norm(terms, axis=1) / max(len(outcome), 1) ** 0.25
    return ResidualSums(residuals=residuals, products=rounded(terms @ terms.T, np.outer(lengths, lengths)))


@answer.register
def _recalibration_totals(request: RecalibrationTotals, site: Participation) -> ScoreSums:
    return _sums(*recalibration_scores(request.model, request.part, request.scores, site))


@answer.register
def _vouch(request: Vouch, site: Participation) -> VouchingSums:
    """The gate has checked the model."""
    return VouchingSums(patients=len(site.outcome), events=site.outcome.sum())


def _sums(logits: Floats, judged: Judged) -> ScoreSums:
    risks, outcome, observed = expit(logits), judged.event, judged.terms(judged.event)
    events = rounded_total(observed) if judged.censoring else judged.events
    risk = rounded_moments(risks)
    if events and (ratio_se := total_se(observed * (risks.sum() / events) - risks)) < total_se(risks):
        risk[0] = rounded(risks.sum(), ratio_se)  # a strong model's O:E is more precise than its expected events
    # The weights move the sum of all logits too, and the pooled calibration knows only the plain one.
    rate = events / max(len(logits), 1)
    event_logit = (judged.weight * logits)[outcome].sum() - rate * ((judged.weight - 1) @ logits)
    return ScoreSums(
        patients=len(outcome),
        events=events,
        risk=risk,
        logit=rounded_moments(logits),
        brier=rounded_moments(judged.terms((outcome - risks) ** 2)),
        log_loss=rounded_moments(judged.terms(log_losses(logits, outcome))),
        event_logit=float(rounded(event_logit, total_se(logits) * rate**0.5)),
    )
