"""What a study asks of each site's data: predictors, declared variables and the endpoint."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.settings import Settings

DoseConvention = Literal["eqd2", "physical"]


class Predictor(NamedTuple):
    """A clinical column, or `<structure>.<metric>`. Only the latter has a dose convention."""

    name: str
    dose: DoseConvention | None = None


def predictor(name: str, dose: DoseConvention) -> Predictor:
    """The predictor that `name` stands for in a model with this dose convention."""
    return Predictor(name, dose if "." in name else None)


class Variable(Settings):
    """A `[variables.<name>]` table of a study. The first of `levels` is the reference."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    levels: tuple[str, ...] | None = None


class Endpoint(Settings):
    """The table form of a study's `outcome`."""

    column: str


def describe_outcome(outcome: str | Endpoint) -> str:
    """The endpoint in plain words, for the approval screen and the report."""
    return outcome if isinstance(outcome, str) else outcome.column


@dataclass(frozen=True)
class DataNeeds:
    """Everything that a cohort is built from. Prediction needs no outcome."""

    outcome: str | Endpoint | None
    predictors: tuple[Predictor, ...]
    variables: dict[str, Variable]
    features: FeatureDefinition
