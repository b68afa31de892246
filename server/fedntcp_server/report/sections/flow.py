"""Who took part, and who was left out and why."""

from collections.abc import Sequence

from fedntcp_common.io.lists import some
from fedntcp_common.io.words import counted
from fedntcp_server.report.blocks import Block, Cell, Data, Figure, Noted, Section, Table, Text
from fedntcp_server.report.charts.flowchart import Box, flowchart
from fedntcp_server.report.records import flat
from fedntcp_server.report.views import joined_sites
from fedntcp_server.report.wording import missing, number, p_value, share
from fedntcp_server.results import Pool, Results, Role, SiteResult

_STATUS = {"full": "took part", "withheld": "pooled results only", "declined": "declined", "left out": "left out"}


def patient_flow(results: Results) -> Section:
    blocks: list[Block] = [Figure("flow", "Flow of sites and patients.", flowchart(*_boxes(results))), _sites(results)]
    if any(site.exclusions for site in results.sites.values()):
        blocks.append(_exclusions(results))
    for role, pool in results.pools.items():
        if pool.site_effect_cramers_v is not None and pool.site_effect_p_value is not None:
            blocks.append(
                Text(
                    f"Association of site with outcome among the {role} sites: Cramér's V "
                    f"{number(pool.site_effect_cramers_v)}, p-value {p_value(pool.site_effect_p_value)}."
                )
            )
    return Section("Patient flow", blocks)


def _total(counts: Sequence[int | None]) -> str:
    known = sum(count or 0 for count in counts)
    return f"{known:,}" if None not in counts else f"at least {known:,}" if known else "number withheld"


def _assessed(site: SiteResult) -> int | None:
    return None if site.n is None or site.excluded is None else site.n + site.excluded


def _boxes(results: Results) -> tuple[list[tuple[Box, Box | None]], list[Box]]:
    joined = [results.sites[name] for name in joined_sites(results)]
    absent = [
        f"{cause}: {some(names)}"
        for status, cause in (("declined", "Too small under their privacy rules"), ("left out", "Left out by choice"))
        if (names := [name for name, site in results.sites.items() if site.status == status])
    ]
    silent: list[int | None] = [None for site in joined if site.status == "withheld"]
    reasons = sorted({reason for site in joined for reason in site.exclusions})
    excluded = [
        f"Patients excluded: {_total([site.excluded for site in joined])}",
        *(f"{reason}: {_total([site.exclusions.get(reason, 0) for site in joined] + silent)}" for reason in reasons),
    ]
    analysed = [pool.n for pool in results.pools.values()]
    assessed = [
        f"Patients assessed: {_total([*analysed, *(site.excluded for site in joined)])}",
        f"at {counted(len(joined), 'site')}",
    ]
    if silent:
        assessed.append(f"Exclusions are withheld at {len(silent)} of them.")
    trunk: list[tuple[Box, Box | None]] = [(assessed, excluded)]
    if absent:
        did_not = f"Sites that did not take part: {len(results.sites) - len(joined)}"
        trunk.insert(0, ([f"Sites invited: {len(results.sites)}"], [did_not, *absent]))
    trunk.append(([f"Patients analysed: {_total(analysed)}"], None))
    return trunk, [_branch(role, pool) for role, pool in results.pools.items()]


def _branch(role: Role, pool: Pool) -> Box:
    title = "Training" if role == "training" else "External validation"
    events = [f"Events: {share(pool.events, pool.n)}"] if pool.n and pool.events is not None else []
    return [f"{title}: {_total([pool.n])}", *events, some(pool.sites)]


def _sites(results: Results) -> Table:
    def counts(n: int | None, events: int | None, reason: str | None) -> list[Cell]:
        if results.segmentation:
            return [missing(reason) if n is None else f"{n:,}"]
        return [missing(reason)] * 2 if n is None or events is None else [f"{n:,}", share(events, n)]

    rows: list[list[Cell]] = []
    records = []
    mixed = not all(site.synthetic for site in results.sites.values())
    for name, site in results.sites.items():
        before = (missing(site.reason) if n is None else f"{n:,}" for n in (_assessed(site), site.excluded))
        label = Noted(name, "This site's data are synthetic.") if site.synthetic and mixed else name
        rows.append([label, site.role, _STATUS[site.status], *before, *counts(site.n, site.events, site.reason)])
        fields: tuple[str, ...] = (
            "role",
            "status",
            "n",
            "events",
            "excluded",
            "summed_fractions",
            "synthetic",
            "min_count",
        )
        records.append({"scope": "site", "site": name, "assessed": _assessed(site)} | flat(site, fields))
    for role, pool in results.pools.items():
        if len(pool.sites) > 1:
            rows.append([f"All {role} sites", role, "", "", "", *counts(pool.n, pool.events, None)])
            fields = ("n", "events", "site_effect_cramers_v", "site_effect_p_value")
            records.append({"scope": "pooled", "role": role} | flat(pool, fields))
    header = ["Site", "Role", "Status", "Assessed", "Excluded", "Analysed"]
    if not results.segmentation:
        header.append("Events")
    return Table("Patients at each site.", header, rows, Data("flow", records), text_columns=3)


def _exclusions(results: Results) -> Table:
    rows: list[list[Cell]] = []
    records = []
    for name, site in results.sites.items():
        withheld = f"Withheld: one of the site's counts is below {site.min_count}."
        for reason, count in site.exclusions.items():
            rows.append([name, reason, missing(withheld) if count is None else f"{count:,}"])
            records.append({"site": name, "cause": reason, "n": count, "reasons": withheld if count is None else ""})
    header = ["Site", "Reason", "Patients"]
    return Table("Reasons for exclusion.", header, rows, Data("exclusions", records), text_columns=2)
