"""Applying models to the site's patients, and measuring how well they do."""

from contextlib import suppress

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.training import likelihood_sums
from fedntcp_client.participation import Participation
from fedntcp_common.arrays import Bools, Floats
from fedntcp_common.privacy import FEW_RISKS
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.protocol.scoring import (
    CalibrationStep,
    CompareAtSite,
    Done,
    MeasureSite,
    Performance,
    Score,
    ScoreSums,
    ScoreTotals,
    SiteComparison,
    SitePerformance,
    repeat_name,
)
from fedntcp_common.protocol.training import LikelihoodSums
from fedntcp_common.statistics.calibration import CalibrationFit, bases
from fedntcp_common.statistics.links import expit, log_losses
from fedntcp_common.statistics.newton import NoMaximumError, fit_locally
from fedntcp_common.statistics.ranks import delong_variance, placement_sums, placements


@answer.register
def _score(request: Score, site: Participation) -> Done:
    risks, complements = np.zeros((2, len(site.outcome)))  # both, so that a risk near one keeps its digits
    by_repeat = np.full((request.repeats, len(site.outcome)), np.nan)
    for scorer in request.scorers:
        if site.name in scorer.part.sites:
            rows = site.rows(scorer.part)
            logits = scorer.model.logit(rows)
            if np.isnan(logits).any():
                raise RefusalError(RefusalCode.OUT_OF_RANGE)
            risks[rows.index] += expit(logits)
            complements[rows.index] += expit(-logits)
            if request.repeats:
                by_repeat[scorer.part.folds[0].repeat, rows.index] = logits
    for repeat, logits in enumerate(by_repeat):
        site.kept.put(f"scores/{repeat_name(request.name, repeat)}", logits)
    for logits in map(site.logits, request.earlier.get(site.name, ())):
        risks += np.nan_to_num(expit(logits))
        complements += np.nan_to_num(expit(-logits))
    with np.errstate(invalid="ignore"):
        # Rounded, so that risks which are equal on paper are ties.
        site.kept.put(f"scores/{request.name}", np.log(risks / complements).round(12))
    return Done()


@answer.register
def _score_totals(request: ScoreTotals, site: Participation) -> ScoreSums:
    return _sums(*site.scored(request.scores, request.part))


@answer.register
def _measure_site(request: MeasureSite, site: Participation) -> SitePerformance:
    logits = whole_site_logits(request.name, site)
    risks, level = np.unique(logits, return_inverse=True)
    if (
        len(risks) <= FEW_RISKS
        and np.bincount(2 * level + site.outcome, minlength=2 * len(risks)).min() < site.min_count
    ):
        return SitePerformance(performance=None)
    sums = _sums(logits, site.outcome)
    fits = []
    for basis in bases(sums.patients, sums.events, *sums.logit):
        with suppress(NoMaximumError):
            newton = fit_locally(basis.design(logits), site.outcome, basis.offset(logits))
            fits.append(CalibrationFit.of(basis, newton.coefficients, newton.covariance))
    placed = placements(logits, site.outcome)
    variance = delong_variance(*placement_sums(placed))
    performance = Performance(sums=sums, auc=placed[1].mean(), auc_variance=variance, calibration=tuple(fits))
    return SitePerformance(performance=performance)


@answer.register
def _compare_at_site(request: CompareAtSite, site: Participation) -> SiteComparison:
    first, second = (
        placements(whole_site_logits(name, site), site.outcome) for name in (request.first, request.second)
    )
    return SiteComparison(variance=delong_variance(*placement_sums((first[0] - second[0], first[1] - second[1]))))


@answer.register
def _calibration_step(request: CalibrationStep, site: Participation) -> LikelihoodSums:
    logits, outcome = site.scored(request.scores, request.part)
    design = request.basis.design(logits)
    fitted = request.basis.offset(logits) + design @ request.coefficients
    return likelihood_sums(design, fitted, outcome, site.min_count)


def whole_site_logits(name: str, site: Participation) -> Floats:
    """An open summary is always of the whole site: a fold could have too few events."""
    logits = site.logits(name)
    if np.isnan(logits).any():
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    return logits


def _sums(logits: Floats, outcome: Bools) -> ScoreSums:
    def with_squares(values: Floats) -> Floats:
        return np.array([values.sum(), values @ values])

    risks = expit(logits)
    return ScoreSums(
        patients=len(outcome),
        events=outcome.sum(),
        risk=with_squares(risks),
        logit=with_squares(logits),
        brier=with_squares((outcome - risks) ** 2),
        log_loss=with_squares(log_losses(logits, outcome)),
        event_risk=risks[outcome].sum(),
        event_logit=logits[outcome].sum(),
    )
