"""Having the sites apply models to their patients. The predictions stay there, under a name."""

from collections.abc import Sequence

from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.scoring import Score, Scorer
from fedntcp_common.protocol.wire import digest, encode
from fedntcp_server.federation import Federation


async def score(federation: Federation, scorers: Sequence[Scorer], repeats: int = 0) -> str:
    part = Part(sites=tuple(sorted({site for scorer in scorers for site in scorer.part.sites})))
    if not any(scorer.model.inputs().maps for scorer in scorers):
        return await _score(federation, part, scorers, {}, repeats)
    # Each network travels in a round of its own, so that no message grows with the number of folds.
    earlier: dict[str, tuple[str, ...]] = dict.fromkeys(part.sites, ())
    for scorer in scorers:
        name = federation.run(_score(federation, Part(sites=scorer.part.sites), [scorer], {}))
        earlier |= {site: (*earlier[site], name) for site in scorer.part.sites}
    return await _score(federation, part, [], earlier)


async def _score(
    federation: Federation, part: Part, scorers: Sequence[Scorer], earlier: dict[str, tuple[str, ...]], repeats: int = 0
) -> str:
    unnamed = Score(part=part, name="0" * 32, scorers=tuple(scorers), earlier=earlier, repeats=repeats)
    name = digest(encode(unnamed))[:32]
    await federation.each(unnamed.model_copy(update={"name": name}))
    return name
