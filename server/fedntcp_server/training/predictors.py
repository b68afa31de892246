"""The predictors that a fit uses: all that its model lists, or those that NCA chooses within its training set."""

from dataclasses import dataclass

from fedntcp_common.models.base import ModelSpec, PredictorSpec
from fedntcp_common.models.nca import NcaSettings
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.classifiers import Centroids
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.centroids import CentroidTable, Points
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import NcaDetails
from fedntcp_server.training.nca import weigh
from fedntcp_server.training.term_checks import CheckedInputs, require_terms, term_checks_of


@dataclass(frozen=True)
class Choice:
    inputs: Inputs
    nca: NcaDetails | None
    _spec: PredictorSpec
    _consortium: Consortium

    def again(self, inner: Part) -> Inputs:
        """The choice made anew, at the same penalty, so that an inner fold does not flatter the predictors."""
        if not (self.nca and self._spec.nca):
            return self.inputs
        settings = self._spec.nca.model_copy(update={"penalty": (self.nca.penalties[self.nca.chosen],)})
        return _choose(self._spec, settings, self._consortium, inner).inputs


class _Weighed(dict[tuple[Inputs, NcaSettings, Part], NcaDetails]):
    """Models with the same predictors share each training set's NCA."""


def choose_predictors(spec: PredictorSpec, consortium: Consortium, part: Part) -> Choice:
    return _choose(spec, spec.nca, consortium, part)


def _choose(spec: PredictorSpec, settings: NcaSettings | None, consortium: Consortium, part: Part) -> Choice:
    wanted = spec.inputs(consortium.study.all_variables)
    inputs = wanted.without(without_centroids(spec, consortium))
    require_terms(consortium, inputs, wanted)
    if settings is None:
        return Choice(inputs, None, spec, consortium)
    weighed = consortium.shared(_Weighed)
    if (key := (inputs, settings, part)) not in weighed:
        weighed[key] = weigh(training_points(consortium, part, inputs), settings, consortium.study.seed)
    nca = weighed[key]
    return Choice(inputs.only(nca.selected), nca, spec, consortium)


async def screened_centroids(consortium: Consortium) -> CentroidTable:
    """The sites are asked only for the terms that pass the checks of any fit: a rare one would show its patients."""
    study, federation = consortium.study, consortium.federation
    wanted = dict.fromkeys(spec.inputs(study.all_variables) for spec in study.models.values() if spec.needs_centroids)
    term_checks = await together(term_checks_of(consortium, inputs) for inputs in wanted)
    usable = {
        (term, side.dose)
        for inputs, term_checks in zip(wanted, term_checks, strict=True)
        for side in inputs.without(term_checks.rare).sides()
        for term in side.terms
    }
    asked = tuple(own.only(term for term in own.terms if (term, own.dose) in usable) for own in study.centroid_inputs)
    return CentroidTable(
        asked, federation, await federation.each(Centroids(part=consortium.all_training, inputs=asked))
    )


def without_centroids(spec: ModelSpec, consortium: Consortium) -> list[str]:
    """The rare terms of a model that needs centroids."""
    if not spec.needs_centroids:
        return []
    inputs = spec.inputs(consortium.study.all_variables)
    return [term for term in inputs.terms if term in consortium.shared(CheckedInputs)[inputs].rare]


def training_points(consortium: Consortium, part: Part, inputs: Inputs) -> Points:
    assert consortium.centroids, "fetched for every study whose models need them"
    points = consortium.centroids.points(part, inputs)
    if points.outcome.all() or not points.outcome.any():
        raise FitError(
            f"no site has a block of {consortium.min_count} training patients for one of the outcomes, so there is no "
            "centroid of it. Add sites or patients"
        )
    return points
