"""A published model: as it is, or updated by the closed test (Vergouwe et al., Stat Med 2017)."""

from dataclasses import replace

from fedntcp_common.models.published import CLOSED_TEST_ALPHA, PublishedSpec
from fedntcp_common.procedures.fit import Fit, maximise
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.procedures.updating import METHODS, update_fit, updated
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import UpdateStart
from fedntcp_common.statistics.newton import NoMaximumError
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import FitDetails
from fedntcp_server.results.models import Update
from fedntcp_server.training.effect_tests import likelihood_ratio
from fedntcp_server.training.recalibration import described_update
from fedntcp_server.training.regression import regression_trainer
from fedntcp_server.training.trainer import Trained, Trainer, name_of, trainer_for


@trainer_for.register
async def _published(spec: PublishedSpec, consortium: Consortium) -> Trainer:
    name, original = name_of(spec, consortium), spec.model.fitted()

    async def as_it_is(part: Part) -> Trained:
        return Trained(original)

    if not spec.revision:
        return as_it_is
    revise = await regression_trainer(name, spec.revision, consortium, with_tests=False)
    everyone = revise.term_checks.overall

    async def candidate(start: UpdateStart) -> Fit:
        try:
            return await maximise(consortium.federation, consortium.all_training, start, update_fit(start, original))
        except NoMaximumError:
            raise FitError("the model's risks are all alike, or separate the outcomes. Remove 'recalibrate'") from None

    async def closed_test(part: Part) -> Trained:
        revised = await revise(part)
        details, tests = revised.details, []
        parameters = 1 + len(everyone.inputs.terms) - len(details.left_out)
        fits = await together(candidate(UpdateStart(model=name, part=part, method=own)) for own in METHODS)
        for method, fit in zip(METHODS, fits, strict=True):
            if (df := parameters - len(fit.coefficients)) > 0:
                gain = (details.log_likelihood or 0) - fit.newton.log_likelihood
                tests.append(likelihood_ratio("revision", method, gain, df))
            if df <= 0 or tests[-1].p_value >= CLOSED_TEST_ALPHA:
                break
        else:
            details.update, details.offset = Update(method="revision", tests=tests), None
            return revised
        imputed_share = min(max((details.missing_information or {"": 0}).values()), 0.9)
        model, details = updated(original, fit), FitDetails(n=details.n, events=details.events)
        if method == "original":  # it has learned nothing from a fold's event rate, so that must not be corrected
            details.n, details.events = everyone.patients, everyone.events
            details.update = Update(method=method)
        else:
            within = fit.newton.covariance
            covariance = None if within is None else within / (1 - imputed_share)
            details.update = described_update(model.recalibration[-1], covariance)
        details.update.tests = tests
        return replace(revised, model=model, details=details, covariance=None)

    return closed_test
