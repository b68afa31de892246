"""A study's `include`: the criteria that a patient must meet, such as `age>=18` or `subsite=oropharynx|larynx`."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.variables.declarations import Predictor, Variable, predictor
from fedntcp_common.variables.terms import MAX_TERM_LENGTH, parse_term

MAX_CRITERIA = 50

_CRITERION = re.compile(r"([^<>=!≤≥≠]+)(<=|>=|!=|==|[<>=≤≥≠])(.+)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)
_SIGNS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FORM = "Write one comparison in each entry, such as 'age>=18', 'stage!=IV' or 'subsite=oropharynx|larynx'"


@dataclass(frozen=True)
class Criterion:
    text: str
    name: str
    sign: str
    values: tuple[str, ...]
    """Numbers or levels, as they were written. Only `=` and `!=` can have several."""

    @property
    def predictor(self) -> Predictor:
        return predictor(self.name, "eqd2")

    @property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.values))

    def is_met(self, values: Floats, variable: Variable) -> Bools:
        """Of numbers, or of the indices of the variable's levels. What it gives for NaN has no meaning."""
        limits = np.array([variable.level_index(own) if variable.levels else float(own) for own in self.values])
        equal = np.isclose(values[:, None], limits, rtol=1e-12, atol=0).any(axis=1)  # a unit was perhaps converted
        if self.sign in _ORDERS:
            return np.asarray(_ORDERS[self.sign](np.where(equal, limits[0], values), limits[0]))
        return np.asarray(equal ^ (self.sign == "!="))


def parse_criterion(text: str, variables: Mapping[str, Variable]) -> Criterion:
    """Raises ValueError with the cause and the remedy."""
    if len(text) > MAX_TERM_LENGTH:
        raise ValueError(f"a criterion has more than {MAX_TERM_LENGTH} characters. Merge levels under [variables]")
    if not (match := _CRITERION.fullmatch(text.strip())) or not parse_term(match[1]).is_plain:
        raise ValueError(f"'{text}' is no criterion. {_FORM}")
    name, sign, value = match[1].strip(), _SIGNS.get(match[2], match[2]), match[3].strip()
    variable = variables.get(name, Variable())
    if value in (variable.levels or ()):
        return Criterion(text, name, sign, (value,))
    values = tuple(own.strip().strip("'\"") for own in re.split(r"[|,]|\sor\s", value))
    criterion = Criterion(text, name, sign, values)
    if not all(values) or (sign in _ORDERS and len(values) > 1):
        raise ValueError(f"'{text}' is no criterion. {_FORM}. A number has a decimal point")
    if variable.levels:
        try:
            criterion.is_met(np.zeros(0), variable)
        except ValueError as error:
            raise ValueError(f"in '{text}', {error}") from None
    elif re.search(r"[<>=≤≥≠&]|\sand\s", value):
        raise ValueError(f"'{text}' is no criterion. {_FORM}")
    elif re.search(r"(^|[\s|,])\d+,\d", value):
        raise ValueError(f"in '{text}', the comma is ambiguous. Write 1.5 for a decimal, and 1|5 for two values")
    elif not criterion.is_numeric and (sign in _ORDERS or variable.unit or variable.range or criterion.predictor.dose):
        raise ValueError(
            f"in '{text}', '{value}' is not a number. Write a number without its unit or, for categories, list them "
            f"in order: [variables.{name}] levels = [...]"
        )
    return criterion
