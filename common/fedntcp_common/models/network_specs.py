"""The study-file kinds `densenet40` and `rcnn`. Their defaults are the papers'."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from fedntcp_common.dosimetry.map_definition import Channel, MapDefinition, Structures, VoxelSize
from fedntcp_common.io.lists import listed
from fedntcp_common.io.settings import AnyCase, Candidates
from fedntcp_common.io.wire import Message
from fedntcp_common.models.base import TERM_CHECK_REQUESTS, ModelSpec, screening_requests, times
from fedntcp_common.models.network import DoseScale
from fedntcp_common.networks.definition import Architecture, Width
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import DistinctNames, Inputs, distinct_terms
from fedntcp_common.variables.terms import with_wildcards_expanded

MAX_CANDIDATES = 256

_AlongEachAxis = BeforeValidator(lambda mm: mm if isinstance(mm, list | tuple) else [mm] * 3)
_Side = Annotated[float, Field(ge=16, le=600)]
Box = Annotated[tuple[_Side, _Side, _Side], _AlongEachAxis]
Voxel = Annotated[tuple[VoxelSize, VoxelSize, VoxelSize], _AlongEachAxis]
Dropouts = Candidates[Annotated[float, Field(ge=0, lt=1)]]
Decays = Candidates[Annotated[float, Field(ge=0, le=1)]]
Optimiser = Annotated[Literal["adam", "sgd"], AnyCase]
Rounds = Annotated[int, Field(ge=1, le=2000)]
Patience = Annotated[int, Field(ge=0)]
Degrees = Annotated[float, Field(ge=0, le=45)]
Zoom = Annotated[float, Field(ge=0, le=0.5)]
Shift = Annotated[float, Field(ge=0, le=30)]
Share = Annotated[float, Field(gt=0, le=1)]


class Recipe(Message):
    """One candidate of the grid search."""

    dropout: float
    learning_rate: float
    batch_size: int
    weight_decay: float
    epochs: int | None


class NetworkSpec(ModelSpec):
    default_length: ClassVar[dict[str, int]]

    kind: Literal["densenet40", "rcnn"]
    structures: Structures
    box_mm: Box
    voxel_mm: Voxel
    dose: Annotated[DoseConvention, AnyCase] = "eqd2"
    dose_scale_gy: DoseScale | Literal["training"] = 80.0
    width: Width = 1.0

    optimiser: Optimiser
    learning_rate: Candidates[Annotated[float, Field(gt=0)]] = (0.001,)
    batch_size: Candidates[Annotated[int, Field(ge=1, le=256)]]
    weight_decay: Decays
    dropout: Dropouts
    epochs: Candidates[Annotated[int, Field(ge=1, le=100_000)]] | None = None
    iterations: int | None = Field(default=None, ge=1, le=10**7)
    """Optimiser steps, over all sites together."""
    decay_after: Share
    """The share of the rounds after which the learning rate is divided by 10."""
    oversample: bool

    max_rounds: Rounds
    """A round is one epoch, or as many as it takes to stay within this number."""
    fedprox: float = Field(default=0.0, ge=0, le=10)
    patience: Patience
    precision: Annotated[Literal["auto", "float32"], AnyCase] = "auto"

    rotation_degrees: Degrees
    zoom: Zoom
    flip: bool
    crop_mm: Shift

    @model_validator(mode="before")
    @classmethod
    def _has_a_length(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("epochs") is None and table.get("iterations") is None:
            return table | cls.default_length
        return table

    @field_validator("structures", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("dose_scale_gy", mode="before")
    @classmethod
    def _a_dose_or_training(cls, scale: Any) -> Any:
        if isinstance(scale, str) and (scale := scale.strip().casefold()) != "training":
            raise ValueError("must be a number of Gy without quotes, or 'training'")
        return scale

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if self.epochs and self.iterations:
            raise ValueError("'epochs' and 'iterations' both say how long to train. Remove one")
        if (count := math.prod(map(len, self._grids()))) > MAX_CANDIDATES:
            raise ValueError(f"the lists make {count} candidates, and the limit is {MAX_CANDIDATES}. Shorten them")
        try:
            self._architecture(self.names)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    @property
    def channels(self) -> tuple[Channel, ...]:
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...]:
        """Of the predictors that join the image features."""
        return ()

    def architecture(self, variables: Mapping[str, Variable]) -> Architecture:
        return self._architecture(distinct_terms(self.names, variables))

    def _architecture(self, terms: tuple[str, ...]) -> Architecture:
        x, y, z = (round(box / voxel) for box, voxel in zip(self.box_mm, self.voxel_mm, strict=True))
        dx, dy, dz = (round(self.crop_mm / voxel) for voxel in self.voxel_mm)
        maps = {"structures": self.structures, "channels": self.channels, "dose": self.dose, "voxel_mm": self.voxel_mm}
        definition = MapDefinition.model_validate(maps | {"size": (x, y, z), "margin": (dx, dy, dz)})
        return Architecture(kind=self.kind, width=self.width, maps=definition, terms=terms)

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        return self.architecture(variables).inputs()

    def recipes(self) -> list[Recipe]:
        names = ("dropout", "learning_rate", "batch_size", "weight_decay", "epochs")
        combinations = dict.fromkeys(product(*self._grids()))
        return [Recipe.model_validate(dict(zip(names, values, strict=True))) for values in combinations]

    def schedule(self, recipe: Recipe, samples: float) -> list[int]:
        """The epochs of each round, where an epoch over all sites has so many samples."""
        epochs = recipe.epochs or math.ceil((self.iterations or 1) * recipe.batch_size / samples)
        rounds = min(epochs, self.max_rounds)
        return [epochs * (n + 1) // rounds - epochs * n // rounds for n in range(rounds)]

    @property
    def averaging(self) -> str:
        return f"FedProx (μ = {self.fedprox:g})" if self.fedprox else "federated averaging"

    def method(self) -> Iterator[str]:
        """The report puts these between its sentences on the fit that ran."""
        yield f"The optimiser was {'Adam' if self.optimiser == 'adam' else 'stochastic gradient descent'}."
        if self.decay_after < 1:
            yield f"The learning rate was set to fall tenfold after {self.decay_after:.0%} of the rounds."
        augmentations = {
            f"rotation of up to {self.rotation_degrees:g}°": self.rotation_degrees,
            f"zoom of up to {self.zoom:.0%}": self.zoom,
            "left-right flips": self.flip,
            f"shifts of up to {self.crop_mm:g} mm, rounded to whole voxels": self.crop_mm,
        }
        if used := [text for text, amount in augmentations.items() if amount]:
            yield f"The maps were augmented by {listed(used)}."

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        """Twice what one run takes, so that a study that loses a site or its checkpoints can start again once."""
        recipes = self.recipes()
        tunings = inner_folds if len(recipes) > 1 else 0
        rounds = [len(self.schedule(recipe, samples=1)) for recipe in recipes]
        steps = max(rounds) + tunings * sum(rounds)
        fits = 1 + tunings * len(recipes)
        checks = steps if self.patience else fits
        preparations = {"moments": 2, "dose_bound": int(self.dose_scale_gy == "training")}
        once = times(1, {"network_step": steps, "loss": checks}) + times(1 + tunings, preparations)
        if self.kind == "densenet40":
            once["network_statistics"] = checks
        return times(2, once)

    def requests_per_study(self, terms: int) -> Counter[str]:
        return times(2, Counter(network_speed=1) + TERM_CHECK_REQUESTS + screening_requests(terms))

    def _grids(self) -> list[tuple[float | None, ...]]:
        return [self.dropout, self.learning_rate, self.batch_size, self.weight_decay, self.epochs or (None,)]


class DenseNetSpec(NetworkSpec):
    """Humbert-Vidan et al.: DN40 on the masked dose, or mDN40 where `predictors` joins clinical variables to it."""

    default_length = {"epochs": 100}  # noqa: RUF012

    kind: Literal["densenet40"]
    predictors: DistinctNames = ()
    contours: bool = Field(default=False, exclude_if=lambda contours: not contours)
    """A second channel. In the masked dose alone, a large organ looks much like a high dose."""
    structures: Structures = ("Bone_Mandible",)
    box_mm: Box = (160.0, 160.0, 160.0)
    voxel_mm: Voxel = (2.5, 2.5, 2.5)
    optimiser: Optimiser = "adam"
    batch_size: Candidates[Annotated[int, Field(ge=2, le=256)]] = (10,)
    weight_decay: Decays = (0.001,)
    dropout: Dropouts = (0.6,)
    decay_after: Share = 1.0
    oversample: bool = False
    max_rounds: Rounds = 300
    patience: Patience = 0
    rotation_degrees: Degrees = 5.73
    zoom: Zoom = 0.2
    flip: bool = False
    crop_mm: Shift = 0.0

    @property
    def channels(self) -> tuple[Channel, ...]:
        return ("masked_dose", "contours") if self.contours else ("masked_dose",)

    @property
    def names(self) -> tuple[str, ...]:
        return with_wildcards_expanded(self.predictors)


class RcnnSpec(NetworkSpec):
    """Men et al.: a residual network on CT, dose and contours."""

    default_length = {"iterations": 100_000}  # noqa: RUF012

    kind: Literal["rcnn"]
    without: Annotated[Literal["ct", "dose", "contours"] | None, AnyCase] = None
    """The body outline takes this input's place."""
    structures: Structures = ("Parotids", "Glnd_Submands")
    box_mm: Box = (224.0, 224.0, 80.0)
    voxel_mm: Voxel = (2.0, 2.0, 5.0)
    optimiser: Optimiser = "sgd"
    batch_size: Candidates[Annotated[int, Field(ge=1, le=256)]] = (1,)
    weight_decay: Decays = (0.00005,)
    dropout: Dropouts = (0.0,)
    decay_after: Share = 0.5
    oversample: bool = True
    max_rounds: Rounds = 100
    patience: Patience = 100
    rotation_degrees: Degrees = 10.0
    zoom: Zoom = 0.0
    flip: bool = True
    crop_mm: Shift = 6.0

    @property
    def channels(self) -> tuple[Channel, ...]:
        inputs: tuple[Channel, ...] = ("ct", "dose", "contours")
        return tuple("body" if name == self.without else name for name in inputs)
