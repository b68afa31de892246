"""Splitting a cohort once, so that no difference of sums or centroids isolates a patient.

Folds are made of shards: random sets of at least `min_count` patients with one outcome. Where a study needs centroids,
shards are larger, and each is divided into blocks of similar patients. Folds of such blocks would not do: holding one
out leaves only the other outcome nearby, and cross-validation then finds an AUC near 0.3 where the truth is 0.5.
"""

from collections.abc import Sequence

import numpy as np

from fedntcp_client.records.keys import SiteKeys
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

MOST_BLOCKS = 100
"""In a shard. Without a limit, the time of nearest neighbours would grow with the square of the patients."""


def shard_secret(keys: SiteKeys) -> bytes:
    return keys.shards


def random_shards(
    patient_ids: Sequence[str],
    outcome: Bools | Ints,
    min_count: int,
    most: int | None,
    secret: bytes,
    earlier: Ints | None = None,
) -> Ints:
    """Each patient's shard, with at most `most` for each outcome. The order of the rows does not matter.

    The `earlier` shards that are still large enough stay, and the other patients (-1 for a new one) form new shards.
    Only a site that allows inferable counts can have too few patients of one outcome; they form one short shard.
    """
    order = np.argsort([derive_key(secret, "patient", patient_id) for patient_id in patient_ids], kind="stable")
    shards = np.zeros(len(outcome), np.int64)
    start = 0
    for value in np.unique(outcome):
        patients = order[outcome[order] == value]
        before = np.full(len(patients), -1) if earlier is None else earlier[patients]
        labels, sizes = np.unique_counts(before)
        whole = labels[(labels >= 0) & (sizes >= min_count)]
        if 0 < np.isin(before, whole, invert=True).sum() < min_count:
            whole = whole[:-1]
        own, loose = np.searchsorted(whole, before), np.isin(before, whole, invert=True)
        own[loose] = len(whole) + np.arange(loose.sum()) % max(1, loose.sum() // min_count)
        count = min(own.max() + 1, most or len(patients))
        # Larger shards are unions of the smallest, so that two studies' shards cannot be set against each other.
        shards[patients] = start + own % count
        start += count
    return shards


def similar_blocks(values: Floats, shard_of_patient: Ints, min_count: int) -> list[Ints]:
    """The patients of each block that may have a centroid: it is large enough, and its mean is no patient's row."""
    sds = values.std(axis=0)
    points = values / np.where(sds > 0, sds, 1)
    rows = {_fingerprint(row) for row in points}
    blocks: list[Ints] = []
    for shard in np.unique(shard_of_patient):
        patients = np.flatnonzero(shard_of_patient == shard)
        held = patients[:0]
        for block in _halved(points, patients, min(len(patients) // min_count, MOST_BLOCKS)):
            held = np.concatenate([held, block])
            if _fingerprint(points[held].mean(axis=0)) not in rows:  # or else it joins the next
                blocks.append(held)
                held = patients[:0]
    return blocks


def _halved(points: Floats, patients: Ints, count: int) -> list[Ints]:
    """`count` blocks, by cutting across the direction of most variance again and again."""
    if count <= 1:
        return [patients] * count
    centred = points[patients] - points[patients].mean(axis=0)
    order = patients[np.argsort(centred @ np.linalg.svd(centred, full_matrices=False).Vh[0], kind="stable")]
    cut = len(patients) * (count // 2) // count
    return _halved(points, order[:cut], count // 2) + _halved(points, order[cut:], count - count // 2)


def _fingerprint(point: Floats) -> bytes:
    return (point.round(6) + 0.0).tobytes()
