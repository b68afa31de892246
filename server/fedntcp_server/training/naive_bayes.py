"""Training kind "naive_bayes", exactly, from each outcome's summed moments."""

import numpy as np

from fedntcp_common.models.base import Inputs
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.naive_bayes import NaiveBayesEquation, NaiveBayesSpec
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.training import Moments
from fedntcp_server.batching import together
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import Candidate, FitDetails
from fedntcp_server.sparseness import sparse_terms
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.scaling import Scaling, require_both_outcomes
from fedntcp_server.training.trainer import FitError, Trained, Trainer, trainer_for
from fedntcp_server.training.tuning import tune


@trainer_for.register
async def _naive_bayes(spec: NaiveBayesSpec, consortium: Consortium) -> Trainer:
    async def fit(part: Part, inputs: Inputs) -> tuple[list[Fitted], FitDetails]:
        requests = (Moments(part=part, inputs=inputs, outcome=outcome) for outcome in (False, True))
        classes = [Scaling.of(inputs, sums) for sums in await together(map(consortium.federation.total, requests))]
        counts = [own.patients for own in classes]
        require_both_outcomes(consortium, sum(counts), counts[1])
        means, variances = np.array([own.means for own in classes]), np.array([own.sds**2 for own in classes])
        overall = np.average(variances + (means - np.average(means, 0, counts)) ** 2, 0, counts)
        if not overall.any():
            raise FitError("every predictor is the same for all training patients. Choose others")
        equations = (
            NaiveBayesEquation(
                predictors=inputs.terms,
                event_rate=counts[1] / sum(counts),
                means=means.tolist(),
                variances=(variances + smoothing * overall.max()).tolist(),
            )
            for smoothing in spec.smoothing
        )
        models = [Fitted(dose=inputs.dose, equation=equation) for equation in equations]
        return models, FitDetails(n=sum(counts), events=counts[1])

    async def train(part: Part) -> Trained:
        choice = choose_predictors(spec, consortium, part)
        inputs, left_out = choice.inputs, []
        if part == Part(sites=consortium.training):  # this fit is saved and shown, with each outcome's means
            sparse = await sparse_terms(consortium, part, inputs, by_outcome=True)
            left_out = [term for term, few in zip(inputs.terms, sparse, strict=True) if few]
            if sparse.all():
                raise FitError(
                    f"too few events or non-events have '{left_out[0]}', so its mean would show them. Remove it"
                )
            inputs = Inputs(terms=tuple(term for term in inputs.terms if term not in left_out), dose=inputs.dose)
        models, details = await fit(part, inputs)
        details.nca, details.left_out = choice.nca, left_out
        if len(models) == 1:
            return Trained(models[0], details)

        async def fit_all(inner: Part) -> list[Fitted | None]:
            return list((await fit(inner, choice.again(inner)))[0])

        candidates: list[Candidate] = [{"smoothing": smoothing} for smoothing in spec.smoothing]
        details.tuning = await tune(consortium, part, details.n or 1, candidates, fit_all)
        return Trained(models[details.tuning.chosen], details)

    return train
