"""Predictors, and the variables that a study declares."""

import unicodedata
from collections import Counter
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.errors import suggest
from fedntcp_common.io.settings import Settings

MAX_LEVELS = 1000

DoseConvention = Literal["eqd2", "physical"]
SetAside = Literal["nobody", "by_count", "by_outcome"]
"""Whom a site leaves out of a variable's summaries, to hide the few patients who have no value.

It picks at random until `min_count` patients are left out, or until `min_count` of each outcome are.
"""


class Predictor(NamedTuple):
    """A clinical column, or `<structure>.<metric>`. Only the latter has a dose convention."""

    name: str
    dose: DoseConvention | None = None


def predictor(name: str, dose: DoseConvention) -> Predictor:
    """The predictor that `name` stands for in a model with this dose convention.

    A name that only resembles a dose metric may be a column at the sites (`ct.volume`, `pet.mean`), so it counts as
    clinical. A site that has no such column suggests the metric.
    """
    try:
        return Predictor(name, dose if parse_feature(name) else None)
    except ValueError:
        return Predictor(name)


def normalised_code(text: str) -> str:
    """What is left of a code when letter case, spacing and the spelling of a number are set aside."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    whole, _, decimals = text.replace(",", ".").partition(".")
    # Three zeros could be thousands.
    return whole if whole.removeprefix("-").isdecimal() and decimals in ("0", "00") else text


def _as_code(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


Code = Annotated[str, BeforeValidator(_as_code)]
"""Text, which may be typed as a bare number."""


Label = Annotated[str, Field(min_length=1, max_length=120)]


class Variable(Settings):
    """A `[variables.<name>]` table of a study. The first of `levels` is the reference."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    merge: dict[Code, tuple[Code, ...]] = Field(default_factory=dict, exclude_if=lambda merge: not merge)
    """For a level, the codes in the sites' tables that it stands for."""
    levels: tuple[Code, ...] | None = Field(default=None, max_length=MAX_LEVELS)
    label: Label | None = Field(default=None, exclude_if=lambda label: label is None)
    """Its name in the report."""
    level_labels: dict[Code, Label] = Field(default_factory=dict, exclude_if=lambda labels: not labels)
    per: float | None = Field(default=None, gt=0, allow_inf_nan=False, exclude_if=lambda per: per is None)
    """The report gives its effect for a rise of so many units."""

    @field_validator("levels")
    @classmethod
    def _merged(cls, levels: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
        """They may be listed as the tables have them. A merged level then takes the place of its first."""
        merge = info.data.get("merge")
        if not (levels and merge):
            return levels
        meaning = {normalised_code(code): level for level, codes in merge.items() for code in codes}
        return tuple(dict.fromkeys(meaning.get(normalised_code(level), level) for level in levels))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest], in that order")
        if self.levels is not None:
            if self.range or self.unit:
                raise ValueError("a variable has either levels, or a unit and a range. Remove one")
            if len(self.levels) < 2 or len({normalised_code(level) for level in self.levels} - {""}) < len(self.levels):
                raise ValueError("levels must list two or more names that differ by more than letter case")
            if self.per:
                raise ValueError("per is for a number, and this variable has levels. Remove it")
        if self.merge and not self.levels:
            raise ValueError("merge joins levels, so list them: levels = [...]")
        for level in (level for level in self.merge if level not in (self.levels or ())):
            raise ValueError(f"merge: neither '{level}' nor a code that it joins is in levels. Add it there")
        codes = Counter(map(normalised_code, chain(*({level, *own} for level, own in self.merge.items()))))
        for code in (code for code, count in codes.items() if count > 1 or not code):
            raise ValueError(f"merge: '{code}' is empty or listed twice. Give each code to one level")
        for level in set(self.level_labels).difference(self.levels or ()):
            raise ValueError(f"level_labels: '{level}' is not one of its levels. {suggest(level, self.levels or ())}")
        return self

    @property
    def codes(self) -> dict[str, str]:
        """What a table may hold, each with its level."""
        return {code: level for level in self.levels or () for code in (level, *self.merge.get(level, ()))}

    def code_index(self, code: str) -> int:
        """Like `level_index`, for a merged code too."""
        levels = (level for level, codes in self.merge.items() if normalised_code(code) in map(normalised_code, codes))
        return self.level_index(next(levels, code))

    def level_index(self, level: str) -> int:
        """Raises ValueError, with the nearest level, for a name that is none."""
        folded = [normalised_code(known) for known in self.levels or ()]
        if normalised_code(level) not in folded:
            raise ValueError(f"'{level}' is not a level. {suggest(level, self.levels or ())}")
        return folded.index(normalised_code(level))
