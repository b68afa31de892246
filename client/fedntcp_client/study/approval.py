"""A site's consent to one study, with one cohort, among one roster of sites."""

import hashlib
import json
from collections import Counter
from typing import Literal

from pydantic import Field

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.study.group import Group
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.wire import Message
from fedntcp_common.models.base import trusting_models
from fedntcp_common.protocol.budget import request_budget
from fedntcp_common.protocol.obstacles import Obstacle, ObstacleError
from fedntcp_common.protocol.requests.base import Digest, SummaryRequest
from fedntcp_common.protocol.requests.joining import SiteStatus
from fedntcp_common.protocol.requests.site_groups import FORMING
from fedntcp_common.protocol.rounds import REQUESTS, RefusalCode, RefusalError
from fedntcp_common.study.privacy import MIN_PATIENTS_WITH_INFERABLE_COUNTS, SitePrivacy
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy

WHY_SET_ASIDE = (
    "This cohort differs from that of an earlier study in only a few patients or values, which a comparison of the "
    "two results would show. So a few new patients wait for a later study, or other patients are left out as well."
)
_ALSO_OF_A_GROUP = (
    *("score_totals", "groups_are_small", "histogram", "count_scores", "rank_folds", "concordance", "horizon_totals"),
    *("calibration_residuals", "compare_concordance", "levels_are_small", "count_levels", "sum_values"),
    "spread_is_sparse",
)


class Approval(Message):
    format: Literal[1] = 1
    id: Digest
    site: str
    study: Study
    roster: dict[str, Digest]
    """Each site's public mask key, in hex."""
    privacy: SitePrivacy
    """The stricter of the site's rules and the study's."""
    cohort: Digest
    """Without those who are set aside."""
    set_aside: tuple[str, ...] = ()
    shards: tuple[int, ...] = ()
    """Each patient's. A segmentation study has no folds. Those of version 0.1.0 follow from the site's secret."""
    counted_before: bool = Field(default=False, exclude_if=lambda counted: not counted)
    """At a member of a group: whether an earlier study counted these patients without some of today's members."""
    changed: int = Field(default=0, exclude_if=lambda patients: not patients)
    """At a member of a group: the fewest patients by which the cohort differs from an earlier one."""

    @property
    def toxicity_study(self) -> ToxicityStudy:
        """For a request about outcomes or toxicity models, which lies outside any other study."""
        if self.study.segmentation is not None:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return self.study


def unchecked_parts(study: Study) -> str:
    """In words, what still trusts the coordinator. Empty for a fully checked study."""
    if not isinstance(study, ToxicityStudy):
        return "the segmentation network"
    return ", ".join(f"model '{name}' ({study.models[name].kind})" for name in trusting_models(study.models))


def cohort_for(site: SiteFile, study: Study, progress: Progress | None = None) -> Cohort:
    """The patients that the site would contribute. Raises InputError for a study that it must not approve."""
    if (study.privacy.min_count or site.privacy.min_count) < site.privacy.min_count:
        raise ObstacleError(
            Obstacle.MIN_COUNT,
            f"The study sets privacy.min_count = {study.privacy.min_count}, below site '{site.name}''s "
            f"{site.privacy.min_count}. A study cannot lower a site's rules: raise or remove the study's value.",
        )
    if site.privacy.validation_only and study.trains_at(site.name):
        raise ObstacleError(
            Obstacle.VALIDATION_ONLY,
            f"Site '{site.name}' is set to privacy.validation_only, but the study would train there. "
            f"Add '{site.name}' to the study's external_sites.",
        )
    if site.privacy.checked_studies_only and (unchecked := unchecked_parts(study)):
        raise ObstacleError(
            Obstacle.CHECKED_ONLY,
            f"Site '{site.name}' is set to privacy.checked_studies_only, but it cannot check the requests for "
            f"{unchecked}. Leave that out of the study, or remove the setting from the site file.",
        )
    cohort = build_cohort(site, study.needs, progress)
    if study.segmentation is None:
        Columns(cohort, study.inputs, study.all_variables, site.clinical)  # refuses an undefined transform
    return cohort


def status_of(cohort: Cohort, privacy: SitePrivacy, study: Study, site: str) -> SiteStatus:
    if Group.of(study, site):
        return "grouped"
    patients, events = len(cohort.patient_ids), cohort.events
    if events is None:
        return "full" if patients >= privacy.min_count else "declined"
    if min(events, patients - events) >= privacy.min_count:
        return "full"
    enough = patients >= max(MIN_PATIENTS_WITH_INFERABLE_COUNTS, 2 * privacy.min_count)
    # A survey asks which sites are too small, and nothing can hide a small count in the external sites' total.
    adds = privacy.allow_inferable_counts and site not in study.external_sites and not study.needs.is_survey
    return "withheld" if adds and enough else "declined"


def budget_of(study: Study, site: str, sites: int) -> Counter[str]:
    """A member sends no summary of its own. Its group's are masked sums, like those of its pool."""
    budget = request_budget(study, site, sites)
    if not Group.of(study, site):
        return budget
    for kind in list(budget):
        if issubclass(request := REQUESTS[kind], SummaryRequest) and request.describes_site:
            del budget[kind]
        elif kind in _ALSO_OF_A_GROUP:
            budget[kind] *= 2
    return budget + Counter(FORMING)


def cohort_digest(cohort: Cohort) -> str:
    """Changes with any patient, outcome or value. It stays at the site."""
    content = hashlib.sha256(json.dumps(cohort.patient_ids).encode() + cohort.strata.tobytes())
    for values in (*cohort.columns.values(), *cohort.outcome_details.values()):
        content.update(values.astype("<f8").tobytes())
    for dvhs in cohort.dvhs.values():
        content.update(dvhs.dose_gy.astype("<f8").tobytes() + dvhs.shares.astype("<f8").tobytes())
    content.update("".join(path.name for paths in cohort.maps.values() for path in paths).encode())
    content.update("".join(scan.sample.name for scan in cohort.scans or ()).encode())
    return content.hexdigest()
