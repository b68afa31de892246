"""The cohort table: each variable by site and by outcome, with its tests and its shift between sites."""

from fedntcp_server.cohort.arithmetic import chi_squared_p, cohens_d, combined, standardised_difference
from fedntcp_server.cohort.correlations import add_rank_statistics
from fedntcp_server.cohort.summaries import summarise
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import CohortRow, CohortTable


async def cohort_table(consortium: Consortium) -> CohortTable:
    predictors = consortium.study.needs.predictors if consortium.sites else ()
    rows = await together(summarise(consortium, predictor) for predictor in predictors)
    table = CohortTable(rows=rows)
    for row in rows:
        row.cohens_d = cohens_d(row.events, row.non_events)
        if row.events.counts and row.non_events.counts:
            row.p_value = chi_squared_p(row.non_events, row.events)
        _add_shift(row, consortium)
    await add_rank_statistics(table, consortium)
    for row in rows:
        missing = (name for name in ("p_value", "cohens_d", "spearman") if getattr(row, name) is None)
        row.reasons = dict.fromkeys(missing, row.events.reason or "Not defined for this variable.")
    return table


def _add_shift(row: CohortRow, consortium: Consortium) -> None:
    reference = row.pools.get("training") or row.pools["external"]
    for site in consortium.sites:
        inside = site in consortium.training or not consortium.training
        row.shift[site] = standardised_difference(
            row.sites[site], combined([reference], [row.sites[site]] if inside else [])
        )
    row.external_shift = standardised_difference(row.pools.get("external"), row.pools.get("training"))
