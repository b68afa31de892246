"""Having the sites apply models to their patients. The predictions stay there, under a name."""

from collections.abc import Sequence

from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.scoring import Score, Scorer
from fedntcp_common.protocol.wire import digest, encode
from fedntcp_server.federation import Federation


async def score(federation: Federation, scorers: Sequence[Scorer]) -> str:
    part = Part(sites=tuple(sorted({site for scorer in scorers for site in scorer.part.sites})))
    unnamed = Score(part=part, name="0" * 32, scorers=tuple(scorers))
    name = digest(encode(unnamed))[:32]
    await federation.each(unnamed.model_copy(update={"name": name}))
    return name
