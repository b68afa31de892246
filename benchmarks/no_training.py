"""A request that only moves weights. Importing this teaches it to a site, which the product would refuse it."""

from collections import Counter

from fedntcp_client.answers import answer
from fedntcp_client.gate import gate
from fedntcp_client.study.participation import Participation
from fedntcp_common.io.wire import Array
from fedntcp_common.protocol.requests.base import Reply, SumRequest
from fedntcp_common.protocol.rounds import REQUESTS


class WeightSums(Reply):
    weights: Array


class NoTraining(SumRequest[WeightSums]):
    kind = "no_training"
    reply = WeightSums
    compact = bulky = True

    weights: Array

    def shapes(self):
        return {"weights": self.weights.shape}


@answer.register
def _add_one(request: NoTraining, site: Participation):
    return WeightSums(weights=request.weights + 1)


REQUESTS[NoTraining.kind] = NoTraining
gate.budget_of = lambda *_: Counter({NoTraining.kind: 10_000})
