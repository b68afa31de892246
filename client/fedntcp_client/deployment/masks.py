"""When a site's sums have no mask. A mask cancels against another site's, so a site that is asked alone has none."""

from collections.abc import Collection

from fedntcp_common.protocol.disclosure import Form
from fedntcp_common.study.study_file import Study

_ALONE = {
    Form.MASKED: "Not masked: this site is asked alone, so the coordinator reads its own sums",
    Form.BLINDED: "Blinded, not masked: this site is asked alone, and the coordinator learns only yes or no",
}
_PERHAPS_ALONE = {
    Form.MASKED: "With a mask only if another site is asked too: otherwise the coordinator reads this site's own sums",
    Form.BLINDED: "Blinded, and masked if another site is asked too: the coordinator learns only yes or no",
}


def form_in_words(form: Form, alone: bool | None) -> str:
    """`alone` is None where it is not known."""
    return {True: _ALONE, None: _PERHAPS_ALONE, False: {}}[alone].get(form, form.value)


def why_asked_alone(study: Study, site: str, sites: Collection[str]) -> str | None:
    """None where the study always asks another of the sites with this one."""
    peers, trains = peers_in_role(study, site, sites), study.trains_at(site)
    if not peers:
        return f"This is the only {'training' if trains else 'validating'} site"
    if peers == 1 and trains and study.segmentation is None and study.leave_one_site_out:
        return "The only other training site is left out in turn"
    return None


def peers_in_role(study: Study, site: str, sites: Collection[str]) -> int:
    """Sums are taken over the training sites, or over the external ones."""
    return sum(study.trains_at(other) == study.trains_at(site) for other in sites if other != site)
