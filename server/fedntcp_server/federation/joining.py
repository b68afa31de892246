"""The first round: the sites join, and show that they use the same definitions."""

import json
import math
from collections import Counter
from collections.abc import Sequence

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.lists import some
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.joining import Join, JoinReply, reference_values
from fedntcp_common.protocol.requests.site_groups import GroupFacts, groups_of
from fedntcp_common.protocol.rounds import Participant
from fedntcp_common.protocol.version import PROTOCOL, release_in_words
from fedntcp_common.study.site_groups import asked_as
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.declarations import Predictor
from fedntcp_server.federation.consortium import Consortium, Members, StudyError
from fedntcp_server.federation.coverage_checks import coverages
from fedntcp_server.federation.federation import BadReplyError, Federation
from fedntcp_server.federation.site_groups import FormedGroup, form_group

PHANTOM_TOLERANCE = 1e-4
"""The phantom runs in single precision, which processors round differently. A changed definition moves it far more."""


def check_sites(study: Study, sites: Sequence[str], left_out: Sequence[str] = ()) -> None:
    groups, everyone = groups_of(study), [*sites, *left_out]
    for group, members in groups.items():
        if group in everyone:
            raise StudyError(f"site_groups.{group}: a site has this name too. Give the group a name of its own.")
        for site in members:
            if site not in everyone:
                raise StudyError(f"site_groups.{group}: there is no site named '{site}'. {suggest(site, sites)}")
    for site in study.external_sites:
        if site not in (*everyone, *groups):
            hint = suggest(site, [*sites, *groups])
            raise StudyError(f"external_sites: there is no site named '{site}'. {hint}")


def with_whole_groups(study: Study, sites: Sequence[str], left_out: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sites to ask, and the names that are left out. Two runs that differed by a member would show its sums."""
    groups = groups_of(study)
    names = list(dict.fromkeys(asked_as(site, groups) for site in left_out))
    if not (asked := [site for site in sites if asked_as(site, groups) not in names]):
        raise StudyError("site_groups: a group takes part only with all its members, so no site is left.")
    return asked, names


async def join(study: Study, federation: Federation, sites: Sequence[str]) -> Members:
    join_replies = await federation.each(Join(part=Part(sites=tuple(sorted(sites)))))
    _check_definitions(study, join_replies)
    _check_rosters(join_replies)
    for site, reply in join_replies.items():
        if (reply.status == "grouped") != (asked_as(site, groups_of(study)) != site):
            raise BadReplyError(site)
        if reply.status == "full" and (reply.patients is None or (reply.events is None and not study.segmentation)):
            raise BadReplyError(site)
    groups = {} if study.segmentation is not None else await _formed_groups(study, federation, join_replies)
    by_name = {site: reply for site, reply in join_replies.items() if asked_as(site, groups_of(study)) == site}
    join_replies = dict(sorted((by_name | {name: own.join_reply for name, own in groups.items()}).items()))
    joined = {site: reply for site, reply in join_replies.items() if reply.status != "declined"}
    training = tuple(site for site in joined if study.trains_at(site))
    external = tuple(site for site in joined if site not in training)
    members = Members(study, federation, join_replies, training, external, groups)
    if study.needs.is_survey and not joined:
        federation.min_count = max(reply.min_count for reply in join_replies.values())
        return members
    _check_size(members)
    federation.min_count = max(reply.min_count for reply in joined.values())
    federation.participants = _participants(study, joined, {name: own.members for name, own in groups.items()})
    return members


async def _formed_groups(
    study: ToxicityStudy, federation: Federation, join_replies: dict[str, JoinReply]
) -> dict[str, FormedGroup]:
    """One after the other, each in a run of its own."""
    formed = {}
    for name, sites in sorted(study.site_groups.items()):
        if members := {site: reply for site, reply in join_replies.items() if site in sites}:
            federation.min_count = max(reply.min_count for reply in members.values())
            federation.participants = _participants(study, {name: members[min(members)]}, {name: members})
            formed[name] = await form_group(study, federation, name, members)
    return formed


async def convene(study: ToxicityStudy, federation: Federation, sites: Sequence[str]) -> Consortium:
    """Joining, and then what a toxicity study has to settle about its variables."""
    members = await join(study, federation, sites)
    consortium = Consortium(study, federation, members.join_replies, members.training, members.external, members.groups)
    _check_coding(
        study, {site: members.join_replies[site] for site in members.sites}, members.groups_among(members.sites)
    )
    for variable in study.subgroups:
        if not consortium.levels(variable):
            raise StudyError(f"subgroups: '{variable}' is continuous. Give a limit, as in '{variable}>=65'.")
    consortium.coverage.update(await coverages(consortium))
    return consortium


def _check_definitions(study: Study, join_replies: dict[str, JoinReply]) -> None:
    expected = reference_values(study)
    faults = []
    for site, join_reply in join_replies.items():
        differing = [
            name
            for name, value in expected.items()
            if not math.isclose(
                join_reply.phantom.get(name, math.nan), value, rel_tol=PHANTOM_TOLERANCE, abs_tol=PHANTOM_TOLERANCE
            )
        ]
        if join_reply.protocol != PROTOCOL:
            faults.append(f"site '{site}' runs {release_in_words(join_reply.version, join_reply.protocol)}")
        elif differing:
            faults.append(f"site '{site}' computes other values for the test phantom ({', '.join(differing[:3])})")
    if faults:
        raise InputError(
            f"The study cannot start: {'; '.join(faults)}. Install {release_in_words(__version__, PROTOCOL)} there, "
            "unchanged, or another release with that protocol."
        )


def _check_rosters(join_replies: dict[str, JoinReply]) -> None:
    """Masks cancel only between sites that hold each other's present keys."""
    usual = Counter(join_reply.roster for join_reply in join_replies.values()).most_common(1)[0][0]
    if odd := [site for site, join_reply in join_replies.items() if join_reply.roster != usual]:
        raise InputError(
            f"The study cannot start: {', '.join(odd)} approved another roster of sites than the rest. "
            "Every site must approve the study with the present roster."
        )


def _check_coding(study: ToxicityStudy, joined: dict[str, JoinReply], groups: dict[str, GroupFacts]) -> None:
    """No site can tell by itself that its 1 and 2 are the others' 0 and 1, or 1 and 0."""
    for name in dict.fromkeys(name for join_reply in joined.values() for name in join_reply.one_or_two):
        declared = study.all_variables.get(name)
        odd = [site for site, join_reply in joined.items() if name in join_reply.one_or_two]
        others = [site for site, own in joined.items() if site not in odd and own.lacking.get(name) != "all"]
        if declared and (declared.levels or declared.range):
            continue
        mixed = [site for site in odd if site in groups and not groups[site].has("no zero", Predictor(name, None))]
        if (others or mixed) and all(name in joined[site].binary for site in others):
            odd, others = (
                [f"some members of {site}" if site in mixed else site for site in own] for own in (odd, others + mixed)
            )
            raise StudyError(
                f"variables.{name}: it holds 1 and 2 at {some(odd)}, but 0 and 1 at {some(others)}. Map the codes "
                f'under [columns."{name}"] in the site file or, if they are counts or grades, declare a range here.'
            )


def _check_size(members: Members) -> None:
    study = members.study
    declined = [site for site, join_reply in members.join_replies.items() if join_reply.status == "declined"]
    remedy = ""
    if declined and study.segmentation:
        remedy = f" Too few patients with a CT and a contour: {', '.join(declined)}."
    elif alone := [site for site in declined if site not in members.groups]:
        min_count = max(members.join_replies[site].min_count for site in alone)
        remedy = (
            f" Too small to take part: {', '.join(alone)}. A site needs {min_count} events and {min_count} "
            "non-events. Smaller sites can take part together as one: list them in the study, as in "
            f"site_groups = {{ small = {json.dumps(alone if len(alone) > 1 else [*alone, 'another site'])} }}."
        )
    remedy += "".join(
        f" Group '{name}' declined: {own.why_declined}" for name, own in members.groups.items() if not own.facts
    )
    if not members.sites:
        raise StudyError(f"no site can take part.{remedy}")
    if (study.segmentation is not None or study.learns) and not members.training:
        raise StudyError(f"external_sites: no site is left to train on.{remedy or ' Remove one from the list.'}")
    if study.segmentation is None and study.learns and study.leave_one_site_out and len(members.training) < 2:
        raise StudyError(
            f"leave_one_site_out: needs two or more training sites. Set it to false, or add a site.{remedy}"
        )


def _participants(
    study: Study, joined: dict[str, JoinReply], groups: dict[str, dict[str, JoinReply]]
) -> dict[str, Participant]:
    """`joined` has each group as one site, and `groups` its members."""
    behind = {name: groups.get(name, {name: reply}) for name, reply in joined.items()}
    first, of_first = min((item for own in behind.values() for item in own.items()), key=lambda item: item[0])
    participants = {}
    shards = (0, 0)
    for name, whole in joined.items():
        counts = (0, 0)
        if study.trains_at(name) and whole.patients and whole.events:
            counts = ((whole.patients - whole.events) // whole.min_count, whole.events // whole.min_count)
        for place, (site, join_reply) in enumerate(behind[name].items()):
            if site != first and site not in of_first.sealed_seeds:
                raise InputError(
                    f"Site '{first}' has approved a roster without '{site}'. It must approve the study again."
                )
            non_events, events = (place * count // len(behind[name]) for count in counts)  # as if of equal size
            participants[site] = Participant(
                approval=join_reply.approval,
                sealed_seed=of_first.sealed_seeds.get(site),
                first_fold=(shards[0] + non_events, shards[1] + events),
                trains=study.trains_at(name),
                unjudged=whole.unjudged,
                group=name if name in groups else None,
            )
        shards = (shards[0] + counts[0], shards[1] + counts[1])
    return participants
