"""Having the sites apply models to their patients. The predictions stay there, under a name."""

from collections.abc import Sequence

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.scoring import Score, Scorer, ScoreUse
from fedntcp_server.federation.federation import Federation


async def score(
    federation: Federation,
    part: Part,
    scorers: Sequence[Scorer],
    model: str = "",
    use: ScoreUse = "validation",
    *,
    for_ranking: bool = False,
    repeats: int = 0,
    grade: int | None = None,
) -> str:
    """The sites of `part` keep the scores. `model` is the name in the study of what the scorers were fitted for."""
    request = Score(
        part=Part(sites=part.sites),
        model=model,
        use=use,
        recalibrates=part if use == "recalibration" else None,
        scorers=tuple(scorers),
        for_ranking=for_ranking,
        repeats=repeats,
        grade=grade,
    )
    if not any(scorer.model.inputs().maps for scorer in scorers):
        return await _named(federation, request)
    # Each network travels in a round of its own, so that no message grows with the number of folds.
    if len(scorers) == 1:
        return federation.run(_named(federation, request))
    alone = (request.model_copy(update={"scorers": (scorer,), "recalibrates": None}) for scorer in scorers)
    earlier = tuple(federation.run(_named(federation, own)) for own in alone)
    return await _named(federation, request.model_copy(update={"scorers": (), "earlier": earlier}))


async def _named(federation: Federation, request: Score) -> str:
    await federation.each(named := request.named())
    return named.name
