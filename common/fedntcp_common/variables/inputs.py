"""What a model sees of the patients: some terms, and perhaps maps."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Annotated, Any, Protocol

from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.io.wire import Message
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention, Predictor, Variable
from fedntcp_common.variables.terms import EACH_GLAND, expand_all, factors_of

MAX_PREDICTORS = 1000


class Inputs(Message):
    """The columns of a design matrix, and for a network its maps."""

    terms: tuple[str, ...]
    dose: DoseConvention
    maps: MapDefinition | None = None

    @property
    def glands(self) -> int:
        """The rows that each patient gives."""
        return 1 + any(EACH_GLAND in term for term in self.terms)

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """Those that the terms are made of, each once."""
        return tuple(dict.fromkeys(factor.predictor(self.dose) for factor in factors_of(self.terms)))

    def only(self, terms: Iterable[str]) -> "Inputs":
        return Inputs(terms=tuple(terms), dose=self.dose)

    def without(self, terms: Container[str]) -> "Inputs":
        return self.only(term for term in self.terms if term not in terms)

    def sides(self) -> tuple["Inputs", ...]:
        """The columns that hold each gland's row."""
        if self.glands == 1:
            return (self,)
        own = (tuple(term.replace(EACH_GLAND, f"_{side}.") for term in self.terms) for side in "LR")
        return tuple(self.model_copy(update={"terms": terms}) for terms in own)


class Patients(Protocol):
    """Some of a site's patients, as a model sees them."""

    def matrix(self, inputs: Inputs) -> Floats:
        """Shape (patients, terms); with a row for each gland, all left glands and then all right ones."""
        ...

    def maps(self, definition: MapDefinition, row: int) -> NDArray[Any]:
        """One patient's, in the definition's stored shape."""
        ...


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"'{name}' is listed twice. Remove one")
    return names


def distinct_terms(predictors: tuple[str, ...], variables: Mapping[str, Variable]) -> tuple[str, ...]:
    return _distinct(expand_all(predictors, variables))


DistinctNames = Annotated[tuple[str, ...], Field(max_length=MAX_PREDICTORS), AfterValidator(_distinct)]
