"""From the slopes of a time-to-event fit to absolute risks.

The shape of a Cox baseline, and the model of a competing event, come once from all training patients. Those of a fold
or of the other sites would give, by subtraction, a few patients' event times. Each fit then gets its own level.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.survival import CoxEquation, WeibullEquation
from fedntcp_common.outcomes.intervals import baseline_ends, full_ranges, steps_to, time_at
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.follow_up import EventsAreFew, Exposure
from fedntcp_common.statistics import exact
from fedntcp_common.study.toxicity import ToxicityStudy


async def baseline_times(totals: Totals, part: Part, study: ToxicityStudy, cause: int) -> tuple[float, ...]:
    """The ends of intervals that each have enough events. Empty if there are too few in all."""
    steps = steps_to(horizon := study.endpoint.horizon or 0)
    few = await totals.check(EventsAreFew(part=part, steps=steps, cause=cause, finely=True))
    return tuple(time_at(end, horizon) for end in baseline_ends(steps, full_ranges(steps, True, few)))


async def with_own_baseline(
    totals: Totals, fit: RegressionFit, times: tuple[float, ...]
) -> tuple[CoxEquation | WeibullEquation, float]:
    """The hazard is constant within each interval. With the variance of the log of a Cox baseline at the horizon."""
    equation = fit.equation()
    if isinstance(equation, WeibullEquation):
        return equation, 0
    assert isinstance(equation, CoxEquation)
    sums = await totals.total(Exposure(part=fit.start.part, fit=fit.start.name, intervals=len(times)))
    lengths = [end - start for start, end in pairwise((0, *times))]
    rises = sums.events / sums.exposure * lengths
    hazards = tuple(accumulate(rises.tolist()))
    update = {"intercept": -fit.centre, "times": times, "cumulative_hazard": hazards}
    return equation.model_copy(update=update), float((rises**2 / sums.events).sum() / hazards[-1] ** 2)


@dataclass(frozen=True)
class Hazards:
    """What all fits of one model share. Both are None for another outcome than a time to event."""

    baseline: CoxEquation | WeibullEquation | None = None
    competing: CoxEquation | WeibullEquation | None = None

    async def model(self, totals: Totals, fit: RegressionFit) -> Fitted:
        equation = fit.equation()
        if isinstance(self.baseline, CoxEquation):
            sums = await totals.total(Exposure(part=fit.start.part, fit=fit.start.name, intervals=1))
            level = exact.log(sums.events.item() / sums.exposure.item())
            update = {"intercept": level - fit.centre, "coefficients": equation.coefficients}
            equation = self.baseline.model_copy(update=update)
        if self.competing:
            equation = equation.model_copy(update={"competing": self.competing})
        return Fitted(dose=fit.scaling.inputs.dose, equation=equation)
