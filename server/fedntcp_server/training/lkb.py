"""Training the Lyman-Kutcher-Burman model."""

import math
from itertools import product

import numpy as np

from fedntcp_common.models.model_file import Covariance
from fedntcp_common.models.parametric import N_RANGE, LkbSpec
from fedntcp_common.procedures.fit import maximise
from fedntcp_common.procedures.lkb import Z_95, LkbSearch, Peak, lkb_model
from fedntcp_common.procedures.scaling import Scaling, training_scaling
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import LkbStart
from fedntcp_common.statistics.newton import NoMaximumError
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import FitDetails
from fedntcp_server.results.models import EffectTest, LkbFit
from fedntcp_server.training.effect_tests import likelihood_ratio
from fedntcp_server.training.term_checks import require_terms, term_checks_of
from fedntcp_server.training.trainer import Trained, Trainer, name_of, trainer_for


@trainer_for.register
async def _lkb(spec: LkbSpec, consortium: Consortium) -> Trainer:
    name, federation, everyone = name_of(spec, consortium), consortium.federation, consortium.all_training
    inputs = spec.inputs({})
    term_checks = await term_checks_of(consortium, inputs)
    require_terms(consortium, term_checks.usable.inputs, inputs)
    if not term_checks.overall.sds.all():
        raise FitError(f"'{spec.structure}' has the same dose in all training patients. Choose another structure")

    async def search(start: LkbStart, scaling: Scaling, final: Peak | None) -> Peak | None:
        try:
            return (await maximise(federation, everyone, start, LkbSearch.of(start, spec, scaling, final))).found
        except NoMaximumError:
            raise FitError("the LKB likelihood has no clear maximum. Give 'n' a value, or add patients") from None

    final = await search(LkbStart(model=name, part=everyone), term_checks.overall, None)
    assert final
    test = _dose_response(spec, final, term_checks.overall)
    model = lkb_model(spec, final)

    async def described() -> Trained:
        names = ("td50_gy", "m", "n")[: 2 if spec.n else 3]
        starts = [LkbStart(model=name, part=everyone, limit=own) for own in product(names, ("lower", "upper"))]
        peaks, geud = await both(
            together(search(start, term_checks.overall, final) for start in starts),
            training_scaling(federation, model.inputs(), everyone),
        )
        ends = [peak and peak.parameters[names[at // 2]] for at, peak in enumerate(peaks)]
        intervals = dict(zip(names, zip(ends[::2], ends[1::2], strict=True), strict=True))
        details = FitDetails(n=geud.patients, events=geud.events, log_likelihood=final.at.value, tests=[test])
        details.lkb = LkbFit(
            intervals=intervals,
            n_is="given" if spec.n else "determined" if all(intervals["n"]) else "not determined",
            geud_mean_gy=float(f"{geud.means.item():.3g}"),
            geud_sd_gy=float(f"{geud.sds.item():.2g}"),
        )
        details.reasons["standard_errors"] = "The likelihood is far from normal, so intervals come from its profile."
        if details.lkb.n_is == "not determined":
            details.reasons["n"] = (
                f"The data do not determine n: its interval reaches an end of the range that was searched, "
                f"{N_RANGE[0]:g} to {N_RANGE[1]:g}. Do not quote the estimate. Consider a published value of n."
            )
        return Trained(model, details, covariance=risk_covariance(spec, final))

    async def train(part: Part) -> Trained:
        if part == everyone:
            return await described()
        scaling = await term_checks.screened(part, inputs)
        require_terms(consortium, scaling.inputs, inputs)
        peak = await search(LkbStart(model=name, part=part), scaling, final)
        assert peak
        return Trained(lkb_model(spec, peak), FitDetails(n=scaling.patients, events=scaling.events))

    return train


def _dose_response(spec: LkbSpec, final: Peak, scaling: Scaling) -> EffectTest:
    """A search over n finds some rise by chance, so it must pass a test. With a given n, one standard error will do."""
    counts = scaling.events, scaling.patients - scaling.events
    gain = final.at.value - sum(count * math.log(count / scaling.patients) for count in counts)
    test = likelihood_ratio("dose response", None, gain, 1 if spec.n else 2)
    if test.chi2 < (1 if spec.n else Z_95**2):
        raise FitError(
            f"there is no dose response: the gEUD of '{spec.structure}' predicts the outcome no better than chance "
            f"(p = {test.p_value:.2f}), so TD50 and m have no meaning. Check the structure and the outcome"
        )
    if final.at.value > -1e-3:
        raise FitError("separation: the outcome follows exactly from the gEUD, so m is zero. Add patients")
    return test


def risk_covariance(spec: LkbSpec, final: Peak) -> Covariance | None:
    """A saved model sees only the gEUD at the fitted n. So every patient gets the mean variance that fitting n adds."""
    if (information := final.at.information) is None:
        return None
    of_probit = np.linalg.inv(information[:2, :2]) + np.diag([0 if spec.n else 1 / information[0, 0], 0])
    a, b, _ = final.point
    derivatives = np.array([[-1 / b, a / b**2], [1 / a**2, 0]])
    matrix = derivatives @ of_probit @ derivatives.T
    return Covariance(parameters=("td50_gy", "m"), matrix=tuple(map(tuple, matrix.tolist())))
