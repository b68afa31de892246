"""How many fractions each phase of a treatment had, and how much of its exported dose was given."""

from dataclasses import replace

from fedntcp_client.intake.exports.patient_table import Fractions
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources
from fedntcp_common.dosimetry.problems import NotComputable

_UNDER = f"under fractions {SETTLE}"
_MOST_IN_JOINED_PHASES = 45


def with_fractions(sources: Sources, settled: tuple[Fractions, ...], tabulated: int | None) -> Sources:
    """Counts come from the per-patient table, else from the plan, else from the clinical table's `fractions`.

    Counts that contradict each other leave the physical dose in doubt too. A missing count costs only EQD2.
    """
    if not sources.phases:
        return sources
    try:
        sources = _with_brachytherapy(sources, settled)
        return _as_settled(sources, settled) if settled else _as_planned(sources, tabulated)
    except NotComputable as problem:
        return replace(sources, dose_problem=str(problem))


def _with_brachytherapy(sources: Sources, settled: tuple[Fractions, ...]) -> Sources:
    """Its planning systems export one fraction's dose or that of all under the same label."""
    for index, phase in enumerate(sources.phases):
        if not phase.brachytherapy:
            continue
        if index >= len(settled) or settled[index].calculated is None:
            count = _total(phase.planned_fractions) or 4
            either = f" '{count} of 1' if it is that of one fraction, or" if count > 1 else ""
            raise NotComputable(
                f"{phase.name} is a brachytherapy dose, which is not taken for external beam. To use it, write"
                f"{either} '{count} of {count}' if it is all that was given, {_UNDER}"
            )
        if phase.brachytherapy != "HDR":
            sources = replace(
                sources,
                eqd2_problem=f"{phase.name} is a brachytherapy dose that is not known to be HDR, so its EQD2 depends "
                "on the dose rate. Use physical dose",
            )
    return sources


def _as_settled(sources: Sources, settled: tuple[Fractions, ...]) -> Sources:
    if len(settled) != len(sources.phases):
        raise NotComputable(f"the dose has {len(sources.phases)} phases. Give as many counts {_UNDER}, as in 25 + 10")
    return replace(
        sources,
        phases=tuple(map(_settled_phase, sources.phases, settled)),
        summed_fractions=any(len(phase.planned_fractions) > 1 for phase in sources.phases),
    )


def _settled_phase(phase: PhaseSource, fractions: Fractions) -> PhaseSource:
    given, planned = fractions.given, _total(phase.planned_fractions)
    if phase.one_session:
        return replace(phase, fractions=given, confirmed=True)
    # A count of 1 is what a plan holds where nobody entered one.
    if fractions.calculated is None and planned not in (None, 1, given):
        raise NotComputable(
            f"the plan has {planned} fractions, but there are {given} {_UNDER}. Write '{given} of {planned}' to scale "
            f"the dose to those that were given, or '{given} of {given}' if the exported dose is all that was given"
        )
    share = given / (fractions.calculated or given)
    if share != 1 and len(phase.planned_fractions) > 1:
        raise NotComputable(
            "one dose covers several fraction groups, so it cannot be scaled. Export a dose for each group"
        )
    return replace(phase, fractions=given, given_share=share, confirmed=True, vouched_for=fractions.calculated == given)


def _as_planned(sources: Sources, tabulated: int | None) -> Sources:
    phases = sources.phases
    counts = tuple(count for phase in phases for count in phase.planned_fractions)
    total = _total(counts)
    if total and tabulated not in (None, total):
        raise NotComputable(
            f"the plan has {total} fractions, but {tabulated} were stated. "
            f"Look for a phase that was not exported, or settle the count {_UNDER}"
        )
    if total and total > _MOST_IN_JOINED_PHASES and len(phases) > 1 and not tabulated:
        raise NotComputable(
            f"the phases add up to {total} fractions, as where a replan was calculated for the whole course. "
            f"Say how many of each were given {_UNDER}, as in '20 of 35 + 15 of 35'"
        )
    if len(counts) > len(phases):
        remedy = (
            "Use physical dose, or accept" if sources.format == "dvhs" else "Export a dose for each group, or accept"
        )
        return replace(
            sources,
            eqd2_problem=f"one dose covers fraction groups of {' + '.join(str(count or '?') for count in counts)} "
            f"fractions, so it has no exact EQD2. {remedy} the summed count {_UNDER}",
        )
    if not total and not (tabulated and len(phases) == 1):
        remedy = "Export the RTPLAN"
        if sources.format == "dvhs":
            remedy = "Add a column fractions to the clinical table (or give --fractions)"
        return replace(
            sources,
            eqd2_problem="EQD2 needs the number of fractions, and no plan gives it. "
            f"{remedy}, give it {_UNDER}, or use physical dose",
        )
    counted = tuple(
        replace(phase, fractions=count or tabulated, confirmed=total == tabulated)
        for phase, count in zip(phases, counts, strict=True)
    )
    return replace(sources, phases=counted)


def _total(counts: tuple[int | None, ...]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
