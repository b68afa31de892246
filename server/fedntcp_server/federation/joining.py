"""The first round: the sites join, and show that they use the same definitions."""

import math
from collections import Counter
from collections.abc import Sequence

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.lists import some
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.joining import Join, JoinReply, reference_values
from fedntcp_common.protocol.rounds import Participant
from fedntcp_common.protocol.version import PROTOCOL, release_in_words
from fedntcp_common.study.privacy import MIN_PATIENTS_WITH_INFERABLE_COUNTS
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_server.federation.consortium import Consortium, Members, StudyError
from fedntcp_server.federation.coverage_checks import coverages
from fedntcp_server.federation.federation import BadReplyError, Federation

PHANTOM_TOLERANCE = 1e-4
"""The phantom runs in single precision, which processors round differently. A changed definition moves it far more."""


def check_sites(study: Study, sites: Sequence[str], left_out: Sequence[str] = ()) -> None:
    for site in study.external_sites:
        if site not in (*sites, *left_out):
            raise StudyError(f"external_sites: there is no site named '{site}'. {suggest(site, sites)}")


async def join(study: Study, federation: Federation, sites: Sequence[str]) -> Members:
    join_replies = await federation.each(Join(part=Part(sites=tuple(sorted(sites)))))
    _check_definitions(study, join_replies)
    _check_rosters(join_replies)
    for site, reply in join_replies.items():
        if reply.status == "full" and (reply.patients is None or (reply.events is None and not study.segmentation)):
            raise BadReplyError(site)
    joined = {site: reply for site, reply in join_replies.items() if reply.status != "declined"}
    training = tuple(site for site in joined if study.trains_at(site))
    members = Members(study, federation, join_replies, training, tuple(site for site in joined if site not in training))
    if study.needs.is_survey and not joined:
        federation.min_count = max(reply.min_count for reply in join_replies.values())
        return members
    _check_size(members)
    federation.min_count = max(reply.min_count for reply in joined.values())
    federation.participants = _participants(joined, training)
    return members


async def convene(study: ToxicityStudy, federation: Federation, sites: Sequence[str]) -> Consortium:
    """Joining, and then what a toxicity study has to settle about its variables."""
    members = await join(study, federation, sites)
    consortium = Consortium(study, federation, members.join_replies, members.training, members.external)
    _check_coding(study, {site: members.join_replies[site] for site in members.sites})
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


def _check_coding(study: ToxicityStudy, joined: dict[str, JoinReply]) -> None:
    """No site can tell by itself that its 1 and 2 are the others' 0 and 1, or 1 and 0."""
    for name in dict.fromkeys(name for join_reply in joined.values() for name in join_reply.one_or_two):
        declared = study.all_variables.get(name)
        odd = [site for site, join_reply in joined.items() if name in join_reply.one_or_two]
        others = [site for site, own in joined.items() if site not in odd and own.lacking.get(name) != "all"]
        if declared and (declared.levels or declared.range):
            continue
        if others and all(name in joined[site].binary for site in others):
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
    elif declined:
        min_count = max(members.join_replies[site].min_count for site in declined)
        remedy = (
            f" Too small to take part: {', '.join(declined)}. A site needs {min_count} events and {min_count} "
            f"non-events; with {MIN_PATIENTS_WITH_INFERABLE_COUNTS} patients or more it can still add to training by "
            "setting allow_inferable_counts = true under [privacy] in its site file."
        )
    if not members.sites:
        raise StudyError(f"no site can take part.{remedy}")
    if (study.segmentation is not None or study.learns) and not members.training:
        raise StudyError(f"external_sites: no site is left to train on.{remedy or ' Remove one from the list.'}")
    if study.segmentation is None and study.learns and study.leave_one_site_out and len(members.training) < 2:
        raise StudyError(
            f"leave_one_site_out: needs two or more training sites. Set it to false, or add a site.{remedy}"
        )


def _participants(joined: dict[str, JoinReply], training: tuple[str, ...]) -> dict[str, Participant]:
    first = min(joined)
    participants = {}
    shards = (0, 0)
    for site, join_reply in joined.items():
        if site != first and site not in joined[first].sealed_seeds:
            raise InputError(f"Site '{first}' has approved a roster without '{site}'. It must approve the study again.")
        sealed_seed = joined[first].sealed_seeds.get(site)
        participants[site] = Participant(
            approval=join_reply.approval,
            sealed_seed=sealed_seed,
            first_fold=shards,
            trains=site in training,
            unjudged=join_reply.unjudged,
        )
        if site in training and join_reply.patients and join_reply.events:
            counts = (join_reply.patients - join_reply.events, join_reply.events)
            shards = (shards[0] + counts[0] // join_reply.min_count, shards[1] + counts[1] // join_reply.min_count)
    return participants
