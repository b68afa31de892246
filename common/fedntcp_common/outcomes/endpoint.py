"""A study's endpoint: which columns hold the outcome, and what counts as an event."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.io.errors import suggest
from fedntcp_common.io.settings import Settings
from fedntcp_common.outcomes.time_units import months_in, time_in_words
from fedntcp_common.variables.declarations import Label, Variable

Family = Literal["binary", "time to event", "ordinal"]
MOST_GRADES = 20


def _unset(value: object) -> bool:
    return not value


class Endpoint(Settings):
    """The table form of a study's `outcome`.

    Who is included never depends on the outcome, unless `keep_early_events` says so: keeping the patients who had an
    event before they were lost, while dropping those who had none, inflates the event rate.
    """

    column: str | None = None
    worst_of: tuple[str, ...] = ()
    """Visits, earliest first. An event at any of them counts."""
    required: tuple[str, ...] | None = None
    """The visits that a patient must have attended. By default, all."""
    min_grade: float | str | None = None
    """The lowest grade or level that is an event. Without it, the columns hold 0 and 1."""
    follow_up: str | None = None
    """The column with the months from the end of radiotherapy to the last assessment."""
    min_follow_up_months: float | None = Field(default=None, gt=0, le=600)
    onset: str | None = None
    """The column with the months to the event. With it, only events within `min_follow_up_months` count."""
    keep_early_events: bool = False
    ordinal: bool = Field(default=False, exclude_if=_unset)
    """Models see each grade. `min_grade` is then the one that the verdict uses."""
    time: str | None = Field(default=None, exclude_if=_unset)
    """The column with the time to the first event of either kind, or else to the last contact."""
    event: str | None = Field(default=None, exclude_if=_unset)
    """The column with 0 for censored, 1 for the event and 2 for a competing event."""
    horizon: float | None = Field(default=None, gt=0, exclude_if=_unset)
    """The time by which the risk is predicted and judged, in the unit of `time`."""
    label: Label | None = Field(default=None, exclude_if=lambda label: label is None)
    """Its name in the report."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.time or self.event or self.horizon:
            if not (self.time and self.event and self.horizon) or self.time == self.event:
                raise ValueError('a time to event needs time = "a column", event = "another column" and a horizon')
            for key in self.model_dump(exclude_defaults=True).keys() - {"time", "event", "horizon", "label"}:
                raise ValueError(f"'{key}' is not for a time to event. Remove it")
            return self
        if self.ordinal and (self.onset or self.keep_early_events):
            raise ValueError("onset and keep_early_events are for a yes/no outcome. Remove them, or ordinal")
        if bool(self.column) == bool(self.worst_of):
            raise ValueError('give either column = "name", or worst_of = ["first visit", "second visit"]')
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("names the same column twice. Remove one")
        for visit in self.required or ():
            if visit not in self.visits:
                raise ValueError(f"the required visit '{visit}' is not in worst_of. {suggest(visit, self.visits)}")
        if (self.follow_up is None) != (self.min_follow_up_months is None):
            raise ValueError("follow_up (a column, in months) and min_follow_up_months go together. Give both")
        if self.follow_up is None and self.onset is not None:
            raise ValueError("onset needs follow_up and min_follow_up_months. Add them")
        if self.follow_up is None and not self.required_visits:
            raise ValueError(
                "with no required visit and no follow_up, short follow-up would count as no toxicity. Require one"
            )
        if not isinstance(self.min_grade, str | None) and self.min_grade <= 0:
            raise ValueError("min_grade must be above 0, or every patient has an event")
        return self

    @property
    def family(self) -> Family:
        return "time to event" if self.time else "ordinal" if self.ordinal else "binary"

    @property
    def visits(self) -> tuple[str, ...]:
        return (self.column,) if self.column else self.worst_of

    @property
    def required_visits(self) -> tuple[str, ...]:
        return self.visits if self.required is None else self.required

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the endpoint reads. None of them may be a predictor."""
        return (*self.visits, *filter(None, (self.follow_up, self.onset, self.time, self.event)))

    def check(self, variables: Mapping[str, Variable]) -> None:
        """Raises ValueError where the study's declarations do not fit."""
        self.time_unit(variables)
        self.other_grades(variables)
        for visit in self.visits:
            self.threshold(visit, variables)
        if len(variables.get(self.event or "", Variable()).levels or ()) > 3:
            raise ValueError(f"the levels of '{self.event}' must be: censored, the event, and a competing event")

    def time_unit(self, variables: Mapping[str, Variable]) -> str | None:
        """Raises ValueError for a declaration that is not of a time."""
        declared = variables.get(self.time or "", Variable())
        if declared.levels:
            raise ValueError(f"'{self.time}' is the time to the event, so it has no levels. Remove them")
        if declared.unit:
            months_in(declared.unit)
        return declared.unit

    def grades(self, variables: Mapping[str, Variable]) -> range:
        """Of an ordinal outcome; with levels, their places. Raises ValueError for a scale that has none."""
        scale, *others = {(own.levels, own.range) for own in (variables.get(v, Variable()) for v in self.visits)}
        lowest, highest = (0, len(scale[0]) - 1) if scale[0] else scale[1] or GRADE_RANGE
        grades = range(math.ceil(lowest), math.floor(highest) + 1)
        if others or not 2 <= len(grades) <= MOST_GRADES:
            raise ValueError(f"an ordinal outcome needs one scale for all visits, with 2 to {MOST_GRADES} grades")
        return grades

    def verdict_grade(self, variables: Mapping[str, Variable]) -> int:
        """The one of `grades` that `min_grade` stands for. Without it, any grade above the lowest is an event."""
        return math.ceil(self.threshold(self.visits[0], variables))

    def other_grades(self, variables: Mapping[str, Variable]) -> tuple[int, ...]:
        """The further grades at which a model can be judged."""
        grades = self.grades(variables)[1:] if self.ordinal else ()
        return tuple(grade for grade in grades if grade != self.verdict_grade(variables))

    def grade_name(self, grade: int, variables: Mapping[str, Variable]) -> str:
        levels = variables.get(self.visits[0], Variable()).levels
        return levels[grade] if levels else str(grade)

    def threshold(self, visit: str, variables: Mapping[str, Variable]) -> float:
        """The lowest value of a visit that is an event; for a visit with levels, the index of the level.

        Raises ValueError where `min_grade` does not fit the study's declaration of the visit.
        """
        variable = variables.get(visit, Variable())
        if self.ordinal and self.min_grade is None:
            return self.grades(variables)[1]
        if variable.levels:
            if self.min_grade is None and len(variable.levels) > 2:
                raise ValueError(f"'{visit}' has more than two levels. Give min_grade, the lowest that is an event")
            if self.min_grade is None:
                return 1
            if (index := variable.level_index(str(self.min_grade))) == 0:
                raise ValueError(f"min_grade is the first level of '{visit}', so every patient has an event")
            return index
        if isinstance(self.min_grade, str):
            raise ValueError(f"min_grade is text, so [variables.{visit}] needs levels, mildest first. Add them")
        lowest, highest = variable.range or GRADE_RANGE
        if self.min_grade is not None and not lowest < self.min_grade <= highest:
            raise ValueError(
                f"min_grade must be above {lowest:g} and at most {highest:g}. "
                f"For another scale, declare its range under [variables.{visit}]"
            )
        return 1 if self.min_grade is None else self.min_grade


GRADE_RANGE = (0.0, 5.0)
"""Holds for a grade with no declared range, so that a 9 or 99 for 'not assessed' is never an event."""


def as_endpoint(outcome: str | Endpoint) -> Endpoint:
    return Endpoint(column=outcome) if isinstance(outcome, str) else outcome


def describe_outcome(outcome: str | Endpoint, variables: Mapping[str, Variable] = MappingProxyType({})) -> str:
    """The endpoint in plain words, for the approval screen and the report."""
    endpoint = as_endpoint(outcome)
    if endpoint.horizon:
        by = time_in_words(endpoint.horizon, endpoint.time_unit(variables))
        return f"{endpoint.event} by {by}, with follow-up in {endpoint.time}"
    text = endpoint.column or f"any of {', '.join(endpoint.worst_of)}"
    if isinstance(endpoint.min_grade, str):
        text = f"'{endpoint.min_grade}' or worse in {text}"
    elif endpoint.min_grade is not None:
        text = f"grade {endpoint.min_grade:g} or worse in {text}"
    if endpoint.ordinal:
        text = f"the grade in {endpoint.column or 'the worst of ' + ', '.join(endpoint.worst_of)}"
        text += f", judged at grade {endpoint.grade_name(endpoint.verdict_grade(variables), variables)} or worse"
    if endpoint.onset:
        text += f" within {endpoint.min_follow_up_months:g} months"
    conditions = []
    if endpoint.worst_of and endpoint.required_visits:
        every = set(endpoint.required_visits) == set(endpoint.visits)
        conditions.append(f"{'every visit' if every else ' and '.join(endpoint.required_visits)} recorded")
    if endpoint.follow_up:
        conditions.append(f"at least {endpoint.min_follow_up_months:g} months of follow-up")
    if conditions:
        text += f", in patients with {' and '.join(conditions)}"
        text += ", or with an event (which raises the event rate)" if endpoint.keep_early_events else ""
    return text
