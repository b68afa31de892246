"""Ordinal regression: the proportional-odds model."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.models.notation import plus
from fedntcp_common.models.regression import LinearEquation, RegressionSpec
from fedntcp_common.outcomes.endpoint import MOST_GRADES, Endpoint, Family
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Patients


class OrdinalSpec(RegressionSpec):
    kind: Literal["ordinal"]
    families: ClassVar[tuple[Family, ...]] = ("ordinal",)

    def description(self) -> str:
        return "ordinal regression (proportional odds), with the same thresholds for all sites"

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return super().requests_per_fit(terms, inner_folds) + Counter(grades_are_rare=1 + inner_folds)


class OrdinalEquation(LinearEquation):
    """logit P(grade >= grades[k]) = linear predictor - thresholds[k]."""

    intercept: float = 0.0
    kind: Literal["ordinal"] = "ordinal"
    grades: tuple[int, ...] = Field(min_length=1, max_length=MOST_GRADES)
    thresholds: tuple[float, ...]
    min_grade: int
    """The one of `grades` that the model's risk is of."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        rising = all(low < high for own in (self.grades, self.thresholds) for low, high in pairwise(own))
        if not (rising and len(self.grades) == len(self.thresholds) and self.min_grade in self.grades):
            raise ValueError("grades and thresholds must be equally long and rise, and min_grade must be among grades")
        return self

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        return self.linear_predictor(patients, dose) - self.thresholds[self.grades.index(self.min_grade)]

    def at_grade(self, grade: int) -> Self | None:
        return self.model_copy(update={"min_grade": grade}) if grade in self.grades else None

    def for_endpoint(self, endpoint: Endpoint, variables: Mapping[str, Variable]) -> Self:
        if endpoint.min_grade is None and not endpoint.ordinal:
            return self
        if (moved := self.at_grade(grade := endpoint.verdict_grade(variables))) is None:
            raise ValueError(f"it has no threshold for grade {grade}. Choose another min_grade for the outcome")
        return moved

    def formula(self) -> Iterator[str]:
        yield from self.linear_formula("L")
        for grade, threshold in zip(self.grades, self.thresholds, strict=True):
            if grade != self.min_grade:
                yield f"# For grade {grade} or worse: S = L {plus(-threshold)}"
        own = self.thresholds[self.grades.index(self.min_grade)]
        yield f"S = L {plus(-own)}  # for grade {self.min_grade} or worse"

    def reported_coefficients(self) -> dict[str, float]:
        return self.coefficients
