"""What a site's administrator reads before approving a study."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.deployment.masks import form_in_words, why_asked_alone
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.study.approval import WHY_SET_ASIDE, status_of, unchecked_parts
from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.protocol.budget import MAX_RUNS, request_budget
from fedntcp_common.protocol.disclosure import EXCEPTIONS, LIMITS, OTHER_OUTPUT, disclosures
from fedntcp_common.protocol.greeting import GREETING_OUTPUT
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.requests.joining import Join, SiteStatus
from fedntcp_common.study.privacy import SitePrivacy, stricter
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy

_WIDTH = 100
_Line = tuple[int, str]
"""Depth and text."""


def approval_screen(proposal: Proposal, member: Membership, cohort: Cohort) -> str:
    study, site = proposal.study, member.site.name
    privacy = stricter(member.site.privacy, study.privacy)
    status = status_of(cohort, privacy, study.trains_at(site))
    budget = Counter[str]() if status == "declined" else request_budget(study, site, len(proposal.sites))
    invitation = member.invitation()
    sections = {
        "What can leave this site": _outgoing(
            budget, why_asked_alone(study, site, proposal.roster), len(proposal.sites)
        ),
        "What this site checks": _checks(study),
        "What the rules do not stop": ((1, f"- {limit}") for limit in LIMITS),
        f"The study '{study.name}', from '{invitation.federation}' at {invitation.address}": _study(study),
        "The sites, whose keys the masks depend on": _roster(proposal, site, member.pinned_roster()),
        f"This site, '{site}'": _this_site(study, site, cohort, privacy, status, budget),
    }
    return "\n\n".join("\n".join(map(_wrapped, [(0, title), *lines])) for title, lines in sections.items())


def _wrapped(line: _Line) -> str:
    """The study's texts come from outside, so no control character may reach the terminal."""
    depth, text = line
    text = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(text, _WIDTH, initial_indent="  " * depth, subsequent_indent="  " * (depth + 1))


def _outgoing(budget: Counter[str], why_alone: str | None, sites: int) -> Iterator[_Line]:
    alone: bool | None = False
    if why_alone:
        alone = True if sites == 1 else None
        yield 1, f"{why_alone}, so this site is asked alone, and those sums leave WITHOUT A MASK."
    for form, group in groupby(disclosures([Join.kind, *budget]), key=lambda disclosure: disclosure.form):
        yield 1, f"{form_in_words(form, alone)}."
        for disclosure in group:
            yield 2, disclosure.purpose
            yield from ((3, f"{name}: {description}") for name, description in disclosure.fields.items())
    yield 1, OTHER_OUTPUT
    yield 1, GREETING_OUTPUT
    yield 1, "No patient ID, date, file path, row or single prediction is among the fields."


def _checks(study: Study) -> Iterator[_Line]:
    if unchecked := unchecked_parts(study):
        yield 1, f"This study is NOT fully checked. The site must trust the coordinator for {unchecked}."
        yield (
            1,
            "A coordinator that has been taken over could use those requests to extract single patients' values. "
            "To refuse such studies, set checked_studies_only = true under [privacy] in the site file.",
        )
    else:
        yield (
            1,
            "This study is fully checked. The site works out each fit's coefficients itself, applies only models that "
            "are in the study or that a fit gave, and refuses any request that departs from the study.",
        )


def _study(study: Study) -> Iterator[_Line]:
    if study.segmentation is not None:
        yield 1, f"It trains a network to draw {study.outcome_in_words}, in {study.segmentation.rounds} rounds."
        yield 1, "Data read: each patient's whole CT, those contours, and the dose. No outcome."
    else:
        yield from _toxicity_study(study)
    yield from _further_settings(study)


def _toxicity_study(study: ToxicityStudy) -> Iterator[_Line]:
    names = [predictor.name for predictor in study.needs.predictors]
    yield 1, f"Outcome: {study.outcome_in_words}"
    yield 1, f"Data read: {_listed([*names, *(maps.describe() for maps in study.needs.maps)])}"
    if study.contours:
        yield 1, f"Automatic contours, drawn here from the CT: {study.contours.describe()}"
    for name, spec in study.models.items():
        inputs = spec.inputs(study.all_variables)
        maps = ["dose maps"] if inputs.maps else []
        yield 1, f"Model '{name}': {spec.kind}, on {_listed([*inputs.terms, *maps])}"
    if study.leave_one_site_out and study.learns:
        yield 1, "Each training site is left out in turn, so the coordinator can work out each site's own sums."
    if folding := study.folding:
        times = "once" if folding.repeats == 1 else f"{folding.repeats} times"
        yield 1, f"Cross-validation: {folding.folds} folds, {times}"


def _further_settings(study: Study) -> Iterator[_Line]:
    if study.external_sites:
        yield 1, f"External validation at: {', '.join(study.external_sites)}"
    told = {"name", "outcome", "models", "contours", "external_sites", "leave_one_site_out", "cross_validation"}
    for key, value in study.model_dump(mode="json", exclude=told, exclude_defaults=True).items():
        yield 1, f"{key}: {json.dumps(value, ensure_ascii=False)}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(with_cluster_runs(dict.fromkeys(names)))


def _roster(proposal: Proposal, site: str, pinned: dict[str, bytes]) -> Iterator[_Line]:
    roster = proposal.roster
    for identity in proposal.sites:
        if identity.site == site:
            note = "this site"
        elif identity.site not in pinned:
            note = "NEW: compare this fingerprint with that site"
        elif pinned[identity.site] != roster[identity.site]:
            note = "KEY CHANGED since you last approved: ask that site why"
        else:
            note = "as you last approved"
        yield 1, f"{identity.fingerprint}  {identity.site} ({note})"
    if gone := sorted(pinned.keys() - roster.keys()):
        yield 1, f"No longer on the roster: {', '.join(gone)}"


def _this_site(
    study: Study, site: str, cohort: Cohort, privacy: SitePrivacy, status: SiteStatus, budget: Counter[str]
) -> Iterator[_Line]:
    yield 1, f"Role: {'training and validation' if study.trains_at(site) else 'validation only; it shapes no model'}"
    yield 1, f"Cohort: {cohort.headcount()}"
    for reason, count in Counter(exclusion.reason for exclusion in cohort.exclusions).items():
        yield 2, f"{count} left out: {reason}"
    if cohort.set_aside:
        yield 2, WHY_SET_ASIDE
    by_outcome = "" if study.segmentation else " with the outcome and as many without"
    yield 1, f"Rule: a released group has at least {privacy.min_count} patients{by_outcome}."
    yield from ((2, f"Exception. {text}") for kind, text in EXCEPTIONS.items() if kind in budget)
    if status == "declined":
        yield 1, "The cohort is too small for that rule. The site will decline, and the study goes on without it."
    if status == "withheld":
        yield (
            1,
            "The cohort is too small for that rule, but allow_inferable_counts lets it add to training. Its own "
            "metrics and counts are withheld, yet the rare outcome's count and sums can be worked out from totals.",
        )
    yield 1, f"Bound: at most {budget.total():,} requests, each written to the ledger before its answer leaves."
    yield (
        2,
        f"The study may restart {MAX_RUNS - 1} times, with the same bound each time: without a missing site, after "
        "another site's new approval, or after an upgrade. Once those are used, approving again renews them.",
    )
    yield 2, "If missing sites leave this one alone in its role, its sums have no mask in that restart."
    yield 1, "Any change to the study, the roster, this cohort or these rules needs a new approval."
