"""How many patients have no value of a variable, and which patients its summaries then cover."""

from collections.abc import Iterable

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_common.protocol.masking import Stream, derive_key
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.variables.declarations import SetAside


def missing_counts(cohort: Cohort, min_count: int, known: Iterable[set[str]]) -> dict[str, int | None]:
    """None where few patients lack the variable, or few have it.

    `known` are the sets of excluded patients whose sizes leave the site. No few may be left of one, once the counts
    are taken from it.
    """
    counts: dict[str, int | None] = {}
    for predictor, values in cohort.columns.items():
        unrecorded, excluded = int(np.isnan(values).sum()), len(cohort.excluded_without.get(predictor.name, ()))
        lacking, having = unrecorded + excluded, len(values) - unrecorded
        counts.setdefault(predictor.name, None if 0 < min(lacking, having) < min_count else lacking)
    for patients in known:
        shown = {own for name, own in cohort.excluded_without.items() if counts[name] and own & patients}
        if shown and 0 < len(patients) - sum(len(own & patients) for own in shown) < min_count:
            smallest = min(shown, key=lambda own: (len(own), sorted(own)))
            counts |= {name: None for name, own in cohort.excluded_without.items() if own == smallest}
    return counts


def covered(recorded: Bools, outcome: Bools, set_aside: SetAside, min_count: int, secret: bytes) -> Bools:
    """The patients with a value, less those who are set aside to hide the ones without.

    Patients are taken in one random order, whatever their outcome, since a quota for each outcome would change the
    event rate of the rest. The order is fixed by the secret and by who lacks the value.
    """
    if set_aside == "nobody" or recorded.all():
        return recorded
    groups = np.array([outcome, ~outcome] if set_aside == "by_outcome" else [np.ones_like(outcome)])
    key = derive_key(secret, np.packbits(recorded).tobytes().hex())
    order = np.argsort(Stream(key).words(len(recorded)), kind="stable")
    inside = recorded.copy()
    short = min_count - (groups & ~recorded).sum(axis=1)
    for patient in order[recorded[order]]:
        if (short <= 0).all():
            break
        inside[patient] = False
        short -= groups[:, patient]
    return inside if (groups & inside).sum(axis=1).min() >= min_count else np.zeros_like(inside)
