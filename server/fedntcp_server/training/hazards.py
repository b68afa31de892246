"""Fitting what all fits of a time-to-event model share: the shape of its baseline, and the competing event."""

from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class SharedFits:
    hazards: Hazards = field(default_factory=Hazards)
    competing: RegressionFit | None = None
    """None unless the training sites have enough competing events by the horizon."""
    baseline_variance: float = 0


async def shared_hazards(spec: RegressionSpec, design: Design, consortium: Consortium) -> SharedFits:
    if not isinstance(spec, SurvivalSpec):
        return SharedFits()
    federation, study, part = consortium.federation, consortium.study, consortium.all_training

    async def fitted(
        role: FitRole, cause: int
    ) -> tuple[CoxEquation | WeibullEquation | None, float, RegressionFit | None]:
        if cause == EVENT and not isinstance(spec, CoxSpec):
            return None, 0, None
        if not (times := await baseline_times(federation, part, study, cause)):
            return None, 0, None
        fitter = await Fitter.of(design, study, part, role)
        scaling = await design.term_checks.screened(part, design.term_checks.usable.inputs)
        fit_with, (*first, last) = partial(fitter, scaling, role), spec.shared_ridges(cause)
        fit = await attempt(fit_with(ridge=first[0])) if first else None
        if not isinstance(fit, RegressionFit):
            fit = await fit_with(ridge=last)
        return *await with_own_baseline(federation, fit, times), fit

    (baseline, variance, _), (competing, _, fit) = await both(fitted("baseline", EVENT), fitted("competing", COMPETING))
    return SharedFits(Hazards(baseline, competing), fit, variance)
