"""What every model kind provides: settings in the study file, an equation for a patient's logit, and their words."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.io.settings import AnyCase, Settings
from fedntcp_common.models.nca import Nca
from fedntcp_common.outcomes.endpoint import Endpoint, Family
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import DistinctNames, Inputs, Patients, distinct_terms
from fedntcp_common.variables.terms import EACH_GLAND, parse_term, with_wildcards_expanded

TERM_CHECK_REQUESTS = Counter(terms_lack_spikes=1, moments=1)


class Equation(Settings):
    """A fitted or published model's parameters."""

    def terms(self) -> tuple[str, ...]:
        raise NotImplementedError

    def selected_terms(self) -> tuple[str, ...]:
        """Those that a selection chose."""
        return self.terms()

    def maps(self) -> MapDefinition | None:
        return None

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        raise NotImplementedError

    def formula(self) -> Iterator[str]:
        """The lines that work out `S`, the logit, in the report."""
        raise NotImplementedError

    def reported_coefficients(self) -> dict[str, float] | None:
        """For results.json, where the equation has a coefficient for each term."""
        return None

    def endpoint_in_words(self, endpoint: str) -> str:
        """With whatever the equation itself adds to its meaning."""
        return endpoint

    def shifted(self, parameter: str, change: float) -> Self:
        """With a parameter changed. Raises KeyError for a name that it lacks."""
        if not isinstance(value := dict(self)[parameter], float):
            raise KeyError(parameter)
        return self.model_copy(update={parameter: value + change})

    def at_grade(self, grade: int) -> Self | None:
        """For the risk of this grade or worse, if the equation gives it."""
        return None

    def for_endpoint(self, endpoint: Endpoint, variables: Mapping[str, Variable]) -> Self:
        """At a study's horizon or grade. Raises ValueError where the equation has its own, and cannot be moved."""
        return self


class ModelSpec(Settings):
    """A `[models.<name>]` table of a study."""

    recalibrate: Annotated[Literal["intercept", "platt", "isotonic", "closed test"] | None, AnyCase] = None
    families: ClassVar[tuple[Family, ...]] = ("binary", "ordinal")
    """The outcomes that it can be used with. Of an ordinal one, most kinds see only whether `min_grade` was reached."""

    @property
    def learns(self) -> bool:
        """Whether the training sites shape the model at all."""
        return True

    @property
    def ends_in_recalibration(self) -> bool:
        """As a step of its own, after the kind's training."""
        return self.recalibrate not in (None, "closed test")

    @property
    def needs_centroids(self) -> bool:
        return False

    @property
    def is_checked(self) -> bool:
        """Whether a site derives or checks every number of this model's requests. If not, it trusts the coordinator."""
        return False

    @property
    def inner_splits(self) -> int:
        """How many times over a fit can split its training set into inner folds."""
        return 1 + self.ends_in_recalibration

    @property
    def sums_by_outcome(self) -> bool:
        """Whether a term is left out already if it is rare among the patients of one outcome."""
        return False

    def method(self) -> Iterator[str]:
        """Sentences for the report's methods: what the model is, and how these settings have it fitted."""
        raise NotImplementedError

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        """Every term and map that the model may use."""
        raise NotImplementedError

    def fixed_inputs(self) -> tuple[Inputs, ...]:
        """Terms that it uses beside those, without fitting them."""
        return ()

    def whole_dvhs(self) -> tuple[WholeDvh, ...]:
        return ()

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        """The most requests of each kind that one fit can take, tuning included."""
        raise NotImplementedError

    def requests_per_study(self, terms: int) -> Counter[str]:
        """The same for what all its fits share."""
        return Counter()


class PredictorSpec(ModelSpec):
    """A model that learns from a list of predictors."""

    predictors: Annotated[DistinctNames, Field(min_length=1)]
    dose: Annotated[DoseConvention, AnyCase] = "eqd2"
    nca: Nca = None
    takes_composite_terms: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _glands_are_recalibrated(cls, table: Any) -> Any:
        """A fit to single glands sees half of each patient's dose, so the mean of its two logits is far too flat."""
        predictors = table.get("predictors") if isinstance(table, dict) else None
        if isinstance(predictors, list | tuple) and any(EACH_GLAND in str(name) for name in predictors):
            return {"recalibrate": "platt"} | table
        return table

    @property
    def names(self) -> tuple[str, ...]:
        """The predictors, one by one."""
        return with_wildcards_expanded(self.predictors)

    @property
    def needs_centroids(self) -> bool:
        return self.nca is not None

    @property
    def selects(self) -> bool:
        """Whether its predictors are only candidates."""
        return self.nca is not None

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        terms = distinct_terms(self.names, variables)
        for term in () if self.takes_composite_terms and not self.nca else terms:
            if parse_term(term).is_composite:
                raise ValueError(
                    "splines and interactions need a logistic, ordinal, Cox or Weibull model without 'nca'. Remove "
                    f"'{term.partition('[')[0]}'"
                )
        return Inputs(terms=terms, dose=self.dose)

    def requests_per_study(self, terms: int) -> Counter[str]:
        return TERM_CHECK_REQUESTS + screening_requests(terms)


def trusting_models(models: Mapping[str, ModelSpec]) -> tuple[str, ...]:
    """Those whose requests hold numbers that a site cannot check. Without any, a study is fully checked."""
    return tuple(name for name, spec in models.items() if not spec.is_checked)


def screening_requests(terms: int) -> Counter[str]:
    """For leaving out of one fit the terms that few of its patients have."""
    return Counter(terms_are_sparse=max(terms, 1), terms_are_close=1)


def times(count: int, requests: Mapping[str, int]) -> Counter[str]:
    return Counter({kind: count * number for kind, number in requests.items() if count * number})
