"""The cohort table: each variable by site and by outcome, with its tests and its shift between sites."""

import numpy as np

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.protocol.ranking import Column
from fedntcp_common.protocol.request import Part
from fedntcp_server.batching import together
from fedntcp_server.cohort.arithmetic import chi_squared_p, cohens_d, combined, standardised_difference
from fedntcp_server.cohort.summaries import summarise
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import CohortRow, CohortTable, Correlations
from fedntcp_server.spearman import ranks_of, spearman
from fedntcp_server.validation.intervals import two_sided_p

MAX_CORRELATED = 60


async def cohort_table(consortium: Consortium) -> CohortTable:
    rows = await together(summarise(consortium, predictor) for predictor in consortium.study.needs.predictors)
    table = CohortTable(rows=rows)
    for row in rows:
        row.cohens_d = cohens_d(row.events, row.non_events)
        if row.events.counts and row.non_events.counts:
            row.p_value = chi_squared_p(np.array([row.non_events.counts, row.events.counts]))
        _add_shift(row, consortium)
    await _add_rank_statistics(table, consortium)
    for row in rows:
        missing = (name for name in ("p_value", "cohens_d", "spearman") if getattr(row, name) is None)
        row.reasons = dict.fromkeys(missing, row.events.reason or "Not defined for this variable.")
    return table


def _is_cluster(row: CohortRow) -> bool:
    feature = parse_feature(row.variable) if row.dose else None
    return feature is not None and feature.metric.kind == "cluster"


def _add_shift(row: CohortRow, consortium: Consortium) -> None:
    reference = row.pools.get("training") or row.pools["external"]
    for site in consortium.sites:
        inside = site in consortium.training or not consortium.training
        row.shift[site] = standardised_difference(
            row.sites[site], combined([reference], [row.sites[site]] if inside else [])
        )
    row.external_shift = standardised_difference(row.pools.get("external"), row.pools.get("training"))


async def _add_rank_statistics(table: CohortTable, consortium: Consortium) -> None:
    rows = [row for row in table.rows if row.events.mean is not None and row.overall.sd]
    table.reasons["correlations"] = "Needs two or more continuous variables, and two or more sites."
    if not rows:
        return
    patients = rows[0].overall.n or 0
    everyone = Part(sites=consortium.sites)
    ranks = await together(
        ranks_of(
            consortium.federation,
            everyone,
            Column(term=row.variable, dose=row.dose or "eqd2"),
            row.overall.mean or 0,
            row.overall.sd or 1,
        )
        for row in rows
    )
    # Clusters come by the hundred, and would crowd every other variable out of the matrix.
    shown = [index for index, row in enumerate(rows) if not _is_cluster(row)]
    with_matrix = 2 <= len(shown) <= min(MAX_CORRELATED, patients // PATIENTS_PER_COLUMN)
    rho = await spearman(consortium.federation, everyone, ranks, tuple(shown) if with_matrix else (), patients)
    for row, with_outcome in zip(rows, rho.with_outcome.tolist(), strict=True):
        if np.isfinite(with_outcome):
            # Mann-Whitney's z, corrected for ties, is this correlation times the root of n - 1.
            row.spearman, row.p_value = with_outcome, two_sided_p(with_outcome * (patients - 1) ** 0.5)
    if with_matrix:
        rows = [rows[index] for index in shown]
        repeated = len({row.variable for row in rows}) < len(rows)
        table.correlations = Correlations(
            variables=[f"{row.variable} ({row.dose})" if repeated and row.dose else row.variable for row in rows],
            spearman=[
                [value if np.isfinite(value) else None for value in line] for line in rho.rows[:, shown].tolist()
            ],
        )
        table.reasons.clear()
    elif len(shown) > 1:
        table.reasons["correlations"] = (
            f"Withheld: the matrix needs {PATIENTS_PER_COLUMN} patients for each of at most {MAX_CORRELATED} variables."
        )
