"""Training kind "naive_bayes", exactly, from each outcome's summed moments."""

from collections.abc import Callable

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.naive_bayes import NaiveBayesEquation, NaiveBayesSpec
from fedntcp_common.procedures.scaling import Scaling, require_both_outcomes
from fedntcp_common.procedures.term_checks import sparse_terms
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.sparseness import TermsAreSparse
from fedntcp_common.protocol.requests.training import Moments
from fedntcp_common.study.privacy import SOLVABLE_VALUES
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.batching import Task, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Candidate, FitDetails
from fedntcp_server.training.predictors import choose_predictors
from fedntcp_server.training.splits import held_out_sets, validation_splits
from fedntcp_server.training.term_checks import require_terms, term_checks_of
from fedntcp_server.training.trainer import Trained, Trainer, name_of, trainer_for
from fedntcp_server.training.tuning import tune


@trainer_for.register
async def _naive_bayes(spec: NaiveBayesSpec, consortium: Consortium) -> Trainer:
    screen = await _screen_for(consortium, spec.inputs(consortium.study.all_variables))

    async def fit(part: Part, wanted: Inputs) -> tuple[list[Fitted], FitDetails]:
        inputs = wanted.without(await screen(part, wanted))
        require_terms(consortium, inputs, wanted)
        requests = (Moments(part=part, inputs=inputs, outcome=outcome) for outcome in (False, True))
        classes = [Scaling.of(inputs, sums) for sums in await together(map(consortium.federation.total, requests))]
        counts = [own.patients for own in classes]
        require_both_outcomes(consortium.min_count, sum(counts), counts[1])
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
        return models, FitDetails(n=sum(counts), events=counts[1], left_out=list(wanted.without(inputs.terms).terms))

    async def train(part: Part) -> Trained:
        choice = choose_predictors(spec, consortium, part)
        models, details = await fit(part, choice.inputs)
        details.nca = choice.nca
        if len(models) == 1:
            return Trained(models[0], details)

        async def fit_all(inner: Part) -> list[Fitted | None]:
            return list((await fit(inner, choice.again(inner)))[0])

        candidates: list[Candidate] = [{"smoothing": smoothing} for smoothing in spec.smoothing]
        details.tuning = await tune(consortium, name_of(spec, consortium), part, candidates, fit_all)
        return Trained(models[details.tuning.chosen], details)

    return train


async def _screen_for(consortium: Consortium, inputs: Inputs) -> Callable[[Part, Inputs], Task[frozenset[str]]]:
    """A function that gives the terms to leave out of a fit.

    This model is its patients' moments by outcome, so two fits give those of the fold or site between them. Where
    that would be the values of one or two patients, the fits of that split leave the term out.
    """
    term_checks = await term_checks_of(consortium, inputs)
    tied = term_checks.with_ties(inputs).without(term_checks.rare)
    measured = tied.only(term for term in tied.terms if not consortium.levels(term))

    async def solvable(held_out: tuple[Part, ...]) -> frozenset[str]:
        checks = (
            TermsAreSparse(part=own, inputs=measured, by_outcome=True, below=SOLVABLE_VALUES + 1) for own in held_out
        )
        return frozenset().union(*await together(sparse_terms(consortium.federation, check) for check in checks))

    outer = (training for splits in validation_splits(consortium).values() for training, _ in splits)
    splits = dict.fromkeys(held_out for training in outer for held_out in held_out_sets(consortium, training))
    known = await by_key({held_out: solvable(held_out) for held_out in splits})

    async def screen(part: Part, wanted: Inputs) -> frozenset[str]:
        sets = held_out_sets(consortium, part)
        own = TermsAreSparse(part=part, inputs=term_checks.with_ties(wanted), by_outcome=True)
        found = await together(
            [sparse_terms(consortium.federation, own), *(solvable(own) for own in sets if own not in known)]
        )
        return term_checks.rare.union(*found, *(known[own] for own in sets if own in known))

    return screen
