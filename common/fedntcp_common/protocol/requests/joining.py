"""The first round: each site says whether and how it takes part."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.protocol.requests.base import Digest, Reply, SummaryRequest
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.study_file import Study

SiteStatus = Literal["full", "withheld", "declined", "grouped"]


class JoinReply(Reply):
    """Patient counts and software checks: whether the site takes part, and with how many patients."""

    stored_as = "Standing"

    status: SiteStatus
    """Whether the site reports its own results (full), only adds to totals (withheld), or takes no part (declined).
    A member of a group of sites (grouped) sends nothing here about its patients."""
    approval: Digest
    """A random number that identifies this approval."""
    roster: Digest
    """A fingerprint of the sites' public keys, as this site approved them."""
    version: str
    """The installed release of fedntcp."""
    protocol: str | None = None
    """The versions of its protocol and of its dose features."""
    phantom: dict[str, float]
    """Dose features of a built-in digital phantom, which show that all sites calculate dose in the same way."""
    min_count: int
    """The site's minimum group size."""
    synthetic: bool
    """Whether the site file marks the data as simulated."""
    sealed_seeds: dict[str, Digest]
    """A random number for the other sites, encrypted so that the coordinator cannot read it."""
    tabulated: tuple[str, ...]
    """The names of dose metrics that come from a table and not from images."""
    binary: tuple[str, ...]
    """The names of predictors that hold only 0 and 1."""
    one_or_two: tuple[str, ...] = ()
    """The names of predictors that hold 1 and 2 and nothing else, which may be another coding of yes and no."""
    lacking: dict[str, Literal["some", "all"]] = Field(default_factory=dict)
    """The names of variables that no model uses and that are missing for some or all patients, without a count."""
    unjudged: tuple[int | None, ...] = ()
    """The grades that too few patients have for a validation here; or that too few were followed to the horizon."""
    borrows: tuple[str, ...] = ()
    """The names of variables that too few patients have a value of, so that the other sites' sums must impute them."""
    joins_grades: bool = False
    """Whether a grade that few patients have is joined to a neighbouring grade, so that no fit shows their number."""
    patients: NonNegativeInt | None = None
    """The number of patients included, unless the site's counts are withheld."""
    events: NonNegativeInt | None = None
    """The number of them with the outcome, unless the counts are withheld."""
    excluded: NonNegativeInt | None = None
    """The number of patients left out, unless the counts are withheld."""
    exclusions: dict[ExclusionReason, NonNegativeInt | None] | None = None
    """Why patients were left out, from a fixed list of reasons. Counts are given only if none is small."""
    ineligible: NonNegativeInt | None = None
    """The number of patients who do not meet the study's criteria, unless it is small or withheld."""
    missing: dict[str, NonNegativeInt | None] = Field(default_factory=dict)
    """How many patients lack each variable, unless that number is small, would give a small one, or is withheld."""
    summed_fractions: NonNegativeInt | None = None
    """The number of patients whose EQD2 uses the total number of fractions of several plan parts, unless it is
    small."""


class Join(SummaryRequest[JoinReply]):
    kind = "join"
    reply = JoinReply
    describes_site = False


def reference_values(study: Study) -> dict[str, float]:
    """What this installation computes for the phantom. A study without dose features has nothing to compare."""
    if not study.needs.uses_dose_features:
        return {}
    from fedntcp_common.dosimetry.maps import phantom_map_values
    from fedntcp_common.dosimetry.phantom import phantom_values

    features = (parse_feature(predictor.name) for predictor in study.needs.predictors)
    kinds = {feature.metric.kind for feature in features if feature}
    geud = bool(study.needs.dvhs or kinds & {"geud", "cc_at_dose"})
    return {
        f"maps{number}.{name}": value
        for number, definition in enumerate(study.needs.maps, 1)
        for name, value in phantom_map_values(definition, study.needs.features.alpha_beta_gy).items()
    } | phantom_values(study.needs.features, clusters="cluster" in kinds, geud=geud)
