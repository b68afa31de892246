"""Pooled ranks from outcome-free histograms, and the correlations that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.arrays import Floats, Ints
from fedntcp_common.protocol.ranking import Histogram, RankMoments, Standardised, Steps
from fedntcp_common.protocol.request import Part
from fedntcp_common.statistics.ranks import HISTOGRAM_EDGES
from fedntcp_server.batching import together
from fedntcp_server.federation import Federation


@dataclass(frozen=True)
class MergedBins:
    """A histogram merged to at least `min_count` patients a bin, so that ranks tell no site about single patients."""

    starts: Ints
    """The first fine bin of each merged one."""
    counts: Floats

    @classmethod
    def of(cls, fine_counts: Floats, min_count: int) -> "MergedBins":
        starts, held, left = [0], 0.0, fine_counts.sum()
        for index in np.flatnonzero(fine_counts).tolist():
            if min(held, left) >= min_count:
                starts.append(index)
                held = 0
            held += fine_counts[index]
            left -= fine_counts[index]
        return cls(np.array(starts), np.add.reduceat(fine_counts, starts))

    @property
    def edges(self) -> Floats:
        return np.asarray(HISTOGRAM_EDGES[self.starts[1:] - 1])

    def below(self, fine_counts: Floats) -> Floats:
        """For each merged bin, the count below it plus half its own."""
        merged = np.add.reduceat(fine_counts, self.starts)
        return np.asarray(np.cumsum(merged) - merged / 2)


async def term_ranks(federation: Federation, part: Part, terms: Sequence[Standardised]) -> list[Steps | Standardised]:
    """Mid-ranks, as shares of the patients."""

    async def ranks(term: Standardised) -> Steps:
        counts = (await federation.total(Histogram(part=part, of=term))).counts
        bins = MergedBins.of(counts, federation.min_count)
        return Steps(of=term, edges=bins.edges, values=bins.below(counts) / counts.sum())

    return list(terms) if len(part.sites) == 1 else list(await together(ranks(term) for term in terms))


@dataclass(frozen=True)
class Spearman:
    """NaN where a term is constant."""

    with_outcome: Floats
    rows: Floats


async def spearman(
    federation: Federation,
    part: Part,
    ranks: Sequence[Steps | Standardised],
    rows: tuple[int, ...] = (),
    patients: int = 0,
) -> Spearman:
    """Each term's correlation with the outcome, and that of the terms in `rows` with every term."""
    sums = await federation.total(RankMoments(part=part, ranks=tuple(ranks), rows=rows, patients=patients))
    means, rate = sums.sums / sums.patients, sums.events / sums.patients
    variances = sums.squares / sums.patients - means**2
    sds = np.sqrt(np.where(variances > 1e-12, variances, np.nan))
    index = list(rows)
    return Spearman(
        with_outcome=(sums.event_sums / sums.patients - means * rate) / (sds * np.sqrt(rate * (1 - rate))),
        rows=((sums.products / sums.patients - np.outer(means[index], means)) / np.outer(sds[index], sds)).clip(-1, 1),
    )
