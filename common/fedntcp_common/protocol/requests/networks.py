"""Requests that train a network. The site takes all settings that bear on privacy from its own copy of the study."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY
from fedntcp_common.io.wire import Array
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import Recipe
from fedntcp_common.networks.weights import statistic_names, trainable_names
from fedntcp_common.protocol.requests.base import Digest, Reply, Shapes, SummaryRequest, SumRequest

DOSE_RUNGS_GY = np.arange(10.0, MAP_CEILING_GY, 10.0)


class Speed(Reply):
    """Computer speed: how fast this site trains a network, measured on random numbers and not on patients."""

    device: Literal["CPU", "GPU"]
    """Whether it trains on the processor or on a graphics card."""
    precision: Literal["float32", "bfloat16"]
    """The number format that it uses."""
    sample_s: PositiveFloat
    """The seconds that one sample takes."""


class NetworkSpeed(SummaryRequest[Speed]):
    kind = "network_speed"
    reply = Speed
    trains = True
    describes_site = False

    model: str


class DoseLevels(Reply):
    """Network training: a rough upper limit of the dose, which is used to scale the dose maps."""

    exceeded: Array
    """For 10, 20, ... Gy: 1 if the dose exceeds it in at least the minimum group size of patients, otherwise 0."""


class DoseBound(SumRequest[DoseLevels]):
    kind = "dose_bound"
    reply = DoseLevels
    trains = True

    model: str

    def shapes(self) -> Shapes:
        return {"exceeded": DOSE_RUNGS_GY.shape}


class WeightChange(Reply):
    """Network training: how training on all of the site's training patients changed a network. All values are zero if
    there are too few patients."""

    share: float
    """The site's share of the training samples."""
    loss: float
    """That share, times the mean training loss."""
    change: Array
    """That share, times the change in each weight."""


class NetworkStep(SumRequest[WeightChange]):
    kind = "network_step"
    reply = WeightChange
    trains = True
    compact = True
    bulky = True

    model: str
    recipe: Recipe
    network: NetworkEquation
    fit: Digest
    """Names the optimiser's state, which stays at the site."""
    round: int = Field(ge=0)
    samples: float = Field(ge=1)
    """In one epoch over all the part's sites."""
    oversampling: float = Field(ge=1, le=1000)
    """How often an epoch shows each event."""

    def shapes(self) -> Shapes:
        weights = self.network.weights
        return {"change": (sum(weights[name].size for name in trainable_names(weights)),)}


class LayerSums(Reply):
    """Network training: the sums for batch normalisation. They are zero if there are too few patients."""

    patients: float
    """The number of patients."""
    sums: Array
    """For each channel of each layer, the sum of the patients' mean activations."""
    squares: Array
    """The same for the squared activations."""


class NetworkStatistics(SumRequest[LayerSums]):
    kind = "network_statistics"
    reply = LayerSums
    trains = True
    bulky = True

    model: str
    recipe: Recipe
    network: NetworkEquation
    fit: Digest

    def shapes(self) -> Shapes:
        weights = self.network.weights
        return dict.fromkeys(("sums", "squares"), (sum(weights[mean].size for mean, _ in statistic_names(weights)),))
