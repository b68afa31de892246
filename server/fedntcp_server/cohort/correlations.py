"""The cohort table's rank statistics: each continuous variable's quartiles, and its correlations."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import DescribeRanks, RankTable
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.variables.declarations import Predictor
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.coverage import Coverage
from fedntcp_server.federation.histograms import distribution
from fedntcp_server.federation.spearman import rank_table, spearman
from fedntcp_server.results import CohortRow, CohortTable, Correlations
from fedntcp_server.validation.intervals import two_sided_p

MAX_CORRELATED = 60


async def add_rank_statistics(table: CohortTable, consortium: Consortium) -> None:
    """Each variable is ranked once, among the patients who have it, and each pair covers those who have both."""
    rows = [row for row in table.rows if _can_be_ranked(row, consortium)]
    table.reasons["correlations"] = "Needs two or more continuous variables, and two or more sites."
    if not rows:
        return
    federation, keys = consortium.federation, [Predictor(row.variable, row.dose) for row in rows]
    coverage = [consortium.coverage[key] for key in keys]
    ranks = await together(_ranks_and_quartiles(row, own, consortium) for row, own in zip(rows, coverage, strict=True))
    # Clusters come by the hundred, and would crowd every other variable out of the matrix.
    shown = [at for at, row in enumerate(rows) if not _is_cluster(row)]
    patients = max(row.overall.n or 0 for row in rows)
    with_matrix = 2 <= len(shown) <= min(MAX_CORRELATED, patients // PATIENTS_PER_COLUMN)
    in_matrix = [at for at in shown if with_matrix and coverage[at].correlated]
    rho, asked = np.full((len(rows), len(rows)), np.nan), np.eye(len(rows), dtype=np.bool_)

    async def correlate(subjects: list[int], others: list[int], by_outcome: bool) -> None:
        """The subjects with the outcome, and those in the matrix with each other and with `others`."""
        terms, lines = subjects + others, [at for at in subjects if at in in_matrix]
        part = Part(sites=tuple(site for site in consortium.sites if all(site in coverage[at].sites for at in terms)))
        if len(part.sites) < 2 or not (lines or by_outcome):
            return
        positions = tuple(map(terms.index, lines))
        ranked = [ranks[at] for at in terms]
        found = await spearman(federation, part, ranked, positions, patients, by_outcome, DescribeRanks)
        rho[np.ix_(lines, terms)], rho[np.ix_(terms, lines)] = found.rows, found.rows.T
        asked[np.ix_(lines, terms)] = asked[np.ix_(terms, lines)] = True
        for at, with_outcome in zip(subjects, found.with_outcome.tolist(), strict=False):
            if np.isfinite(with_outcome):
                # Mann-Whitney's z, corrected for ties, is this correlation times the root of n - 1.
                z = with_outcome * ((rows[at].overall.n or 1) - 1) ** 0.5
                rows[at].spearman, rows[at].p_value = with_outcome, two_sided_p(z)

    complete = [at for at, row in enumerate(rows) if row.complete]
    incomplete = [at for at, row in enumerate(rows) if not row.complete]
    partners = [at for at in in_matrix if rows[at].complete]
    await together(
        [
            *([correlate(complete, [], True)] if complete else []),
            *(correlate([at], partners if at in in_matrix else [], rows[at].events.n is not None) for at in incomplete),
            *(
                correlate([one], [other], False)
                for one, other in combinations((at for at in in_matrix if not rows[at].complete), 2)
                if keys[one] not in coverage[other].not_with and keys[other] not in coverage[one].not_with
            ),
        ]
    )
    if with_matrix:
        repeated = len({rows[at].variable for at in shown}) < len(shown)
        names = [f"{row.variable} ({row.dose})" if repeated and row.dose else row.variable for row in rows]
        matrix = rho[np.ix_(shown, shown)].tolist()
        table.correlations = Correlations(
            variables=[names[at] for at in shown],
            spearman=[[value if np.isfinite(value) else None for value in line] for line in matrix],
            withheld=[(i, j) for i, j in combinations(range(len(shown)), 2) if not asked[shown[i], shown[j]]],
        )
        table.reasons.clear()
    elif len(shown) > 1:
        table.reasons["correlations"] = (
            f"Withheld: the matrix needs {PATIENTS_PER_COLUMN} patients for each of at most {MAX_CORRELATED} variables."
        )


async def _ranks_and_quartiles(row: CohortRow, coverage: Coverage, consortium: Consortium) -> RankTable:
    federation, column = consortium.federation, coverage.column
    part, mean, sd = Part(sites=coverage.sites), row.overall.mean or 0, row.overall.sd or 1
    found = await distribution(federation, part, column, mean, sd, federation.min_count)
    row.overall.quartiles = found.quartiles

    async def of_pools() -> None:
        pools = {role: own for role, pool in consortium.pools.items() if (own := coverage.within(pool))}
        histograms = dict.fromkeys(pools, found) if len(pools) == 1 else {}
        if len(pools) > 1 and min(map(len, pools.values())) > 1:  # or a lone site's histogram would follow
            training = await federation.total(found.request.model_copy(update={"part": Part(sites=pools["training"])}))
            histograms["training"] = replace(found, counts=training.counts)
            histograms["external"] = replace(found, counts=found.counts - training.counts)
        for role, histogram in histograms.items():
            if row.pools[role].n:
                row.pools[role].quartiles = histogram.quartiles

    return (await both(rank_table(federation, column, found), of_pools()))[0]


def _can_be_ranked(row: CohortRow, consortium: Consortium) -> bool:
    """A variable whose missing values bar a split by outcome can still be set against the others."""
    coverage = consortium.coverage[Predictor(row.variable, row.dose)]
    pooled = row.events.mean is not None or (coverage.not_by_outcome and len(coverage.sites) > 1)
    return bool(pooled and row.overall.sd)


def _is_cluster(row: CohortRow) -> bool:
    feature = parse_feature(row.variable) if row.dose else None
    return feature is not None and feature.metric.kind == "cluster"
