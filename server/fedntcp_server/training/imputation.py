"""The coordinator's part in imputation: it passes pooled sums on to the sites that lack a variable."""

import numpy as np

from fedntcp_common.io.lists import some
from fedntcp_common.procedures.regression import RegressionFit
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.imputation import FewAreMissing, ImputationMoments, ScoreSpread
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.imputation import ImputationModel
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium, StudyError


async def pooled_imputation(consortium: Consortium) -> ImputationModel | None:
    """From the training sites, or from all where none trains. It comes before any site needs its predictors."""
    encoding, donors = consortium.study.encoding, consortium.training or consortium.sites
    if not encoding.variables:
        return None
    check = FewAreMissing(part=consortium.all_training, predictors=len(encoding.variables))
    sums, _ = await both(
        consortium.federation.total(ImputationMoments.of(Part(sites=donors), encoding)),
        together([consortium.federation.check(check)] if consortium.training else []),
    )
    known = []
    for variable, place in zip(encoding.variables, encoding.places, strict=True):
        if sums.weights.diagonal()[place].any():
            known.append(variable.predictor)
        elif lacking := [site for site in consortium.sites if variable.name in consortium.join_replies[site].borrows]:
            raise StudyError(
                f"missing: '{variable.name}' cannot be imputed at {some(lacking)}, since no "
                f"{'training ' if consortium.training else ''}site has enough values of it. Remove it from the models."
            )
    return sums.model(encoding).only(known)


async def share_moments(consortium: Consortium, part: Part) -> None:
    """Before the first fit to a smaller training set."""
    if part != consortium.all_training and any(consortium.join_replies[site].borrows for site in part.sites):
        await consortium.federation.total(ImputationMoments.of(part, consortium.study.encoding))


async def added_covariance(consortium: Consortium, fit: RegressionFit, within: Floats) -> Floats:
    """(1 + 1/m) W S W, where S is the covariance of the score between imputations."""
    study, federation, part = consortium.study, consortium.federation, fit.start.part
    lacking = {name for site in part.sites for name in consortium.join_replies[site].lacking}
    if not any(own.name in lacking for own in study.needs.imputed):
        return np.zeros_like(within)
    sums = await federation.total(ScoreSpread(part=part, fit=fit.start.name, columns=len(within)))
    return np.asarray((1 + 1 / study.imputations) * within @ sums.covariance @ within)
