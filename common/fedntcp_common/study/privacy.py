"""The privacy rules. A site owns its own; a study can raise them, never lower them."""

import math

from pydantic import Field

from fedntcp_common.io.settings import Settings

MIN_PATIENTS_WITH_INFERABLE_COUNTS = 10
MOST_FEW_RISKS = 8
TIED_SHARE = 0.25
"""Where more of a site's patients share one value of a term, those who differ can be alone in a fold."""
SOLVABLE_VALUES = 2
"""So many values follow exactly from their sum and the sum of their squares."""
PATIENTS_PER_COLUMN = 3
"""A matrix of second moments over fewer patients a column comes close to giving their rows away."""


class SitePrivacy(Settings):
    """The `[privacy]` table of a site file."""

    min_count: int = Field(default=5, ge=3, le=1000)
    allow_inferable_counts: bool = False
    validation_only: bool = False
    checked_studies_only: bool = Field(default=False, exclude_if=lambda only: not only)


class StudyPrivacy(Settings):
    """The `[privacy]` table of a study. What it leaves unset, each site decides."""

    min_count: int | None = Field(default=None, ge=1, le=1000)
    allow_inferable_counts: bool | None = None


def unless_small(count: int, min_count: int) -> int | None:
    return None if 0 < count < min_count else count


def metrics_give_table(risks: int, patients: int) -> bool:
    """Whether a model with so many different risks has too few possible tables by risk and outcome.

    Its rounded metrics then still single out the true one. The limit comes from decoding simulated sites. Where most
    patients have a risk of their own, a reader does not know the risks, and there is no table to find.
    """
    return risks <= 3 or (
        risks <= min(MOST_FEW_RISKS, patients / 2) and math.comb(patients + 2 * risks - 1, patients) < 2**54
    )


def may_sum_products(patients: int, terms: int) -> bool:
    """Of a design with an intercept."""
    return patients >= PATIENTS_PER_COLUMN * (1 + terms)


def stricter(site: SitePrivacy, study: StudyPrivacy) -> SitePrivacy:
    return SitePrivacy(
        min_count=max(site.min_count, study.min_count or 0),
        allow_inferable_counts=site.allow_inferable_counts and study.allow_inferable_counts is not False,
        validation_only=site.validation_only,
        checked_studies_only=site.checked_studies_only,
    )
