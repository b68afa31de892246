"""Who took part, and who was left out and why."""

from collections.abc import Iterator, Sequence

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted, quoted
from fedntcp_server.report.blocks import Block, Cell, Figure, Noted, Row, Table
from fedntcp_server.report.charts import Box, Flowchart
from fedntcp_server.report.views import Overview, batches
from fedntcp_server.report.wording import capitalised, count_cell, missing, number, p_value, sentences
from fedntcp_server.results import Pool, Role, SiteResult

_SITES_IN_A_TABLE, _MOST_VARIABLES = 8, 60
_STATUS = {"full": "took part", "withheld": "pooled results only", "declined": "declined", "left out": "left out"}


def _total(counts: Sequence[int | None]) -> str:
    known = sum(count or 0 for count in counts)
    return f"{known:,}" if None not in counts else f"at least {known:,}" if known else "number withheld"


def assessed(site: SiteResult) -> int | None:
    return None if site.n is None or site.excluded is None else site.n + site.excluded


def why_withheld(site: SiteResult) -> str:
    return f"Withheld: one of the site's counts is below {site.min_count}."


def criteria(overview: Overview) -> list[str]:
    """Those of eligibility, as the study file gives them."""
    return [own.replace(">=", " ≥ ").replace("<=", " ≤ ") for own in overview.results.settings.include]


def groups(overview: Overview) -> str:
    """Which hospitals took part as one site."""
    found = {name: site.members for name, site in overview.results.sites.items() if site.members}
    return sentences(
        *(f"The hospitals {some(own)} took part as one site, {quoted(name)}." for name, own in found.items())
    )


def diagram(overview: Overview) -> Iterator[Block]:
    results = overview.results
    if not (joined := [results.sites[name] for name in overview.sites]):
        return
    absent = [
        f"{cause}: {some(names)}"
        for status, cause in (("declined", "Too small under their privacy rules"), ("left out", "Left out by choice"))
        if (names := [name for name, site in results.sites.items() if site.status == status])
    ]
    silent: list[int | None] = [None for site in joined if site.status == "withheld"]
    excluded = [f"Patients excluded: {_total([site.excluded for site in joined])}"] + [
        f"{capitalised(reason)}: {_total([site.exclusions.get(reason, 0) for site in joined] + silent)}"
        for reason in sorted({reason for site in joined for reason in site.exclusions})
    ]
    analysed = [pool.n for pool in results.pools.values()]
    eligible, at = [*analysed, *(site.excluded for site in joined)], f"at {counted(len(joined), 'site')}"
    trunk: list[tuple[Box, Box | None]] = [([f"Patients assessed: {_total(eligible)}", at], excluded)]
    if results.settings.include:
        others = [site.ineligible for site in joined]
        not_eligible = [f"Not eligible: {_total(others)}", f"The criteria: {'; '.join(criteria(overview))}"]
        trunk = [
            ([f"Patients assessed: {_total(eligible + others)}", at], not_eligible),
            ([f"Patients remaining: {_total(eligible)}"], excluded),
        ]
    trunk.append(([f"Patients analysed: {_total(analysed)}"], None))
    if absent:
        did_not = f"Sites that did not take part: {len(results.sites) - len(joined)}"
        trunk.insert(0, ([f"Sites invited: {len(results.sites)}"], [did_not, *absent]))
    chart = Flowchart(trunk, [_branch(overview, role, pool) for role, pool in results.pools.items()])
    hidden = silent or any(None in site.exclusions.values() for site in joined)
    note = "Sites withhold small counts, to protect their patients." if hidden else ""
    yield Figure("flow", "Flow of sites and patients.", chart, sentences(groups(overview), note), ["flow"])


def _events(overview: Overview) -> str:
    return f"Events by {overview.labels.horizon}" if overview.labels.horizon else "Events"


def _branch(overview: Overview, role: Role, pool: Pool) -> Box:
    title = overview.use_of(role)
    events = [f"{_events(overview)}: {overview.labels.events(pool.events, pool.n)}"] if pool.n and pool.events else []
    return [f"{title}: {_total([pool.n])}", *events, some(pool.sites)]


def by_site(overview: Overview) -> Iterator[Block]:
    yield _sites(overview)
    rows = [
        [name, reason, count_cell(count, why_withheld(site))]
        for name, site in overview.results.sites.items()
        for reason, count in site.exclusions.items()
    ]
    if rows:
        yield Table("Reasons for exclusion.", ["Site", "Reason", "Patients"], rows, "exclusions", text_columns=(0, 1))
    yield from _missing(overview)


def why_missing_is_withheld(site: SiteResult) -> str:
    return site.reason or f"Withheld: fewer than {site.min_count} patients lack the value, or have it."


def _missing(overview: Overview) -> Iterator[Block]:
    sites = overview.results.sites
    reporting = (site for site in sites.values() if site.status != "withheld")
    names = dict.fromkeys(name for site in reporting for name, count in site.missing.items() if count != 0)
    for part in batches(overview.sites, _SITES_IN_A_TABLE) if names and not overview.results.survey else ():
        rows = [
            [
                overview.labels.heading(name),
                *(count_cell(sites[at].missing.get(name), why_missing_is_withheld(sites[at])) for at in part),
            ]
            for name in list(names)[:_MOST_VARIABLES]
        ]
        note = sentences(
            "Patients who were excluded for a missing predictor are counted too. Complete variables are not listed.",
            *(f"{at} imputed {some(own)} from the other sites' data." for at in part if (own := sites[at].borrows)),
        )
        yield Table("Patients without a value.", ["Variable", *part], rows, "missing", note)


def _sites(overview: Overview) -> Table:
    results = overview.results

    def counts(n: int | None, events: int | None, reason: str | None) -> list[Cell]:
        with_event = missing(reason) if n is None or events is None else overview.labels.events(events, n)
        return [count_cell(n, reason), *([] if results.segmentation else [with_event])]

    rows: list[Row] = []
    mixed = not all(site.synthetic for site in results.sites.values())
    for name, site in results.sites.items():
        first = site.ineligible if results.settings.include else assessed(site)
        before = (count_cell(n, site.reason or why_withheld(site)) for n in (first, site.excluded))
        group = f"A group of {listed(site.members)}." if site.members else ""
        about = sentences(group, "Its data are synthetic." if site.synthetic and mixed else "")
        label = Noted(name, about) if about else name
        rows.append(
            [
                label,
                "" if results.survey else site.role,
                _STATUS[site.status],
                *before,
                *counts(site.n, site.events, site.reason),
            ]
        )
    notes = []
    for role, pool in results.pools.items():
        if len(pool.sites) > 1:
            rows.append(
                [
                    "All sites" if results.survey else f"All {role} sites",
                    "",
                    "",
                    "",
                    "",
                    *counts(pool.n, pool.events, None),
                ]
            )
        if pool.site_effect_cramers_v is not None and pool.site_effect_p_value is not None:
            notes.append(
                f"Association of site with outcome among the {'' if results.survey else role + ' '}sites: Cramér's V "
                f"{number(pool.site_effect_cramers_v)}, p-value {p_value(pool.site_effect_p_value)}."
            )
    header = [
        "Site",
        "Role",
        "Status",
        "Not eligible" if results.settings.include else "Assessed",
        "Excluded",
        "Analysed",
        _events(overview),
    ][: len(rows[0])]
    return Table("Patients at each site.", header, rows, "flow", sentences(*notes), text_columns=(0, 1, 2))
