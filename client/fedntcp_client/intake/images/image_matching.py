"""Pairing the patient IDs of the table with those of the images."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedntcp_client.intake.tables.table import normalised_id


@dataclass(frozen=True)
class Matching:
    pairs: dict[str, str]
    """The images' ID for each ID of the table that has one for certain."""
    doubts: dict[str, str]
    """For an unpaired ID that resembles one of the images, why it was not paired."""
    images_without_row: tuple[str, ...]


def match_ids(table_ids: Iterable[str], image_ids: Iterable[str], *, ignore_leading_zeros: bool) -> Matching:
    """IDs pair when they are equal, or differ in letter case (or, if allowed, in leading zeros) and have no rival.

    Give every ID of the table, excluded patients too: an ID that is left out cannot be seen as a rival.
    """
    in_table, in_images = set(table_ids) - {""}, set(image_ids)
    pairs = {patient: patient for patient in in_table & in_images}
    key = _without_leading_zeros if ignore_leading_zeros else normalised_id
    rows, images = _group(in_table, key), _group(in_images, key)
    pairs |= {rows[same][0]: images[same][0] for same in rows if len(rows[same]) == 1 == len(images.get(same, ()))}

    unpaired = sorted(in_images - set(pairs.values()))
    look_alikes = _group(unpaired, _outline)
    doubts = {}
    for patient in in_table - pairs.keys():
        if rivals := images.get(key(patient)):
            doubts[patient] = f"It cannot be paired for certain with {', '.join(map(repr, rivals))}. Spell it exactly."
        elif similar := look_alikes.get(_outline(patient)):
            by_zeros = _without_leading_zeros(patient) == _without_leading_zeros(similar[0])
            remedy = "set table.ignore_leading_zeros = true in the site file" if by_zeros else "correct the ID"
            doubts[patient] = f"The images have '{similar[0]}'. If that is the same patient, {remedy}."
    return Matching(pairs, doubts, tuple(unpaired))


def _group(ids: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for patient in sorted(ids):
        groups[key(patient)].append(patient)
    return dict(groups)


def _without_leading_zeros(patient_id: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", normalised_id(patient_id))


def _outline(patient_id: str) -> str:
    """The numbers in an ID. Good for a hint, never for a pairing."""
    numbers = re.findall(r"\d+", patient_id.removesuffix(".0"))
    return " ".join(number.lstrip("0") for number in numbers) if numbers else normalised_id(patient_id)
