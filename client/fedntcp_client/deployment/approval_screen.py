"""What a site's administrator reads before approving a study: one screen, and on request all details before it."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.deployment.approval_changes import changes
from fedntcp_client.deployment.masks import form_in_words, peers_in_role, why_asked_alone
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.study.approval import WHY_SET_ASIDE, budget_of, status_of, unchecked_parts
from fedntcp_client.study.group import Group
from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.models.base import trusting_models
from fedntcp_common.protocol.budget import MAX_RUNS
from fedntcp_common.protocol.disclosure import EXCEPTIONS, LIMITS, OTHER_OUTPUT, Form, disclosures
from fedntcp_common.protocol.greeting import GREETING_OUTPUT
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.requests.joining import Join
from fedntcp_common.protocol.requests.site_groups import groups_of
from fedntcp_common.study.privacy import stricter
from fedntcp_common.study.site_groups import asked_as
from fedntcp_common.study.study_file import Study

_WIDTH = 100
_MOST_LISTED = 5
"""Of new sites and of changes, on the one screen."""
_SUMS = {
    False: "Masked, so that only the total of several sites is read",
    None: "Masked only when another site is asked too",
    True: "Not masked, because there is no other site",
}
"""By whether the site is asked alone. None stands for sometimes."""


class _Line(NamedTuple):
    text: str
    depth: int = 1
    most_lines: int | None = None
    """On the one screen. A warning is never cut short."""


def approval_screen(proposal: Proposal, member: Membership, cohort: Cohort, *, full: bool = False) -> str:
    screen = _Screen(proposal, member, cohort, full)
    sections = [screen.fields(), screen.limits(), screen.settings()] if full else []
    sections += [screen.the_study(), screen.this_site(), screen.outgoing(), screen.risks(), screen.changed()]
    return "\n\n".join("\n".join(_wrapped(line, full) for line in own) for own in sections)


def _wrapped(line: _Line, full: bool) -> str:
    """The study's texts come from outside, so no control character may reach the terminal."""
    return textwrap.fill(
        "".join(character if character.isprintable() else " " for character in line.text),
        _WIDTH,
        initial_indent="  " * line.depth,
        subsequent_indent="  " * (line.depth + 1),
        max_lines=None if full else line.most_lines,
        placeholder=" ... (see --full)",
        break_on_hyphens=False,
    )


def unchecked_briefly(study: Study) -> str:
    """Empty for a fully checked study."""
    if len(parts := unchecked_parts(study)) <= _WIDTH or study.segmentation is not None:
        return parts
    return f"{len(trusting_models(study.models))} of the study's {len(study.models)} models"


def leaves_site_out(study: Study, site: str) -> bool:
    return study.segmentation is None and study.leave_one_site_out and study.trains_at(site)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(with_cluster_runs(dict.fromkeys(names)))


class _Screen:
    def __init__(self, proposal: Proposal, member: Membership, cohort: Cohort, full: bool) -> None:
        self._proposal, self._member, self._cohort, self._full = proposal, member, cohort, full
        self._study, self._site = study, site = proposal.study, member.site.name
        self._privacy = stricter(member.site.privacy, study.privacy)
        self._status = status_of(cohort, self._privacy, study, site)
        self._group = Group.of(study, site)
        self._counted_before, _ = member.approvals.among_earlier(study, cohort)
        sites = len(proposal.sites)
        self._budget = Counter[str]() if self._status == "declined" else budget_of(study, site, sites)
        self._leaves_sites_out = leaves_site_out(study, site)
        self._names = {asked_as(other, groups_of(study)) for other in proposal.roster}
        self._why_alone = None if self._group else why_asked_alone(study, site, self._names)
        self._alone = (sites == 1 or None) if self._why_alone else False
        by_form = groupby(disclosures([Join.kind, *self._budget]), key=lambda disclosure: disclosure.form)
        self._by_form = {form: list(group) for form, group in by_form}

    def the_study(self) -> Iterator[_Line]:
        study, invitation = self._study, self._member.invitation()
        yield _Line(f"The study '{study.name}', from '{invitation.federation}' at {invitation.address}", 0)
        validation = [f"external, at {', '.join(study.external_sites)}"] if study.external_sites else []
        if study.segmentation is not None:
            yield _Line(f"It trains a network to draw {study.outcome_in_words}, in {study.segmentation.rounds} rounds.")
            yield _Line("Data read: each patient's whole CT, those contours, and the dose. No outcome.")
        else:
            names = [predictor.name for predictor in study.needs.predictors]
            yield _Line(f"Outcome: {study.outcome_in_words}")
            read = _listed([*names, *(maps.describe() for maps in study.needs.maps)]) or "only the outcome"
            yield _Line(f"Data read: {read}", most_lines=6)
            if study.contours:
                yield _Line(f"Automatic contours, drawn here from the CT: {study.contours.describe()}")
            kinds = Counter(spec.kind for spec in study.models.values())
            yield _Line(f"Models: {', '.join(f'{count} {kind}' for kind, count in kinds.items()) or 'none'}")
            if folding := study.folding:
                times = "" if folding.repeats == 1 else f", {folding.repeats} times"
                validation.append(f"{folding.folds}-fold cross-validation{times}")
            validation += ["each training site is left out in turn"] if self._leaves_sites_out else []
        if validation:
            yield _Line(f"Validation: {'; '.join(validation)}", most_lines=2)
        if groups := groups_of(study):
            listed = "; ".join(f"'{name}' ({', '.join(members)})" for name, members in groups.items())
            yield _Line(f"Groups that take part as one site: {listed}", most_lines=2)
        yield from self._roster()

    def this_site(self) -> Iterator[_Line]:
        cohort, trains = self._cohort, self._study.trains_at(self._site)
        role = "training and validation" if trains else "validation only, so it shapes no model"
        is_survey = self._study.segmentation is None and not self._study.models
        yield _Line(f"This site, '{self._site}': {'it describes its patients' if is_survey else role}", 0)
        reasons = Counter(exclusion.reason for exclusion in cohort.exclusions)
        left_out = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common()) or "nobody"
        yield _Line(f"Included: {cohort.headcount()}. Left out: {left_out}.", most_lines=2)
        if cohort.set_aside:
            yield _Line(WHY_SET_ASIDE)
        if self._status == "declined":
            yield _Line("The cohort is too small for the rule below. The site will decline, and the study goes on.")
            if not self._study.segmentation:
                yield _Line("To take part, ask the study's lead to join this site to others under site_groups.")
        if group := self._group:
            yield _Line(
                f"It takes part only together with {', '.join(group.others)}, as '{group.name}'. The rule below holds "
                "for the group as a whole. If the group is too small for it, the group declines."
            )
        if self._status == "withheld":
            yield _Line(
                "The cohort is too small for the rule below, but allow_inferable_counts lets it add to training. Its "
                "own metrics and counts are withheld, but the rare outcome's count and sums can be worked out."
            )

    def outgoing(self) -> Iterator[_Line]:
        yield _Line("What will leave this site: counts and summaries, but no patient's ID, record or image", 0)
        ways = {Form.OPEN: "Open, as this site's own values", Form.BLINDED: "Only as yes or no"}
        for form, group in self._by_form.items():
            titles = dict.fromkeys(own.title[0].lower() + own.title[1:] for own in group if own.fields)
            yield _Line(f"{ways.get(form, _SUMS[self._alone])}: {'; '.join(titles)}.")
        by_outcome = "" if self._study.segmentation else f" with the outcome and {self._privacy.min_count} without"
        yield _Line(f"Rule: a released group has at least {self._privacy.min_count} patients{by_outcome}.")
        yield from (_Line(f"Exception. {text}") for kind, text in EXCEPTIONS.items() if kind in self._budget)

    def risks(self) -> Iterator[_Line]:
        yield _Line("The main risks" if self._full else "The main risks (--full lists all risks and every field)", 0)
        if unchecked := (unchecked_parts if self._full else unchecked_briefly)(self._study):
            yield _Line(
                f"This study is NOT fully checked. The site must trust the coordinator for {unchecked}. A dishonest "
                "or hacked coordinator could extract single patients' values."
            )
        else:
            yield _Line(
                "This study is fully checked: the site refuses any request that departs from it. A dishonest "
                "coordinator could still get some small counts, and the outcomes of a few patients."
            )
        if self._group:
            yield from self._risks_in(self._group)
        elif self._why_alone:
            yield _Line(f"{self._why_alone}, so this site is asked alone, and those sums leave WITHOUT A MASK.")
        elif self._leaves_sites_out:
            yield _Line("Because sites are left out in turn, the coordinator can work out each site's own sums.")
        peers = 0 if self._group else peers_in_role(self._study, self._site, self._names)
        if peers == 1:
            yield _Line("Only one other site has this role, so it can work out this site's sums from the totals.")
        if peers and peers == peers_in_role(self._study, self._site, groups_of(self._study)):
            yield _Line(
                "The other sites with this role are groups, so this site's histogram of risks can be estimated."
            )
        yield _Line("A model can reveal facts about the patients that it was fitted on. Sent data cannot be recalled.")

    def _risks_in(self, group: Group) -> Iterator[_Line]:
        who = (
            f"{group.others[0]} can" if len(group.others) == 1 else "the other members can, if they all work together,"
        )
        yield _Line(
            f"The coordinator can work out the group's sums, but not this site's. Each member can subtract its own "
            f"from the group's. So {who} get this site's counts and sums, and roughly its predicted risks. With few "
            "patients, these are single patients' values and outcomes. Form a group only with sites that you trust."
        )
        if self._counted_before:
            yield _Line(
                "An earlier study counted these patients, so the coordinator can subtract them from the group's."
            )

    def changed(self) -> Iterator[_Line]:
        heading, found = changes(self._proposal, self._member, self._cohort, self._privacy)
        yield _Line(heading, 0)
        shown = found if self._full or len(found) <= _MOST_LISTED + 1 else found[:_MOST_LISTED]
        yield from (_Line(text, most_lines=2) for text in shown)
        if len(shown) < len(found):
            yield _Line(f"There are {len(found) - len(shown)} more changes. Read them with --full.")

    def fields(self) -> Iterator[_Line]:
        yield _Line("Every field that can leave this site", 0)
        for form, group in self._by_form.items():
            yield _Line(f"{form_in_words(form, self._alone)}.")
            for disclosure in group:
                yield _Line(disclosure.purpose, 2)
                yield from (_Line(f"{name}: {description}", 3) for name, description in disclosure.fields.items())
        yield _Line(OTHER_OUTPUT)
        yield _Line(GREETING_OUTPUT)
        yield _Line("No patient ID, date, file path, row or single prediction is among the fields.")

    def limits(self) -> Iterator[_Line]:
        yield _Line("What the rules do not stop", 0)
        yield from (_Line(f"- {limit}") for limit in LIMITS)
        yield _Line("What this approval covers", 0)
        yield _Line(
            f"The site answers at most {self._budget.total():,} requests, and writes each answer to its ledger before "
            f"it leaves. The study may restart {MAX_RUNS - 1} times, with the same limit each time: without a missing "
            "site, after another site's new approval, or after an upgrade. After that, you must approve it again."
        )
        yield _Line("If missing sites leave this one alone in its role, its sums have no mask in that restart.")
        yield _Line("Any change to the study, the sites, this cohort or the privacy rules needs a new approval.")
        yield _Line(
            "In a fully checked study, the site calculates the coefficients of each fit itself, and applies only "
            "models that are in the study or that a fit gave. To refuse all other studies, set "
            "checked_studies_only = true under [privacy] in the site file."
        )

    def settings(self) -> Iterator[_Line]:
        study = self._study
        yield _Line("The study's models and further settings", 0)
        if study.segmentation is None:
            for name, spec in study.models.items():
                inputs = spec.inputs(study.all_variables)
                maps = ["dose maps"] if inputs.maps else []
                yield _Line(f"Model '{name}': {spec.kind}, on {_listed([*inputs.terms, *maps])}")
        told = {"name", "outcome", "models", "contours", "external_sites", "leave_one_site_out", "cross_validation"}
        for key, value in study.model_dump(mode="json", exclude=told, exclude_defaults=True).items():
            yield _Line(f"{key}: {json.dumps(value, ensure_ascii=False)}")

    def _roster(self) -> Iterator[_Line]:
        """The masks depend on the other sites' keys, so a key that the site has not approved before has a line."""
        pinned, roster = self._member.pinned_roster(), self._proposal.roster
        yield _Line(f"Sites ({len(roster)}): {', '.join(roster)}", most_lines=2)
        new = [site for site in roster if site not in pinned and site != self._site]
        for identity in self._proposal.sites:
            site = identity.site
            if site in new:
                note, shown = "NEW: compare this fingerprint with that site", new.index(site) < _MOST_LISTED
            elif site != self._site and pinned[site] != roster[site]:
                note, shown = "KEY CHANGED since you last approved: ask that site why", True
            else:
                note, shown = "this site" if site == self._site else "as you last approved", False
            if shown or self._full:
                yield _Line(f"{identity.fingerprint}  {site} ({note})", 2)
        if len(new) > _MOST_LISTED and not self._full:
            yield _Line(f"Further NEW sites: {len(new) - _MOST_LISTED}. Compare their fingerprints with --full.", 2)
        if self._full and (gone := sorted(pinned.keys() - roster.keys())):
            yield _Line(f"No longer among the sites: {', '.join(gone)}", 2)
