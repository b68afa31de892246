"""Pooled Spearman correlations, from mid-ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Column, RankMoments, RankTable
from fedntcp_common.statistics.arrays import Floats
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.histograms import Distribution, distribution


async def ranks_of(federation: Federation, part: Part, column: Column, mean: float, sd: float) -> RankTable | Column:
    """What the sites need for each patient's rank. A lone site ranks the column itself."""
    if len(part.sites) == 1:
        return column
    return await rank_table(
        federation, column, await distribution(federation, part, column, mean, sd, federation.min_count)
    )


async def rank_table(federation: Federation, column: Column, found: Distribution) -> RankTable:
    table = RankTable(of=column, among=found.request.part, edges=found.edges)
    await federation.total(table.counted())
    return table


@dataclass(frozen=True)
class Spearman:
    """NaN where a term is constant."""

    with_outcome: Floats
    rows: Floats


async def spearman(
    federation: Federation,
    part: Part,
    ranks: Sequence[RankTable | Column],
    rows: tuple[int, ...] = (),
    patients: int = 0,
    by_outcome: bool = True,
    kind: type[RankMoments] = RankMoments,
) -> Spearman:
    """Each term's correlation with the outcome, and that of the terms in `rows` with every term.

    All are over the patients who have a value of every term.
    """
    request = kind(part=part, ranks=tuple(ranks), rows=rows, patients=patients, by_outcome=by_outcome)
    sums = await federation.total(request)
    n = sums.patients or np.nan
    means, rate = sums.sums / n, sums.events / n if by_outcome else np.nan
    variances = sums.squares / n - means**2
    sds = np.sqrt(np.where(variances > 1e-12, variances, np.nan))
    index = list(rows)
    return Spearman(
        with_outcome=(sums.event_sums / n - means * rate) / (sds * np.sqrt(rate * (1 - rate))),
        rows=((sums.products / n - np.outer(means[index], means)) / np.outer(sds[index], sds)).clip(-1, 1),
    )
