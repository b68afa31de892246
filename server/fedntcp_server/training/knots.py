"""Placing the knots of splines such as `rcs(age, 4)`. No outcome enters, so one set serves every fit."""

from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.likelihood import Knots
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.statistics.splines import knots_at_quantiles
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import Term
from fedntcp_server.federation.batching import by_key
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.histograms import distribution
from fedntcp_server.training.term_checks import term_checks_of


async def with_knots_placed(spec: RegressionSpec, consortium: Consortium) -> RegressionSpec:
    knots = await by_key({own: _knots(own, spec.dose, consortium) for own in spec.unplaced_splines})
    return spec.placed(knots.__getitem__)


async def _knots(spline: Term, dose: DoseConvention, consortium: Consortium) -> tuple[float, ...]:
    federation, part, term = consortium.federation, consortium.all_training, spline.linear.text
    scaling = (await term_checks_of(consortium, Inputs(terms=(term,), dose=dose))).overall
    knots: tuple[float, ...] = ()
    if (sd := scaling.sds.item()) and consortium.masks(part.sites):
        column = Column(term=term, dose=dose, imputed=bool(consortium.study.needs.imputed))
        found = await distribution(federation, part, column, scaling.means.item(), sd, federation.min_count)
        knots = knots_at_quantiles(found.centres, found.counts, spline.knot_count, sd, federation.min_count)
    if knots or (sd and not consortium.masks(part.sites)):
        knots = (await federation.each(Knots(part=part, term=spline.text, dose=dose, knots=knots)))[part.sites[0]].knots
    if not knots:
        raise FitError(
            f"'{term}' has too few different values, or too few patients, for {spline.knot_count} knots. Use fewer "
            "knots, give their values, or use no spline"
        )
    return knots
