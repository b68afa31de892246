"""Training one model on each set of patients that the study's validation needs, and scoring the others with it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from fedntcp_common.models.base import ModelSpec, trusting_models
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.procedures.event_rates import EventRate, for_fold, for_pool
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.scoring import Scorer, Vouch
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.scoring import score
from fedntcp_server.results import Role, StageName, ValidationFits
from fedntcp_server.training import trainer_for
from fedntcp_server.training.recalibration import recalibrating
from fedntcp_server.training.splits import validation_splits
from fedntcp_server.training.trainer import Trained, Trainer, attempt

_Plan = list[tuple[Part, Fitted | FitError]]
"""The model that scores each part."""


@dataclass(frozen=True)
class Ranking:
    """The kept scores whose order gives the AUC."""

    name: str
    models: int = 1
    """Where there are more, each ranks the patients whom it did not see."""
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Scoring:
    """One model's predictions in one stage, as the sites keep them."""

    model: str
    stage: StageName
    name: str
    pool: tuple[str, ...]
    """The sites that judge it."""
    ranking: Ranking
    failures: dict[str, str] = field(default_factory=dict)
    """Why some sites of the pool have no predictions. With any, the stage has no pooled results."""
    repeats: tuple[int, ...] = ()
    """The repeats of a cross-validation that the sites also keep one by one."""
    grade: int | None = None
    """Of an ordinal model, where it is not the study's `min_grade`."""

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(site for site in self.pool if site not in self.failures)


@dataclass(frozen=True)
class Developed:
    trained: Trained
    folds: list[Trained]
    """The fits behind cross-validation and leave-one-site-out."""
    failed: int
    """How many more of them could not be made."""
    scorings: list[Scoring]

    def validation_fits(self) -> ValidationFits | None:
        if not (self.folds or self.failed):
            return None
        final = self.trained.details.left_out
        return ValidationFits(
            total=len(self.folds) + self.failed,
            failed=self.failed,
            penalised=sum(fold.penalised for fold in self.folds),
            left_out=Counter(term for fold in self.folds for term in fold.details.left_out if term not in final),
        )

    def selected_share(self) -> dict[str, float] | None:
        """None for a model that selects nothing."""
        used = Counter(term for fold in self.folds for term in fold.model.equation.selected_terms())
        details = self.trained.details
        selects = details.nca or details.preselected or details.steps is not None or details.lasso
        return {term: count / len(self.folds) for term, count in used.items()} if selects and self.folds else None


async def develop(name: str, spec: ModelSpec, consortium: Consortium, sampling_offsets: dict[Role, float]) -> Developed:
    """Raises FitError if the final fit fails. The offsets move a model to the event rate of a case-control sample."""
    splits = validation_splits(consortium) if spec.learns else {}
    train = await trainer_for(spec, consortium)
    if spec.ends_in_recalibration:
        train = await recalibrating(train, spec, isinstance(spec, PublishedSpec), consortium)
    trained, fits = await both(
        train(consortium.all_training),
        by_key({stage: _fit_all(train, pairs) for stage, pairs in splits.items()}),
    )
    plans: dict[StageName, _Plan] = {
        stage: [
            (held_out, fit if isinstance(fit, FitError) else _stratified(fit, trained) if held_out.folds else fit.model)
            for (_, held_out), fit in zip(splits[stage], fits[stage], strict=True)
        ]
        for stage in splits
    }
    for role, sites in consortium.pools.items():
        model = for_pool(trained.model, spec, sampling_offsets[role], sampling_offsets.get("training", 0))
        plans["external" if role == "external" else "apparent" if spec.learns else "held_out"] = [
            (Part(sites=sites), model)
        ]
    if spec.learns and consortium.external and not trusting_models(consortium.study.models):
        await consortium.federation.total(Vouch(part=consortium.all_training, model=name, fitted=trained.model))
    others = consortium.study.endpoint.other_grades(consortium.study.all_variables)
    grades = (None, *(grade for grade in others if trained.model.at_grade(grade)))
    scorings = await together(_score(name, *own, grade, consortium) for own in plans.items() for grade in grades)
    folds = [fit for stage in fits.values() for fit in stage if isinstance(fit, Trained)]
    return Developed(trained, folds, sum(map(len, fits.values())) - len(folds), scorings)


def _stratified(fold: Trained, final: Trained) -> Fitted:
    own, everyone = (EventRate(fit.details.events or 0, fit.details.n or 0) for fit in (fold, final))
    return for_fold(fold.model, own, everyone)


async def _fit_all(train: Trainer, splits: list[tuple[Part, Part]]) -> list[Trained | FitError]:
    return await together(attempt(train(training)) for training, _ in splits)


def _whole_repeats(plan: _Plan) -> _Plan:
    """Without the repeats of a cross-validation in which a fit failed, unless that is most of them."""
    failed = {part.folds[0].repeat for part, fit in plan if part.folds and isinstance(fit, FitError)}
    kept = [(part, fit) for part, fit in plan if not (part.folds and part.folds[0].repeat in failed)]
    return kept if 2 * len(kept) >= len(plan) else plan


async def _score(model: str, stage: StageName, plan: _Plan, grade: int | None, consortium: Consortium) -> Scoring:
    sites = consortium.external if stage == "external" else consortium.training
    pool, rare = consortium.judged(sites, grade), FitError("too few of its patients have this grade")
    plan = _whole_repeats(
        [(part, fit if isinstance(fit, FitError) or fit.at_grade(grade) else rare) for part, fit in plan]
    )
    failures = {
        site: f"The fit without one fold failed: {fit}. A small study has few events to spare for a fold."
        if part.folds
        else f"The fit without {site} failed: {fit}."
        for part, fit in plan
        if isinstance(fit, FitError)
        for site in part.sites
        if site in pool
    }
    if len(failures) == len(pool):
        return Scoring(model, stage, "", pool, Ranking(""), failures, grade=grade)
    federation, everyone = consortium.federation, Part(sites=sites)
    scorers = [Scorer(part=part, model=fit) for part, fit in plan if isinstance(fit, Fitted)]
    repeats = tuple(dict.fromkeys(scorer.part.folds[0].repeat for scorer in scorers if scorer.part.folds))
    has_tables = grade is None and not consortium.study.endpoint.horizon
    singly = (
        repeats if has_tables and len(repeats) > 1 and not scorers[0].model.inputs().maps else ()
    )  # networks come singly
    shared = _shared_order(consortium.study.models[model], [scorer.model for scorer in scorers])
    by_model = len(scorers) > 1 and not shared
    scored = partial(score, federation, everyone, model=model, grade=grade)
    name = await scored(scorers, for_ranking=by_model, repeats=max(singly, default=-1) + 1)
    if shared:
        ranking = Ranking(await scored([Scorer(part=everyone, model=shared)], use="ranking"))
    else:
        ranking = Ranking(name, len(scorers), max(len(repeats), 1))
    return Scoring(model, stage, name, pool, ranking, failures, singly, grade)


def _shared_order(spec: ModelSpec, models: list[Fitted]) -> Fitted | None:
    """A published model, if these are updates of it that all keep its order of the patients."""
    if not (isinstance(spec, PublishedSpec) and spec.learns):
        return None
    original = spec.model.fitted()
    if any(model.equation != original.equation for model in models):  # a closed test revised it
        return None
    steps = (step for model in models for step in model.recalibration[len(original.recalibration) :])
    return original if all(isinstance(step, LinearRecalibration) and step.slope > 0 for step in steps) else None
