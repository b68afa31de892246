"""A site applies only a model that is in the study or that a fit gave, to the patients who belong to it, once."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from fedntcp_client.study.fits import FollowedLkb, FollowedRecalibration, FollowedRegression, FollowedUpdate
from fedntcp_client.study.participation import Participation
from fedntcp_client.study.replay import replayed
from fedntcp_client.study.run import key_of
from fedntcp_common.io.wire import content_digest
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.procedures.event_rates import EventRate, for_fold, for_pool, sampling_offset
from fedntcp_common.procedures.updating import METHODS, updated
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountOutcomes
from fedntcp_common.protocol.requests.scoring import Score, Vouch
from fedntcp_common.protocol.requests.training import Loss
from fedntcp_common.protocol.rounds import DepartureError

_WRONG_PART = "it asked to score patients who are not those that a fit is judged on"
_TWICE = "it asked for other scores in place of those that the site has made"

_Trained = tuple[Fitted, EventRate | None]
"""A model, and the patients that it learned from."""


def check_score(request: Score, site: Participation) -> None:
    spec, parts = site.fits.spec(request.model, ModelSpec), [scorer.part for scorer in request.scorers]
    if request.name != request.named().name or request.earlier or not parts or len(set(parts)) < len(parts):
        raise DepartureError("it asked for scores under a false name, or for a mixture of scores")
    repeats = 1 + max(part.folds[0].repeat if part.folds else -1 for part in parts)
    several = request.use == "validation" and len(parts) > 1
    if request.repeats not in (0, repeats if several else 0) or (request.for_ranking and not several):
        raise DepartureError("it asked the site to keep scores that the study does not need")
    if request.use == "validation":
        stage = _check_validation(request, site)
    elif request.use == "recalibration":
        stage = _check_recalibration(request, spec, site)
    elif isinstance(spec, PublishedSpec) and spec.learns and parts == [request.part]:
        _require(request.scorers[0].model, [spec.model.fitted()])
        stage = ""
    else:
        raise DepartureError(_WRONG_PART)
    if (request.recalibrates is not None) != (request.use == "recalibration"):
        raise DepartureError(_WRONG_PART)
    site.run.once(key_of("scores", request.model, request.use, stage, request.grade), request.name, _TWICE)


def check_loss(request: Loss, site: Participation) -> None:
    training = site.run.parts.training_side(request.part)
    if training is None:
        raise DepartureError(_WRONG_PART)
    penalties = site.fits.spec(request.model, RegressionSpec).penalties
    tuned = {
        content_digest(own) for each in penalties for own, _ in _result(request.model, training, site, "tuning", *each)
    }
    if not tuned.issuperset(map(content_digest, request.models)):
        raise _no_fit_gave()


def check_vouching(request: Vouch, site: Participation) -> None:
    if request.part != site.run.parts.all_training:
        raise DepartureError(_WRONG_PART)
    _require(request.fitted, (own for own, _ in _trained(request.model, request.part, request.fitted, site)))
    site.run.once(key_of("vouched", request.model), request, _TWICE)


def _check_validation(request: Score, site: Participation) -> str:
    """Returns the stage."""
    pool, parts = Part(sites=tuple(sorted(site.pool))), {scorer.part for scorer in request.scorers}
    if request.part != pool:
        raise DepartureError(_WRONG_PART)
    if parts == {pool}:
        claimed = request.scorers[0].model
        _require(claimed, _for_pool(request.model, pool, claimed, site))
        return "pool"
    folding, repeats = site.study.folding, {part.folds[0].repeat for part in parts if part.folds}
    if repeats and not (folding and parts == {own for at in repeats for _, own in pool.split(folding.folds, at)}):
        raise DepartureError(_WRONG_PART)
    for scorer in request.scorers:
        training = site.run.parts.training_side(scorer.part)
        if not (training and site.run.parts.trains(training, 0) and site.study.models[request.model].learns):
            raise DepartureError(_WRONG_PART)
        models = _trained(request.model, training, scorer.model, site)
        if repeats:
            everyone = _training_rate(request.model, site)
            _require(scorer.model, (for_fold(own, rate, everyone) for own, rate in models if rate))
        else:
            _require(scorer.model, (own for own, _ in models))
    return "folds" if repeats else "sites"


def _check_recalibration(request: Score, spec: ModelSpec, site: Participation) -> str:
    """A published model is recalibrated on the training patients, and another on its inner folds' predictions."""
    part = request.recalibrates
    if not (part and site.run.parts.trains(part, 0) and spec.recalibrate in ("intercept", "platt")):
        raise DepartureError(_WRONG_PART)
    fixed = isinstance(spec, PublishedSpec)
    fitted_on = {part: part} if fixed else {held_out: own for own, held_out in part.split(site.study.inner_folds)}
    for scorer in request.scorers:
        if scorer.part not in fitted_on:
            raise DepartureError(_WRONG_PART)
        _require(scorer.model, (own for own, _ in _fitted(request.model, fitted_on[scorer.part], scorer.model, site)))
    return part.model_dump_json()


def _for_pool(model: str, pool: Part, claimed: Fitted, site: Participation) -> Iterator[Fitted]:
    study, training = site.study, site.run.parts.all_training
    spec = study.models[model]
    offset = 0 if study.prevalence is None else sampling_offset(study, _event_rate(pool, site))
    if pool == training or not spec.learns:
        yield from (for_pool(own, spec, offset, offset) for own, _ in _trained(model, training, claimed, site))
        return
    for own in (claimed, claimed.model_copy(update={"recalibration": claimed.recalibration[:-1]})):
        if sums := site.totals.of(Vouch(part=training, model=model, fitted=own)):
            yield for_pool(own, spec, offset, sampling_offset(study, EventRate(sums.events, sums.patients)))


def _trained(model: str, part: Part, claimed: Fitted, site: Participation) -> Iterator[_Trained]:
    """What the training of this part can have ended in."""
    spec = site.fits.spec(model, ModelSpec)
    for own, rate in _fitted(model, part, claimed, site):
        if spec.recalibrate == "isotonic":  # from other sites' open groups, so only its form can be checked
            steps = claimed.recalibration[len(own.recalibration) :][:1]
            yield from ((own.recalibrated(step), None) for step in steps if step.method == "isotonic")
        elif not spec.ends_in_recalibration:
            yield own, rate
        elif isinstance(followed := site.fits.at_maximum(model, part, "recalibration"), FollowedRecalibration):
            scored = followed.recalibrating
            yield own.recalibrated(scored.result(followed.fit)), rate or EventRate(scored.events, scored.patients)


def _fitted(model: str, part: Part, claimed: Fitted, site: Participation) -> Iterator[_Trained]:
    """The same, before any recalibration."""
    spec = site.study.models[model]
    if isinstance(spec, PublishedSpec) and spec.recalibrate != "closed test":
        yield spec.model.fitted(), None
        return
    yield from _result(model, part, site, "final")
    yield from _result(model, part, site, "fallback")
    if isinstance(spec, PublishedSpec):
        yield from _updates(model, spec, part, site)
    elif isinstance(spec, RegressionSpec) and spec.stepwise:
        terms = claimed.equation.selected_terms()  # those that only an offset has come last
        for fixed in range(1 + min(len(spec.offset.coefficients) if spec.offset else 0, len(terms))):
            yield from _result(model, part, site, "selection", *terms[: len(terms) - fixed])


def _updates(model: str, spec: PublishedSpec, part: Part, site: Participation) -> Iterator[_Trained]:
    """The original has learned nothing from the part, so it counts as fitted to all training patients."""
    for method in METHODS:
        if isinstance(followed := site.fits.at_maximum(model, part, "update", method), FollowedUpdate):
            learned_from = site.run.parts.all_training if method == "original" else part
            scaling = site.fits.screened(model, learned_from, site.fits.inputs(model).terms)
            yield updated(spec.model.fitted(), followed.fit), EventRate(scaling.events, scaling.patients)


def _result(model: str, part: Part, site: Participation, *purpose: str | float) -> Iterator[_Trained]:
    if isinstance(followed := site.fits.at_maximum(model, part, *purpose), FollowedRegression | FollowedLkb):
        with suppress(DepartureError):  # a fit that a later one replaced has no baseline
            if fitted := followed.model() if isinstance(followed, FollowedLkb) else site.fits.model(followed):
                yield fitted, EventRate(followed.scaling.events, followed.scaling.patients)


def _training_rate(model: str, site: Participation) -> EventRate:
    """A published model knows only the patients that it was recalibrated on, who may be weighted for censoring."""
    everyone = site.run.parts.all_training
    final = site.fits.at_maximum(model, everyone, "recalibration")
    if isinstance(final, FollowedRecalibration) and not final.recalibrating.learned:
        return EventRate(final.recalibrating.events, final.recalibrating.patients)
    return _event_rate(everyone, site)


def _event_rate(pool: Part, site: Participation) -> EventRate:
    sums = replayed(site.fits.totals.total(CountOutcomes(part=pool)))
    return EventRate(sums.events, sums.patients)


def _require(claimed: Fitted, certified: Iterable[Fitted]) -> None:
    if content_digest(claimed) not in map(content_digest, certified):
        raise _no_fit_gave()


def _no_fit_gave() -> DepartureError:
    return DepartureError("it sent a model that is not in the study, and that no fit for these patients gave")
