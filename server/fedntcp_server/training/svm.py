"""Training kind "svm": the squared hinge loss, minimised by L-BFGS on summed gradients."""

from collections.abc import Callable

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.svm import MAX_MARGIN_STEPS, Kernel, SvmBasis, SvmEquation, SvmSpec
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.starts import random_slopes
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.classifiers import MarginStep
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.batching import Task, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Candidate
from fedntcp_server.training.learners import LearnerTrainer
from fedntcp_server.training.term_checks import require_terms, term_checks_of
from fedntcp_server.training.trainer import Trainer, trainer_for

TOLERANCE = 3e-4
"""A machine is done once a step promises less than this share of its objective."""
MEMORY = 10


@trainer_for.register
async def _svm(spec: SvmSpec, consortium: Consortium) -> Trainer:
    term_checks = await term_checks_of(consortium, spec.inputs(consortium.study.all_variables))

    async def machines(
        part: Part, scaling: Scaling, kernel: Kernel, gamma: float, costs: tuple[float, ...]
    ) -> list[Fitted]:
        dose = scaling.inputs.dose
        basis = SvmBasis(
            predictors=scaling.inputs.terms,
            centres=tuple(scaling.means.tolist()),
            scales=tuple(scaling.scales.tolist()),
            kernel=kernel,
            gamma=gamma,
            random_features=spec.random_features,
            seed=consortium.study.seed,
        )
        c = np.array(costs)
        penalised = np.arange(basis.size) > 0

        async def objective(weights: Floats, rows: Bools) -> tuple[Floats, Floats]:
            sent = weights.astype(np.float16)
            step = MarginStep(part=part, basis=basis, dose=dose, weights=sent, patients=scaling.patients)
            sums, shrunk = await consortium.federation.total(step), weights * penalised
            return np.square(shrunk).sum(axis=1) / 2 + c[rows] * sums.loss, shrunk + c[rows, None] * sums.gradient

        start = np.zeros((len(c), basis.size))
        start[:, 0] = 2 * scaling.events / scaling.patients - 1
        start[:, 1:] = [random_slopes(part, scaling.inputs, cost, basis.size - 1) for cost in costs]
        # The loss bends by 2 a patient along the intercept or a term, and far less along a random feature.
        bend = np.where(penalised & (kernel == "rbf"), 0.05, 2) * scaling.patients
        weights = await minimise(objective, start, penalised + c[:, None] * bend)
        equations = (SvmEquation(**dict(basis), c=cost, weights=own) for cost, own in zip(costs, weights, strict=True))
        return [Fitted(dose=dose, equation=equation) for equation in equations]

    async def fit(part: Part, inputs: Inputs, chosen: int | None) -> list[Fitted]:
        scaling = await term_checks.screened(part, inputs)
        require_terms(consortium, scaling.inputs, inputs)
        if chosen is not None:
            kernel, cost = divmod(chosen, len(spec.c))
            return await machines(part, scaling, *spec.kernels()[kernel], (spec.c[cost],))
        fits = await together(machines(part, scaling, *kernel, spec.c) for kernel in spec.kernels())
        return [model for models in fits for model in models]

    candidates: list[Candidate] = [
        {"kernel": kernel, "c": cost, "gamma": gamma} if kernel == "rbf" else {"kernel": kernel, "c": cost}
        for kernel, gamma in spec.kernels()
        for cost in spec.c
    ]
    return LearnerTrainer(spec, consortium, candidates, fit)


async def minimise(
    objective: Callable[[Floats, Bools], Task[tuple[Floats, Floats]]], start: Floats, curvature: Floats
) -> Floats:
    """L-BFGS for several convex problems at once, one a row, with one call of `objective` a step.

    SciPy's would need a thread for each of thousands of fits, since it cannot pause while their rounds are batched.
    `curvature` is a guess at each Hessian's diagonal. A step that does not descend is undone, but still teaches.
    `objective` gets the points of the unfinished problems, and which rows those are.
    """
    point, unfinished = _short(start), np.ones(len(start), bool)
    value, gradient = await objective(point, unfinished)
    history: list[tuple[Floats, Floats, Floats]] = []
    for _ in range(MAX_MARGIN_STEPS - 1):
        step = -_solve(gradient, history, curvature)
        unfinished = unfinished & (-np.vecdot(step, gradient) > TOLERANCE * value)
        if not unfinished.any():
            break
        step = _short(point + step * unfinished[:, None]) - point
        new_value, new_gradient = value.copy(), gradient.copy()
        new_value[unfinished], new_gradient[unfinished] = await objective((point + step)[unfinished], unfinished)
        change = new_gradient - gradient
        bend = _dots(step, change)
        history = [
            *history[1 - MEMORY :],
            (step, change, np.divide(1, bend, out=np.zeros_like(bend), where=bend > 1e-12)),
        ]
        better = new_value < value
        point, gradient = point + step * better[:, None], gradient + change * better[:, None]
        value = np.minimum(new_value, value)
    return point


def _short(point: Floats) -> Floats:
    """The nearest point that travels in two bytes a weight. That costs far less than `TOLERANCE`."""
    largest = float(np.finfo(np.float16).max)
    return point.clip(-largest, largest).astype(np.float16).astype(float)


def _solve(gradient: Floats, history: list[tuple[Floats, Floats, Floats]], curvature: Floats) -> Floats:
    """The two-loop recursion."""
    shares = []
    for step, change, inverse in reversed(history):
        shares.append(inverse * _dots(step, gradient))
        gradient = gradient - shares[-1] * change
    solved = gradient / curvature
    if history:
        _, change, inverse = history[-1]
        size = inverse * _dots(change, change / curvature)
        solved /= np.where(size > 0, size, 1)
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        solved += (share - inverse * _dots(change, solved)) * step
    return solved


def _dots(first: Floats, second: Floats) -> Floats:
    """Row by row, as a column."""
    dots: Floats = np.vecdot(first, second)
    return dots[:, None]
