"""Training kinds "densenet40" and "rcnn": scaling, grid search and the final fit, all within one part."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import NetworkSpec, Recipe
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.networks.weights import Weights, shapes_of, split, statistic_names, trainable_names
from fedntcp_common.procedures.term_checks import TermChecks
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.networks import DOSE_RUNGS_GY, DoseBound, NetworkStatistics, NetworkStep
from fedntcp_common.protocol.requests.training import Loss, Moments
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import FitDetails, NetworkFit, Tuning
from fedntcp_server.training.networks.averaging import Averaging
from fedntcp_server.training.networks.checkpoints import Checkpoint
from fedntcp_server.training.term_checks import term_checks_of
from fedntcp_server.training.trainer import Trained, Trainer, trainer_for


@trainer_for.register
async def _network(spec: NetworkSpec, consortium: Consortium) -> Trainer:
    name = next(name for name, own in consortium.study.models.items() if own is spec)
    architecture = spec.architecture(consortium.study.all_variables)
    return _NetworkTrainer(name, spec, architecture, consortium, await passed_term_checks(name, consortium))


async def passed_term_checks(name: str, consortium: Consortium) -> TermChecks:
    """Sites approve a network's very architecture, so it cannot leave a rare term out as other models do."""
    term_checks = await term_checks_of(consortium, consortium.study.models[name].inputs(consortium.study.all_variables))
    if term_checks.rare:
        raise FitError(
            f"fewer than {consortium.min_count} training patients differ from the rest in "
            f"'{min(term_checks.rare)}', so its weights would show them. Remove it, or merge its rare levels"
        )
    return term_checks


def shared_runs(spec: NetworkSpec) -> dict[Recipe, list[Recipe]]:
    """Each run of a grid search, with the candidates that it judges: a shorter one is the start of a longer."""
    longest = max(spec.epochs or [math.inf])
    nested = spec.decay_after == 1 and longest <= spec.max_rounds
    runs: dict[Recipe, list[Recipe]] = {}
    for recipe in spec.recipes():
        runs.setdefault(recipe.model_copy(update={"epochs": longest}) if nested else recipe, []).append(recipe)
    return runs


@dataclass(frozen=True)
class _Sample:
    """The patients of one fit, and what it takes from them before it starts."""

    training: Part
    validation: Part | None
    patients: int
    events: int
    validation_patients: int
    oversampling: float
    equation: NetworkEquation
    """Without weights."""

    @property
    def samples(self) -> float:
        return self.patients + (self.oversampling - 1) * self.events

    def network(self, weights: Weights) -> NetworkEquation:
        return self.equation.model_copy(update={"weights": weights})

    def model(self, weights: Weights) -> Fitted:
        return Fitted(dose=self.equation.architecture.maps.dose, equation=self.network(weights))


@dataclass(frozen=True)
class _NetworkTrainer:
    name: str
    spec: NetworkSpec
    architecture: Architecture
    consortium: Consortium
    term_checks: TermChecks

    async def __call__(self, part: Part) -> Trained:
        recipes = self.spec.recipes()
        tuning = await self._tune(part, recipes) if len(recipes) > 1 else None
        recipe = recipes[tuning.chosen if tuning else 0]
        sample = await (self._sample_with_validation(part) if self.spec.patience else self._sample(part, None))
        state, weights = self._fit(sample, recipe, (), keeps_weights=True)
        schedule = self.spec.schedule(recipe, sample.samples)
        kept_round = state.best_round if self.spec.patience else len(schedule)
        network = NetworkFit(
            description=self.architecture.describe(),
            parameters=sum(weights[name].size for name in trainable_names(weights)),
            settings=recipe.model_dump() | {"epochs": sum(schedule)},
            oversampling=sample.oversampling,
            validation_patients=sample.validation_patients,
            epochs=np.cumsum(schedule)[: len(state.training_loss)].tolist(),
            training_loss=list(state.training_loss),
            validation_loss=list(state.validation_loss),
            kept_round=kept_round,
        )
        details = FitDetails(n=sample.patients, events=sample.events, tuning=tuning, network=network)
        return Trained(sample.model(weights), details)

    async def _tune(self, part: Part, recipes: list[Recipe]) -> Tuning:
        losses, patients = dict.fromkeys(recipes, 0.0), 0
        for training, held_out in part.split(self.consortium.study.inner_folds):
            sample = await self._sample(training, held_out)
            if not sample.validation_patients:
                continue
            patients += sample.validation_patients
            for run, judged in shared_runs(self.spec).items():
                ends = {recipe: len(self.spec.schedule(recipe, sample.samples)) for recipe in judged}
                curve = self._fit(sample, run, set(ends.values()), keeps_weights=False)[0].validation_loss
                for recipe, end in ends.items():
                    eligible = curve[0 if self.spec.patience else end - 1 : end]
                    losses[recipe] += sample.validation_patients * min(loss for loss in eligible if loss is not None)
        log_loss = [loss / patients for loss in losses.values()]
        candidates = [recipe.model_dump(exclude_none=True) for recipe in recipes]
        return Tuning(candidates=candidates, loss=[*log_loss], chosen=int(np.argmin(log_loss)))

    async def _sample_with_validation(self, part: Part) -> _Sample:
        """Blocks are dealt from the first fold on, so that is the one most likely to have both outcomes."""
        for training, held_out in part.split(self.consortium.study.inner_folds):
            sums = await self.consortium.federation.total(Moments(part=held_out, inputs=self._no_terms))
            if 0 < sums.events < sums.patients:
                return await self._sample(training, held_out)
        raise FitError("no inner fold has both outcomes, so there is none to stop early on. Set patience = 0")

    async def _sample(self, training: Part, validation: Part | None) -> _Sample:
        federation, spec = self.consortium.federation, self.spec
        scaling = await self.term_checks.scaling(training, self.term_checks.overall.inputs)
        validating = validation and await federation.total(Moments(part=validation, inputs=self._no_terms))
        scale_gy = spec.dose_scale_gy
        if scale_gy == "training":
            levels = await federation.total(DoseBound(part=training, model=self.name))
            scale_gy = float(min(DOSE_RUNGS_GY[levels.exceeded == 0], default=DOSE_RUNGS_GY[-1]))
        oversampling = max(1.0, scaling.patients / scaling.events - 1) if spec.oversample else 1.0
        equation = NetworkEquation(
            architecture=self.architecture,
            dose_scale_gy=scale_gy,
            centres=tuple(scaling.means),
            scales=tuple(scaling.scales),
            offset=-math.log(oversampling),
            weights={},
        )
        held_out = round(validating.patients) if validating else 0
        return _Sample(training, validation, scaling.patients, scaling.events, held_out, oversampling, equation)

    def _fit(
        self, sample: _Sample, recipe: Recipe, validated_rounds: Container[int], keeps_weights: bool
    ) -> tuple[Checkpoint, Weights]:
        from fedntcp_common.networks.architectures import initial_weights

        federation = self.consortium.federation
        rounds = len(self.spec.schedule(recipe, sample.samples))

        def step(fit: str, round: int, weights: Weights) -> NetworkStep:
            return NetworkStep(
                part=sample.training,
                model=self.name,
                recipe=recipe,
                network=sample.network(weights),
                fit=fit,
                round=round,
                samples=sample.samples,
                oversampling=sample.oversampling,
            )

        def settle(fit: str, weights: Weights) -> Weights:
            """Batch normalisation gets the mean and variance of all sites' patients together, at these weights."""
            if not (layers := statistic_names(weights)):
                return weights
            request = NetworkStatistics(
                part=sample.training, model=self.name, recipe=recipe, network=sample.network(weights), fit=fit
            )
            total = federation.run(federation.total(request))
            mean = total.sums / total.patients
            variance = np.maximum(total.squares / total.patients - mean**2, 0)
            for values, names in zip((mean, variance), zip(*layers, strict=True), strict=True):
                weights = weights | split(values.astype(np.float32), shapes_of(weights, names))
            return weights

        def validate(weights: Weights) -> float:
            assert sample.validation
            total = federation.run(federation.total(Loss(part=sample.validation, models=(sample.model(weights),))))
            return float(total.log_loss[0] / sample.validation_patients)

        averaging = Averaging(
            label=f"{self.name}: {_describe(sample.training, self.consortium)}",
            rounds=rounds,
            initial=lambda: initial_weights(self.architecture, self.consortium.study.seed),
            step=step,
            settle=settle,
            validate=validate,
            validated_rounds=range(1, rounds + 1) if self.spec.patience else validated_rounds,
            patience=self.spec.patience,
            keeps_weights=keeps_weights,
        )
        return averaging.run(federation)

    @property
    def _no_terms(self) -> Inputs:
        return Inputs(terms=(), dose=self.spec.dose)


def _describe(part: Part, consortium: Consortium) -> str:
    absent = [f"without {site}" for site in consortium.training if site not in part.sites]
    return ", ".join(absent + [f"fold {fold.index + 1}/{fold.count}" for fold in part.folds]) or "all patients"
