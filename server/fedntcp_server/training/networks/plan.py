"""What training the networks will take, told before it starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from fedntcp_common.io.words import counted
from fedntcp_common.models.network_specs import NetworkSpec, Recipe
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.networks import NetworkSpeed
from fedntcp_common.segmentation.model import SegmentationSpec
from fedntcp_server.federation.consortium import Consortium, Members
from fedntcp_server.results import Pool
from fedntcp_server.training.networks.classifier import passed_term_checks, shared_runs

_PREDICTION_COST = 0.5
"""Of a pass without gradients, beside a training step."""
_HANDLED_BYTES_A_SECOND = 3e8
"""Masking, hashing and storing. The line's own speed is unknown, and is not counted."""


@dataclass(frozen=True)
class _Fit:
    part: Part
    recipe: Recipe


@dataclass(frozen=True)
class _Work:
    """Of one fit."""

    rounds: int
    samples: dict[str, float]
    """For each site, in training steps' worth."""
    transfers: int
    """Of the weights, to or from a site."""


async def training_plan(name: str, parts: Sequence[Part], consortium: Consortium, pool: Pool, one_machine: bool) -> str:
    """`parts` are the training sets of the study's validation. An upper bound where training can stop early."""
    from fedntcp_common.networks.architectures import skeleton

    spec = consortium.study.models[name]
    assert isinstance(spec, NetworkSpec) and pool.n and pool.events
    # A fault must show now, and not after the other networks' days of training.
    await passed_term_checks(name, consortium)
    parameters = sum(p.numel() for p in skeleton(spec.architecture(consortium.study.all_variables)).parameters())
    per_patient = max(1.0, 2 * (pool.n - pool.events) / pool.n) if spec.oversample else 1.0
    passes_per_check = 2 if spec.kind == "densenet40" else 1
    checks = passes_per_check if spec.patience else 0
    fits = []
    for fit in _fits(spec, parts, consortium.study.inner_folds):
        kept = prod(1 - 1 / fold.count for fold in fit.part.folds)
        sizes = {site: kept * _patients(consortium, site) for site in fit.part.sites}
        schedule = spec.schedule(fit.recipe, per_patient * sum(sizes.values()))
        passes = per_patient * sum(schedule) + _PREDICTION_COST * (1 + checks / 2 * len(schedule))
        samples = {site: passes * size for site, size in sizes.items()}
        fits.append(_Work(len(schedule), samples, 2 + (2 + checks) * len(schedule)))
    at_most = bool(spec.patience or len(spec.recipes()) > 1)
    return await _in_words(name, parameters, fits, consortium, one_machine, at_most)


async def segmentation_plan(spec: SegmentationSpec, members: Members, one_machine: bool) -> str:
    from fedntcp_common.segmentation.unet import initial_weights

    parameters = sum(array.size for array in initial_weights(spec.layout, seed=0).values())
    samples = {site: float(spec.rounds * _patients(members, site)) for site in members.training}
    fit = _Work(spec.rounds, samples, 1 + 2 * spec.rounds)
    return await _in_words("segmentation", parameters, [fit], members, one_machine, at_most=False)


async def _in_words(
    name: str, parameters: int, fits: Sequence[_Work], members: Members, one_machine: bool, at_most: bool
) -> str:
    asked = members.training[:1] if one_machine else members.training
    members.federation.activity = f"{name}: checking and timing a trial step"
    speeds = await members.federation.each(NetworkSpeed(part=Part(sites=asked), model=name))
    members.federation.activity = ""
    seconds, traffic = 0.0, Counter[str]()
    for fit in fits:
        moved = 4 * parameters * fit.transfers
        by_site = [
            samples * speeds.get(site, speeds[asked[0]]).sample_s + moved / _HANDLED_BYTES_A_SECOND
            for site, samples in fit.samples.items()
        ]
        seconds += sum(by_site) if one_machine else max(by_site)
        traffic.update(dict.fromkeys(fit.samples, moved))
    computers = "; ".join(
        ("" if one_machine else f"{site}: ") + f"{speed.device}, {speed.precision}, {speed.sample_s:.2g} s a sample"
        for site, speed in speeds.items()
    )
    return (
        f"{name}: {counted(len(fits), 'fit')} of {parameters:,} weights, in "
        f"{'at most ' if at_most else ''}{sum(fit.rounds for fit in fits):,} rounds. "
        f"About {_size(max(traffic.values()))} to and from a site, and {_duration(seconds)} of computing ({computers})."
    )


def _patients(members: Members, site: str) -> int:
    return members.join_replies[site].patients or members.min_count


def _fits(spec: NetworkSpec, parts: Sequence[Part], inner_folds: int) -> Iterator[_Fit]:
    recipes = spec.recipes()
    for outer in parts:
        for part in [outer, *(training for training, _ in outer.split(inner_folds) if spec.recalibrate)]:
            inner = [training for training, _ in part.split(inner_folds)]
            if len(recipes) > 1:
                yield from (_Fit(training, run) for training in inner for run in shared_runs(spec))
            yield _Fit(inner[0] if spec.patience else part, max(recipes, key=lambda recipe: recipe.epochs or 0))


def _size(count: float) -> str:
    unit, size = next((unit, size) for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 0)) if count >= size)
    return f"{count / (size or 1e6):.3g} {unit}"


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
