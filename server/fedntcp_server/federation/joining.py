"""The first round: the sites join, and show that they use the same definitions."""

import math
from collections import Counter
from collections.abc import Sequence

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.lists import some
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.joining import Join, Standing, reference_values
from fedntcp_common.protocol.rounds import Seat
from fedntcp_common.study.privacy import MIN_PATIENTS_WITH_INFERABLE_COUNTS
from fedntcp_common.study.toxicity import Study
from fedntcp_server.federation.consortium import Consortium, StudyError
from fedntcp_server.federation.coverage_checks import coverages
from fedntcp_server.federation.federation import BadReplyError, Federation

PHANTOM_TOLERANCE = 1e-4
"""The phantom runs in single precision, which processors round differently. A changed definition moves it far more."""


def check_sites(study: Study, sites: Sequence[str], left_out: Sequence[str] = ()) -> None:
    for site in study.external_sites:
        if site not in (*sites, *left_out):
            raise StudyError(f"external_sites: there is no site named '{site}'. {suggest(site, sites)}")


async def convene(study: Study, federation: Federation, sites: Sequence[str]) -> Consortium:
    standings = await federation.each(Join(part=Part(sites=tuple(sorted(sites)))))
    _check_definitions(study, standings)
    _check_rosters(standings)
    joined = {site: standing for site, standing in standings.items() if standing.status != "declined"}
    training = tuple(site for site in joined if study.trains_at(site))
    consortium = Consortium(
        study, federation, standings, training, tuple(site for site in joined if site not in training)
    )
    _check_size(consortium)
    _check_coding(study, joined)
    for variable in study.subgroups:
        if not consortium.levels(variable):
            raise StudyError(f"subgroups: '{variable}' is continuous. Give a limit, as in '{variable}>=65'.")
    federation.min_count = max(standing.min_count for standing in joined.values())
    federation.seats = _seats(joined, training)
    consortium.coverage.update(await coverages(consortium))
    return consortium


def _check_definitions(study: Study, standings: dict[str, Standing]) -> None:
    expected = reference_values(study)
    faults = []
    for site, standing in standings.items():
        differing = [
            name
            for name, value in expected.items()
            if not math.isclose(
                standing.phantom.get(name, math.nan), value, rel_tol=PHANTOM_TOLERANCE, abs_tol=PHANTOM_TOLERANCE
            )
        ]
        if standing.version != __version__:
            faults.append(f"site '{site}' runs fedntcp {standing.version[:20]!r}")
        elif differing:
            faults.append(f"site '{site}' computes other values for the test phantom ({', '.join(differing[:3])})")
    if faults:
        raise InputError(
            f"The study cannot start: {'; '.join(faults)}. Install fedntcp {__version__} there, unchanged, "
            "as at the coordinator."
        )


def _check_rosters(standings: dict[str, Standing]) -> None:
    """Masks cancel only between sites that hold each other's present keys."""
    usual = Counter(standing.roster for standing in standings.values()).most_common(1)[0][0]
    if odd := [site for site, standing in standings.items() if standing.roster != usual]:
        raise InputError(
            f"The study cannot start: {', '.join(odd)} approved another roster of sites than the rest. "
            "Every site must approve the study with the present roster."
        )


def _check_coding(study: Study, joined: dict[str, Standing]) -> None:
    """No site can tell by itself that its 1 and 2 are the others' 0 and 1, or 1 and 0."""
    for name in dict.fromkeys(name for standing in joined.values() for name in standing.one_or_two):
        declared = study.all_variables.get(name)
        odd = [site for site, standing in joined.items() if name in standing.one_or_two]
        others = [site for site, own in joined.items() if site not in odd and own.lacking.get(name) != "all"]
        if declared and (declared.levels or declared.range):
            continue
        if others and all(name in joined[site].binary for site in others):
            raise StudyError(
                f"variables.{name}: it holds 1 and 2 at {some(odd)}, but 0 and 1 at {some(others)}. Map the codes "
                f'under [columns."{name}"] in the site file or, if they are counts or grades, declare a range here.'
            )


def _check_size(consortium: Consortium) -> None:
    study = consortium.study
    declined = [site for site, standing in consortium.standings.items() if standing.status == "declined"]
    remedy = ""
    if declined and study.segmentation:
        remedy = f" Too few patients with a CT and a contour: {', '.join(declined)}."
    elif declined:
        min_count = max(consortium.standings[site].min_count for site in declined)
        remedy = (
            f" Too small to take part: {', '.join(declined)}. A site needs {min_count} events and {min_count} "
            f"non-events; with {MIN_PATIENTS_WITH_INFERABLE_COUNTS} patients or more it can still add to training by "
            "setting allow_inferable_counts = true under [privacy] in its site file."
        )
    if not consortium.sites:
        raise StudyError(f"no site can take part.{remedy}")
    if study.learns and not consortium.training:
        raise StudyError(f"external_sites: no site is left to train on.{remedy or ' Remove one from the list.'}")
    if study.learns and study.leave_one_site_out and len(consortium.training) < 2:
        raise StudyError(
            f"leave_one_site_out: needs two or more training sites. Set it to false, or add a site.{remedy}"
        )


def _seats(joined: dict[str, Standing], training: tuple[str, ...]) -> dict[str, Seat]:
    first = min(joined)
    seats = {}
    shards = (0, 0)
    for site, standing in joined.items():
        if site != first and site not in joined[first].sealed_seeds:
            raise InputError(f"Site '{first}' has approved a roster without '{site}'. It must approve the study again.")
        sealed_seed = joined[first].sealed_seeds.get(site)
        seats[site] = Seat(approval=standing.approval, sealed_seed=sealed_seed, first_fold=shards)
        if standing.status == "full" and (standing.patients is None or standing.events is None):
            raise BadReplyError(site)
        if site in training and standing.patients and standing.events:
            counts = (standing.patients - standing.events, standing.events)
            shards = (shards[0] + counts[0] // standing.min_count, shards[1] + counts[1] // standing.min_count)
    return seats
