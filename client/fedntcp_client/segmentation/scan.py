"""A patient's images and contours, as a segmentation study holds them."""

from dataclasses import dataclass

from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import Sources


@dataclass(frozen=True)
class Scan:
    """A patient of a segmentation study."""

    sources: Sources
    sample: SourceFile
    """The CT and contours on the network's lattice. Its name is the digest of its content."""
    volumes_cc: dict[str, float]
    """Of the organs that the patient has a contour of."""
