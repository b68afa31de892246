"""Terms: a predictor as a model uses it, such as `age`, `sqrt(Parotid_L.Dmean)`, `age>=65` or `sex=M`.

`dose:smoker` is a product of two factors. The spline `rcs(age, 50, 68, 77)` has the terms `age` and
`rcs(age, 50, 68, 77)[1]`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, product

import numpy as np

from fedntcp_common.dosimetry.features import cluster_metrics
from fedntcp_common.io.errors import suggest
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.splines import QUANTILES, spline_column
from fedntcp_common.variables.declarations import DoseConvention, Predictor, Variable, predictor

TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "sqrt": np.sqrt,
    "log": np.log,
    "log1p": np.log1p,
    "square": np.square,
}
MAX_TERM_LENGTH = 200
MAX_FACTORS = 3
EACH_GLAND = "_Each."
"""As in `Parotid_Each.Dmean`: the model sees one row for the left gland and one for the right."""

_TRANSFORMED = re.compile(rf"({'|'.join(TRANSFORMS)})\((.+)\)")
_AT_LEAST = re.compile(r"(.+)>=\s*(-?\d+(?:\.\d+)?)")
_ALL_CLUSTERS = re.compile(r"(.+)\.cluster([123])_\*")
_LEVEL = re.compile(r"([^=<>]+)=(.+)")
_SPLINE = re.compile(r"rcs\((.+?)((?:,\s*-?\d*\.?\d+(?:e[-+]?\d\d?)?\s*)+)\)(?:\[([1-5])\])?")
_TIMES = re.compile(r"(?<=\s):|:(?!\s)")
"""A colon as prose has it, as in `Q1: dry mouth`, is part of a name."""


@dataclass(frozen=True)
class Term:
    """Of an interaction, all but `times` describe the first factor."""

    name: str
    transform: str | None = None
    at_least: float | None = None
    level: str | None = None
    knot_count: int = 0
    knots: tuple[float, ...] = ()
    """Empty until the knots of a spline such as `rcs(age, 4)` have been placed."""
    column: int = 0
    """Which of a spline's non-linear terms it is, from 1. Zero stands for the whole spline."""
    times: tuple["Term", ...] = ()
    """The other factors of an interaction."""

    @property
    def factors(self) -> tuple["Term", ...]:
        """Each is of one variable."""
        return (replace(self, times=()), *self.times) if self.times else (self,)

    @property
    def is_plain(self) -> bool:
        return self == Term(self.name)

    @property
    def is_indicator(self) -> bool:
        return not self.times and (self.at_least is not None or self.level is not None)

    @property
    def is_composite(self) -> bool:
        """An interaction, or a spline or one of its non-linear terms."""
        return bool(self.times or self.knot_count)

    @property
    def linear(self) -> "Term":
        """A factor without its spline."""
        return Term(self.name, self.transform, self.at_least, self.level)

    @property
    def text(self) -> str:
        text = f"{self.transform}({self.name})" if self.transform else self.name
        if self.at_least is not None:
            text += f">={_number(self.at_least)}"
        if self.level is not None:
            text += f"={self.level}"
        if self.knot_count:
            text = f"rcs({text}, {', '.join(map(_number, self.knots or (self.knot_count,)))})"
            text += f"[{self.column}]" if self.column else ""
        return ":".join([text, *(other.text for other in self.times)])

    def predictor(self, dose: DoseConvention) -> Predictor:
        return predictor(self.name, dose)

    def evaluate(self, values: Floats, variables: Mapping[str, Variable]) -> Floats:
        """Of one factor. Not finite where a transform is undefined."""
        assert not self.times, "an interaction needs `term_values`"
        with np.errstate(all="ignore"):
            if self.transform:
                values = TRANSFORMS[self.transform](values)
            if self.column:
                return spline_column(values, self.knots, self.column)
        if self.at_least is not None:
            return (values >= self.at_least).astype(float)
        if self.level is not None:
            return np.asarray(values == levels_of(self.name, variables).index(self.level), float)
        return values


def _number(value: float) -> str:
    return np.format_float_positional(float(value) + 0.0, trim="-")


@lru_cache(maxsize=4096)
def parse_term(text: str) -> Term:
    pieces: list[str] = []
    for piece in _pieces(text):  # a level may hold a colon, so an interaction has its levels last
        if pieces and _LEVEL.fullmatch(pieces[-1]) and "=" not in piece:
            pieces[-1] += f":{piece}"
        else:
            pieces.append(piece)
    first, *others = map(_factor, pieces)
    return replace(first, times=tuple(others))


def _pieces(text: str) -> list[str]:
    return _TIMES.split(text, maxsplit=100)


def _factor(text: str) -> Term:
    if not (text := text.strip()) or len(text) > MAX_TERM_LENGTH:
        raise ValueError(f"a predictor's name must have 1 to {MAX_TERM_LENGTH} characters")
    if text.startswith("rcs("):
        return _spline(text)
    if match := _TRANSFORMED.fullmatch(text):
        return Term(match[2].strip(), transform=match[1])
    if match := _AT_LEAST.fullmatch(text):
        return Term(match[1].strip(), at_least=float(match[2]))
    if match := _LEVEL.fullmatch(text):
        return Term(match[1].strip(), level=match[2].strip())
    return Term(text)


def _spline(text: str) -> Term:
    if not (match := _SPLINE.fullmatch(text)) or (inner := _factor(match[1])).is_indicator or inner.knot_count:
        raise ValueError(
            f"'{text}' is no spline of a number. Write rcs(age, 4) for four knots, or rcs(age, 50, 65, 80)"
        )
    numbers, column = tuple(map(float, match[2].split(",")[1:])), int(match[3] or 0)
    count, knots = (len(numbers), numbers) if numbers[1:] else (numbers[0], ())
    if count not in QUANTILES or column > count - 2 or any(low >= high for low, high in pairwise(knots)):
        raise ValueError(
            f"'{text}': a spline has {min(QUANTILES)} to {max(QUANTILES)} knots. Give their number, or their values in "
            "rising order"
        )
    return replace(inner, knot_count=int(count), knots=knots, column=column)


def factors_of(texts: Iterable[str]) -> tuple[Term, ...]:
    """Of all these terms, each once."""
    return tuple(dict.fromkeys(factor for text in texts for factor in parse_term(text).factors))


def by_reference(texts: Iterable[str]) -> list[list[str]]:
    """Terms that differ only in their levels or thresholds share a reference group: those who have none of them.

    >>> by_reference(["stage=II", "age", "stage=III", "age:stage=II"])
    [['stage=II', 'stage=III'], ['age'], ['age:stage=II']]
    """
    sets: dict[frozenset[Term | str], list[str]] = {}
    for text in texts:
        key = frozenset(own.name if own.is_indicator else own for own in parse_term(text).factors)
        sets.setdefault(key, []).append(text)
    return list(sets.values())


def term_values(text: str, values_of: Callable[[str], Floats], variables: Mapping[str, Variable]) -> Floats:
    """`values_of` takes a variable's name."""
    first, *others = (own.evaluate(values_of(own.name), variables) for own in parse_term(text).factors)
    with np.errstate(all="ignore"):
        return np.asarray(np.prod([first, *others], axis=0)) if others else first


def with_knots(text: str, knots_of: Callable[[Term], tuple[float, ...]]) -> str:
    """A predictor or a term, with other knots for each of its splines."""
    pieces = _pieces(text)
    for at, piece in enumerate(pieces):
        if piece.strip().startswith("rcs("):
            pieces[at] = replace(spline := _factor(piece), knots=knots_of(spline)).text
    return ":".join(pieces)


def with_wildcards_expanded(texts: Iterable[str]) -> tuple[str, ...]:
    """`Parotid_L.cluster1_*` stands for all 60 thresholds."""
    names: list[str] = []
    for text in texts:
        match = _ALL_CLUSTERS.fullmatch(text.strip())
        names += [f"{match[1]}.{metric}" for metric in cluster_metrics(int(match[2]))] if match else [text]
    return tuple(names)


def levels_of(name: str, variables: Mapping[str, Variable]) -> tuple[str, ...]:
    """Empty for a number."""
    return (variables[name].levels or ()) if name in variables else ()


def written_factors(text: str, variables: Mapping[str, Variable]) -> tuple[Term, ...]:
    """Of a predictor as a user wrote it, which may name a level in any place."""
    factors = parse_term(text).factors
    if any(own.level is not None and own.level not in levels_of(own.name, variables) for own in factors):
        return tuple(map(_factor, _pieces(text)))
    return factors


def expand(text: str, variables: Mapping[str, Variable]) -> tuple[str, ...]:
    """The terms that a predictor adds to a model.

    >>> expand("rcs(dose, 30, 50, 62)", {})
    ('dose', 'rcs(dose, 30, 50, 62)[1]')
    >>> expand("stage:dose", {"stage": Variable(levels=("I", "II", "III"))})
    ('dose:stage=II', 'dose:stage=III')
    """
    factors = written_factors(text, variables)
    each = sorted((_expanded(own, variables) for own in factors), key=lambda own: own[0].level is not None)
    if len(each) == 1:
        return (text,) if each[0] == list(factors) else tuple(own.text for own in each[0])
    if len(each) > MAX_FACTORS or np.prod([len(own) for own in each]) > 1000:
        raise ValueError(f"'{text}': an interaction has up to {MAX_FACTORS} factors, and up to 1,000 terms")
    if len({own.name for own in factors}) < len(factors):
        raise ValueError(f"'{text}' has a variable twice. For a curve, use square(...) or rcs(...)")
    return tuple(":".join(own.text for own in combination) for combination in product(*each))


def _expanded(term: Term, variables: Mapping[str, Variable]) -> list[Term]:
    """A factor itself, an indicator of each level but the reference, or the terms of a spline."""
    levels, text = levels_of(term.name, variables), term.text
    if term.level is not None:
        if not levels:
            raise ValueError(f"'{text}' names a level, so list the levels: [variables.{term.name}] levels = [...]")
        if term.level not in levels:
            raise ValueError(f"'{term.level}' is not a level of '{term.name}'. {suggest(term.level, levels)}")
    elif levels:
        if not term.is_plain:
            raise ValueError(f"'{term.name}' has levels, not numbers, so '{text}' has no meaning. Use '{term.name}'")
        return [Term(term.name, level=level) for level in levels[1:]]
    elif term.knot_count and not term.column:
        return [term.linear, *(replace(term, column=column) for column in range(1, term.knot_count - 1))]
    return [term]


def expand_all(texts: Iterable[str], variables: Mapping[str, Variable]) -> tuple[str, ...]:
    return tuple(term for text in texts for term in expand(text, variables))
