"""What a study asks of each site's data."""

from dataclasses import dataclass

from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.features import FeatureDefinition, parse_feature
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.outcomes.endpoint import Endpoint, as_endpoint
from fedntcp_common.segmentation.model import Contouring, Layout
from fedntcp_common.study.eligibility import Criterion
from fedntcp_common.variables.declarations import Predictor, Variable


@dataclass(frozen=True)
class DataNeeds:
    """Everything that a cohort is built from. Prediction and segmentation need no outcome."""

    outcome: str | Endpoint | None
    predictors: tuple[Predictor, ...]
    variables: dict[str, Variable]
    features: FeatureDefinition
    maps: tuple[MapDefinition, ...] = ()
    contours: Contouring | None = None
    segmentation: Layout | None = None
    """Of the network that a segmentation study trains."""
    optional: frozenset[Predictor] = frozenset()
    """The predictors that no model uses. A patient without one stays in the cohort."""
    model_terms: tuple[tuple[tuple[str, Predictor], ...], ...] = ()
    """Of each model and gland, every term with its predictor."""
    dvhs: tuple[WholeDvh, ...] = ()
    """A patient who lacks one of these is excluded."""
    imputed: tuple[Predictor, ...] = ()
    """The predictors whose empty cells are imputed. One that fails to come from the images still excludes."""
    include: tuple[Criterion, ...] = ()
    is_survey: bool = False
    """A site then answers whatever columns it lacks."""

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        return tuple(as_endpoint(self.outcome).columns) if self.outcome else ()

    @property
    def criteria_predictors(self) -> tuple[Predictor, ...]:
        return tuple(criterion.predictor for criterion in self.include)

    @property
    def uses_dose_features(self) -> bool:
        return bool(self.maps or self.dvhs) or any(
            parse_feature(own.name) for own in (*self.predictors, *self.criteria_predictors)
        )

    @property
    def structures(self) -> list[str]:
        """All that the dose features and the maps are of."""
        features = (parse_feature(predictor.name) for predictor in self.predictors if predictor.dose)
        of_maps = (name for maps in self.maps for name in maps.structures)
        return [*(f.structure for f in features if f), *(own.structure for own in self.dvhs), *of_maps]
