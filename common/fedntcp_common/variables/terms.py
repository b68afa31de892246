"""Terms: a predictor as a model uses it, such as `age`, `sqrt(Parotid_L.Dmean)`, `age>=65` or `sex=M`."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedntcp_common.dosimetry.features import cluster_metrics
from fedntcp_common.io.errors import suggest
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention, Predictor, Variable, predictor

TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "sqrt": np.sqrt,
    "log": np.log,
    "log1p": np.log1p,
    "square": np.square,
}
MAX_TERM_LENGTH = 200
EACH_GLAND = "_Each."
"""As in `Parotid_Each.Dmean`: the model sees one row for the left gland and one for the right."""

_TRANSFORMED = re.compile(rf"({'|'.join(TRANSFORMS)})\((.+)\)")
_AT_LEAST = re.compile(r"(.+)>=\s*(-?\d+(?:\.\d+)?)")
_ALL_CLUSTERS = re.compile(r"(.+)\.cluster([123])_\*")
_LEVEL = re.compile(r"([^=<>]+)=(.+)")


@dataclass(frozen=True)
class Term:
    name: str
    transform: str | None = None
    at_least: float | None = None
    level: str | None = None

    @property
    def is_plain(self) -> bool:
        return self == Term(self.name)

    @property
    def is_indicator(self) -> bool:
        return self.at_least is not None or self.level is not None

    def predictor(self, dose: DoseConvention) -> Predictor:
        return predictor(self.name, dose)

    def evaluate(self, values: Floats, variables: Mapping[str, Variable]) -> Floats:
        """Not finite where a transform is undefined."""
        if self.transform:
            with np.errstate(all="ignore"):
                return TRANSFORMS[self.transform](values)
        if self.at_least is not None:
            return (values >= self.at_least).astype(float)
        if self.level is not None:
            return np.asarray(values == levels_of(self.name, variables).index(self.level), float)
        return values


@lru_cache(maxsize=4096)
def parse_term(text: str) -> Term:
    if not text.strip() or len(text) > MAX_TERM_LENGTH:
        raise ValueError(f"a predictor's name must have 1 to {MAX_TERM_LENGTH} characters")
    if match := _TRANSFORMED.fullmatch(text):
        return Term(match[2].strip(), transform=match[1])
    if match := _AT_LEAST.fullmatch(text):
        return Term(match[1].strip(), at_least=float(match[2]))
    if match := _LEVEL.fullmatch(text):
        return Term(match[1].strip(), level=match[2].strip())
    return Term(text.strip())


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


def expand(text: str, variables: Mapping[str, Variable]) -> tuple[str, ...]:
    """The terms that a predictor adds to a model: itself, or an indicator of each level but the reference."""
    term = parse_term(text)
    levels = levels_of(term.name, variables)
    if term.level is not None:
        if not levels:
            raise ValueError(f"'{text}' names a level, so list the levels: [variables.{term.name}] levels = [...]")
        if term.level not in levels:
            raise ValueError(f"'{term.level}' is not a level of '{term.name}'. {suggest(term.level, levels)}")
    elif levels:
        if not term.is_plain:
            raise ValueError(f"'{term.name}' has levels, not numbers, so '{text}' has no meaning. Use '{term.name}'")
        return tuple(f"{term.name}={level}" for level in levels[1:])
    return (text,)


def expand_all(texts: Iterable[str], variables: Mapping[str, Variable]) -> tuple[str, ...]:
    return tuple(term for text in texts for term in expand(text, variables))
