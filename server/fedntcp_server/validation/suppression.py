"""Keeping a withheld table from following by subtraction."""

from collections.abc import Callable, Mapping, Sequence

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import Answer
from fedntcp_server.federation.batching import Task
from fedntcp_server.federation.consortium import Consortium


async def sites_to_ask(
    consortium: Consortium,
    pool: Sequence[str],
    answers: Mapping[str, Answer],
    is_releasable: Callable[[Part], Task[bool]],
) -> tuple[str, ...]:
    """The sites whose tables can stand beside the pool's.

    The pooled table less theirs is the table of the rest. If that has a small cell, the smallest site that could
    release its own joins the rest.
    """
    able = [site for site, answer in answers.items() if answer.releasable]
    rest = tuple(site for site in pool if site not in able)
    if able and rest and not await is_releasable(Part(sites=rest)):
        able.remove(min(able, key=lambda site: consortium.join_replies[site].patients or 0))
    return tuple(able)
