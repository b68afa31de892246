"""Having the sites apply models to their patients. The predictions stay there, under a name."""

from collections.abc import Sequence

from fedntcp_common.io.wire import digest, encode
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.scoring import NAME_LENGTH, Score, Scorer
from fedntcp_server.federation.federation import Federation


async def score(
    federation: Federation, part: Part, scorers: Sequence[Scorer], *, for_ranking: bool = False, repeats: int = 0
) -> str:
    """The sites of `part` keep the scores."""
    request = Score(
        part=Part(sites=part.sites),
        name="0" * NAME_LENGTH,
        scorers=tuple(scorers),
        for_ranking=for_ranking,
        repeats=repeats,
    )
    if not any(scorer.model.inputs().maps for scorer in scorers):
        return await _named(federation, request)
    # Each network travels in a round of its own, so that no message grows with the number of folds.
    alone = (request.model_copy(update={"scorers": (scorer,)}) for scorer in scorers)
    earlier = tuple(federation.run(_named(federation, own)) for own in alone)
    return await _named(federation, request.model_copy(update={"scorers": (), "earlier": earlier}))


async def _named(federation: Federation, request: Score) -> str:
    name = digest(encode(request))[:NAME_LENGTH]
    await federation.each(request.model_copy(update={"name": name}))
    return name
