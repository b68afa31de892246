"""Logistic regression."""

from collections.abc import Iterator
from typing import Literal

from fedntcp_common.models.regression import LinearEquation, RegressionSpec
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients


class LogisticSpec(RegressionSpec):
    kind: Literal["logistic"]

    def description(self) -> str:
        return "logistic regression, with one intercept for all sites"


class LogisticEquation(LinearEquation):
    kind: Literal["logistic"] = "logistic"

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        return self.linear_predictor(patients, dose)

    def formula(self) -> Iterator[str]:
        return self.linear_formula("S")

    def reported_coefficients(self) -> dict[str, float]:
        return {"intercept": self.intercept} | self.coefficients
