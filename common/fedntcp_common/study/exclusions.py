"""Why a patient is left out of a study. Only these codes can leave a site; the details stay."""

from enum import StrEnum


class ExclusionReason(StrEnum):
    UNKNOWN_ELIGIBILITY = "eligibility not known"
    MISSING_OUTCOME = "outcome missing"
    SHORT_FOLLOW_UP = "follow-up too short"
    MISSING_VALUE = "clinical value missing"
    INVALID_VALUE = "clinical value invalid"
    NO_IMAGES = "no dose or contours found"
    IMAGE_PROBLEM = "dose or contours unusable"
    NO_AUTOMATIC_CONTOUR = "no plausible automatic contour"
    SET_ASIDE = "set aside because of an earlier study"
