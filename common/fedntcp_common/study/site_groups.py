"""Groups of sites. A group is asked, masked and reported as one site, under its own name."""

from collections import Counter
from collections.abc import Collection, Mapping

from fedntcp_common.models.base import ModelSpec

SiteGroups = Mapping[str, tuple[str, ...]]


def asked_as(site: str, groups: SiteGroups) -> str:
    """The name that requests and results have for a site: its group's, or else its own."""
    return next((group for group, members in groups.items() if site in members), site)


def check_groups(groups: SiteGroups, external_sites: Collection[str], models: Mapping[str, ModelSpec]) -> None:
    """Raises ValueError."""
    listed = Counter(site for members in groups.values() for site in members)
    for group, members in groups.items():
        if group in listed:
            raise ValueError(f"site_groups.{group}: a site has this name too. Give the group a name of its own")
        if twice := [site for site in members if listed[site] > 1]:
            raise ValueError(f"site_groups.{group}: '{twice[0]}' is listed twice. A site belongs to one group")
        if len(members) < 2:
            raise ValueError(f"site_groups.{group}: a group needs two or more sites. Add one, or remove the group")
        if apart := [site for site in members if site in external_sites]:
            raise ValueError(f"external_sites: '{apart[0]}' takes part only with its group. List '{group}' instead")
        for name, spec in models.items():
            if group not in external_sites and (spec.needs_centroids or spec.recalibrate == "isotonic"):
                raise ValueError(
                    f"models.{name}: it learns from summaries that each site sends by itself, and the members of "
                    f"'{group}' send none. List '{group}' in external_sites, or remove the model"
                )
