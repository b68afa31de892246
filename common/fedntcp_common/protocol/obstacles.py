"""Why a site does not take part in a proposed study. It tells the coordinator one of these, and no text of its own."""

from enum import StrEnum

from fedntcp_common.io.errors import InputError


class Obstacle(StrEnum):
    """The names travel. None follows from patients' data unless the site's administrator has asked to approve."""

    NOT_REVIEWED = "it has the proposal, and has not approved it yet"
    TOO_LARGE = "it has no room for the proposal; send it the file"
    MIN_COUNT = "its minimum group size is above the study's"
    VALIDATION_ONLY = "it takes part in validation only, and the study would train there"
    CHECKED_ONLY = "it accepts only fully checked studies"
    DATA = "its data lack something that the study needs, or cannot be read as the study asks"
    TOO_FEW = "it has approved, but has too few patients or events, and will decline"
    DECLINED = "its administrator has declined the study"
    WITHDRAWN = "it has withdrawn from the study"


class ObstacleError(InputError):
    """Its text stays at the site."""

    def __init__(self, obstacle: Obstacle, text: str) -> None:
        super().__init__(text)
        self.obstacle = obstacle
