"""Fitting what all fits of a time-to-event model share: the shape of its baseline, and the competing event."""

from functools import partial

from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.models.survival import CoxEquation, CoxSpec, SurvivalSpec, WeibullEquation
from fedntcp_common.outcomes.observed import COMPETING, EVENT
from fedntcp_common.procedures.hazards import Hazards, baseline_times, with_own_baseline
from fedntcp_common.procedures.regression import Design, RegressionFit
from fedntcp_common.protocol.requests.likelihood import FitRole
from fedntcp_server.federation.batching import both
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.training.likelihood import Fitter
from fedntcp_server.training.trainer import attempt


async def shared_hazards(
    spec: RegressionSpec, design: Design, consortium: Consortium
) -> tuple[Hazards, RegressionFit | None]:
    """With the fit of the competing event, if the training sites have enough of them by the horizon."""
    if not isinstance(spec, SurvivalSpec):
        return Hazards(), None
    federation, study, part = consortium.federation, consortium.study, consortium.all_training

    async def fitted(role: FitRole, cause: int) -> tuple[CoxEquation | WeibullEquation | None, RegressionFit | None]:
        if cause == EVENT and not isinstance(spec, CoxSpec):
            return None, None
        if not (times := await baseline_times(federation, part, study, cause)):
            return None, None
        fitter = await Fitter.of(design, study, part, role)
        scaling = await design.term_checks.screened(part, design.term_checks.usable.inputs)
        fit_with, (*first, last) = partial(fitter, scaling, role), spec.shared_ridges(cause)
        fit = await attempt(fit_with(ridge=first[0])) if first else None
        if not isinstance(fit, RegressionFit):
            fit = await fit_with(ridge=last)
        return await with_own_baseline(federation, fit, times), fit

    (baseline, _), (competing, fit) = await both(fitted("baseline", EVENT), fitted("competing", COMPETING))
    return Hazards(baseline, competing), fit
