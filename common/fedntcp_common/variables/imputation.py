"""Predictors as columns for imputation, and drawing missing values from pooled means and covariances."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.settings import Settings
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.variables.declarations import MAX_LEVELS, DoseConvention, Predictor, Variable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import TRANSFORMS, parse_term

_Scale = Literal["log", "log1p", "sqrt"]
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "sqrt": lambda roots: np.square(np.maximum(roots, 0)),
}
_LEAST_EIGENVALUE = 1e-3
"""Of the correlations. Those of different pairs can come from different sites, and need not fit together."""


def imputable(predictors: Iterable[Predictor]) -> tuple[Predictor, ...]:
    """All but cluster sizes, which come by the hundred and from the images."""
    return tuple(
        p for p in predictors if not (p.dose and (own := parse_feature(p.name)) and own.metric.kind == "cluster")
    )


class Encoded(Settings):
    """A number, on the scale that the models use; or an indicator of each level but the first."""

    name: str
    dose: DoseConvention | None = None
    levels: int | None = Field(default=None, ge=2, le=MAX_LEVELS)
    scale: _Scale | None = None
    range: tuple[float, float] | None = None

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.name, self.dose)

    def columns(self, values: Floats) -> Floats:
        """On a new last axis. A missing value stays NaN."""
        if self.levels:
            return np.where(np.isnan(values)[..., None], np.nan, values[..., None] == np.arange(1, self.levels))
        return (TRANSFORMS[self.scale](values) if self.scale else values)[..., None]

    def drawn(self, means: Floats, sd: float, random: np.random.Generator) -> Floats:
        """Values whose columns have these means."""
        if self.levels:
            chances = np.cumsum(
                np.concatenate([1 - means.sum(axis=-1, keepdims=True), means], axis=-1).clip(0), axis=-1
            )
            return np.asarray((chances < random.random((*means.shape[:-1], 1)) * chances[..., -1:]).sum(axis=-1), float)
        values = random.normal(means[..., 0], sd)
        return np.asarray(
            np.clip(_INVERSES[self.scale](values) if self.scale else values, *(self.range or (-np.inf, np.inf)))
        )


class Encoding(Settings):
    variables: tuple[Encoded, ...]

    @classmethod
    def of(cls, predictors: Sequence[Predictor], inputs: Iterable[Inputs], declared: Mapping[str, Variable]) -> Self:
        used = {(term.name, term.transform) for own in inputs for term in map(parse_term, own.terms)}

        def encoded(name: str, dose: DoseConvention | None) -> Encoded:
            variable = declared.get(name, Variable())
            scale = next((own for own in _INVERSES if (name, own) in used), None)
            limits = variable.range or ((0, 1e15) if dose else None)
            table = {"name": name, "dose": dose, "levels": len(variable.levels or ()) or None}
            return Encoded.model_validate(table | {"scale": scale, "range": limits})

        return cls(variables=tuple(encoded(*own) for own in predictors))

    @cached_property
    def places(self) -> list[slice]:
        """Of each variable's columns."""
        ends = accumulate(((own.levels or 2) - 1 for own in self.variables), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        return self.places[-1].stop if self.variables else 0

    def columns(self, values: Floats) -> Floats:
        """`values` has a variable at each place of its last axis."""
        return np.concatenate([own.columns(values[..., at]) for at, own in enumerate(self.variables)], axis=-1)


class ImputationModel(Encoding):
    """A multivariate normal model of the variables' columns, and of any further ones, such as the outcome's."""

    means: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]
    patients: float = Field(gt=0)
    """About the fewest that a covariance rests on."""

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if len(self.means) < self.width or {len(self.covariance), *map(len, self.covariance)} != {len(self.means)}:
            raise ValueError("means and covariance must have one entry for each column of the variables")
        return self

    def only(self, predictors: Iterable[Predictor]) -> Self:
        wanted = set(predictors)
        kept = [at for at, own in enumerate(self.variables) if own.predictor in wanted]
        columns = [column for at in kept for column in range(self.width)[self.places[at]]]
        return type(self)(
            variables=tuple(self.variables[at] for at in kept),
            means=tuple(self.means[at] for at in columns),
            covariance=tuple(tuple(self.covariance[row][at] for at in columns) for row in columns),
            patients=self.patients,
        )

    def completed(self, values: Floats, random: np.random.Generator, further: Floats | None = None) -> Floats:
        """`values` has shape (imputations, patients, variables), and NaN at the same places in each imputation."""
        values, means = values.copy(), np.array(self.means)
        columns = np.full((*values.shape[:2], len(means)), np.nan)
        columns[..., : self.width] = self.columns(values)
        columns[..., self.width :] = np.nan if further is None else further
        for at, (variable, place) in enumerate(zip(self.variables, self.places, strict=True)):
            rows = np.flatnonzero(np.isnan(values[0, :, at]))
            patterns, pattern_of = np.unique(~np.isnan(columns[0, rows]), axis=0, return_inverse=True)
            for number, known in enumerate(patterns):
                alike = rows[pattern_of == number]
                slopes, sd = self._regression(place, known, len(values), random)
                centred = np.pad(
                    columns[:, alike][..., known] - means[known], ((0, 0), (0, 0), (1, 0)), constant_values=1
                )
                values[:, alike, at] = variable.drawn(means[place] + centred @ slopes, sd, random)
            columns[..., place] = variable.columns(values[..., at])
        return values

    def _regression(self, place: slice, known: Bools, count: int, random: np.random.Generator) -> tuple[Floats, float]:
        """So many draws of the intercepts and slopes of a variable's columns on the known ones, and the residual SD."""
        sds, correlations = self._standardised
        inverse = np.linalg.inv(correlations[np.ix_(known, known)])
        slopes = inverse @ correlations[known, place]
        residuals = np.sqrt(correlations.diagonal()[place] - (slopes * correlations[known, place]).sum(axis=0))
        noise = random.normal(size=(count, 1 + len(slopes), len(residuals))) * residuals / self.patients**0.5
        noise[:, 1:] = (slopes + np.linalg.cholesky(inverse) @ noise[:, 1:]) / np.where(sds > 0, sds, np.inf)[
            known, None
        ]
        return noise * sds[place], float(residuals[0] * sds[place][0])

    @property
    def _standardised(self) -> tuple[Floats, Floats]:
        covariance = np.array(self.covariance)
        sds = np.sqrt(covariance.diagonal().clip(0))
        values, vectors = np.linalg.eigh(np.nan_to_num(covariance / np.outer(*[np.where(sds > 0, sds, np.inf)] * 2)))
        return sds, vectors * values.clip(_LEAST_EIGENVALUE) @ vectors.T
