"""Keeping a withheld table from following by subtraction."""

from collections.abc import Callable, Mapping, Sequence

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import Answer
from fedntcp_server.federation.batching import Task, by_key
from fedntcp_server.federation.consortium import Consortium


async def of_groups(
    consortium: Consortium, pool: Sequence[str], is_releasable: Callable[[Part], Task[bool]]
) -> dict[str, Answer]:
    """What a single site answers by itself, a group finds out by a blinded check."""
    passed = await by_key({group: is_releasable(Part(sites=(group,))) for group in consortium.groups_among(pool)})
    return {group: Answer(releasable=own) for group, own in passed.items()}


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
