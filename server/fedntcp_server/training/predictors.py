"""The predictors that a fit uses: all that its model lists, or those that NCA chooses within its training set."""

from dataclasses import dataclass

from fedntcp_common.models.base import Inputs, PredictorSpec
from fedntcp_common.models.nca import NcaSettings
from fedntcp_common.protocol.request import Part
from fedntcp_server.centroids import Points
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import NcaDetails
from fedntcp_server.training.nca import weigh
from fedntcp_server.training.trainer import FitError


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


def choose_predictors(spec: PredictorSpec, consortium: Consortium, part: Part) -> Choice:
    return _choose(spec, spec.nca, consortium, part)


def _choose(spec: PredictorSpec, settings: NcaSettings | None, consortium: Consortium, part: Part) -> Choice:
    inputs = spec.inputs(consortium.study.all_variables)
    if settings is None:
        return Choice(inputs, None, spec, consortium)
    if (key := (inputs, settings, part)) not in consortium.nca:
        consortium.nca[key] = weigh(training_points(consortium, part, inputs), settings, consortium.study.seed)
    nca = consortium.nca[key]
    return Choice(inputs.only(nca.selected), nca, spec, consortium)


def training_points(consortium: Consortium, part: Part, inputs: Inputs) -> Points:
    assert consortium.centroids, "fetched for every study whose models need them"
    points = consortium.centroids.points(part, inputs)
    if points.outcome.all() or not points.outcome.any():
        raise FitError(
            f"no site has a block of {consortium.min_count} training patients for one of the outcomes, so there is no "
            "centroid of it. Add sites or patients"
        )
    return points
