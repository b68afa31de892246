"""What a site remembers of its earlier studies' cohorts, and whom it sets aside so that no two results differ by a few.

Two cohorts are equal, or differ by `min_count` patients. So do two groups (an outcome, a level, a 0/1 term) that agree
in all but a few of the same patients, whatever their names. No group differs from its earlier self by a lone patient.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.intake.tables.table import normalised_id
from fedntcp_client.study.group import Group
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import Array, Message
from fedntcp_common.outcomes.observed import Grades
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.study_file import Study
from fedntcp_common.variables.terms import levels_of, parse_term

_OUTCOME = ""
_NOT_ALONE = 2


class CohortRecord(Message):
    """It stays at the site. Its arrays have a column for each patient."""

    format: Literal[1] = 1
    patient_ids: tuple[str, ...]
    set_aside: tuple[str, ...]
    outcome: Array
    shards: Array
    variables: tuple[str, ...]
    values: Array
    group_variables: tuple[str, ...]
    groups: Array
    members: tuple[str, ...] = Field(default=(), exclude_if=lambda members: not members)
    """Of the group of sites in which it was counted, if any."""

    @classmethod
    def of(cls, study: Study, cohort: Cohort, shards: Sequence[int] = (), group: Group | None = None) -> Self:
        files = {maps.model_dump_json(): [path.name for path in paths] for maps, paths in cohort.maps.items()}
        files |= {"scan": [scan.sample.name for scan in cohort.scans]} if cohort.scans else {}
        values = {f"{own.name} {own.dose}": column for own, column in cohort.columns.items()}
        if study.segmentation is None:  # so that one patient's longer follow-up counts as a change
            columns = " ".join(study.endpoint.columns)
            values |= {f"{name} of {columns}": own for name, own in cohort.outcome_details.items()}
        values |= {key: np.array([zlib.crc32(name.encode()) for name in names]) for key, names in files.items()}
        groups, size = list(_groups(study, cohort)), len(cohort.patient_ids)
        return cls(
            patient_ids=tuple(map(normalised_id, cohort.patient_ids)),
            set_aside=tuple(map(normalised_id, cohort.set_aside)),
            outcome=cohort.strata,
            shards=np.array(shards, np.int64),
            variables=tuple(values),
            values=np.array(list(values.values()), np.float32).reshape(len(values), size),
            group_variables=tuple(name for name, _ in groups),
            groups=np.array([members for _, members in groups], bool).reshape(len(groups), size),
            members=group.members if group else (),
        )

    def rows_of(self, patient_ids: Sequence[str]) -> Ints:
        """-1 for a patient whom it lacks."""
        rows = {patient: row for row, patient in enumerate(self.patient_ids)}
        return np.array([rows.get(normalised_id(patient), -1) for patient in patient_ids], np.int64)


def _groups(study: Study, cohort: Cohort) -> Iterator[tuple[str, Bools]]:
    def sides(name: str, values: Floats, members: Bools) -> Iterator[tuple[str, Bools]]:
        return ((name, side) for side in (members, ~members & ~np.isnan(values)))

    if study.segmentation is not None:
        return
    yield from sides(_OUTCOME, cohort.outcome.astype(float), cohort.outcome)
    if isinstance(outcomes := cohort.outcomes, Grades):
        for grade in np.unique(outcomes.lowest)[1:]:
            yield from sides(_OUTCOME, cohort.outcome.astype(float), outcomes.lowest >= grade)
    for own, values in cohort.columns.items():
        distinct = np.unique(values[~np.isnan(values)])
        if levels_of(own.name, study.all_variables) or len(distinct) <= 2:
            for value in distinct[1:] if len(distinct) == 2 else distinct:
                yield from sides(own.name, values, values == value)
    for term, dose in dict.fromkeys((parse_term(text), own.dose) for own in study.inputs for text in own.terms):
        if term.at_least is not None:
            values = cohort.columns[term.predictor(dose)]
            yield from sides(term.name, values, values >= term.at_least)


@dataclass(frozen=True)
class _Comparison:
    """Today's groups, each beside its like in one earlier cohort. The first pair is the two whole cohorts."""

    new: Bools
    old: Bools
    """Both have shape (pairs, today's patients)."""
    departed: Ints
    """The earlier members who are not among them, without and with the outcome."""
    outcome: Bools
    least: Ints
    corrected: Bools
    """Whether a member has another value now, so that the pair is unequal even with the same members."""
    by_outcome: Bools

    def next_aside(self, kept: Bools, order: Ints) -> Ints:
        """Nobody once every pair is equal or far enough apart, or has no common member left."""
        new = self.new & kept
        differing, common = (new ^ self.old).sum(axis=1) + self.departed.sum(axis=0), new & self.old
        close = np.flatnonzero((differing < self.least) & ((differing > 0) | self.corrected) & common.any(axis=1))
        if not close.size:
            return close
        if close[0] == 0 and (waiting := np.flatnonzero(kept & ~self.old[0])).size:
            return waiting
        by_count = (self.least > _NOT_ALONE) & ~self.by_outcome
        pair = close[by_count[close]][-1] if by_count[close].any() else close[0]
        # To choose by outcome would change the event rate of the rest.
        queue = order.compress(common[0 if self.by_outcome[pair] else pair][order])
        if not by_count[pair]:
            return queue[:1]
        # The counts fall as if the head of the queue had gone, so they say nothing of the outcomes of those who did.
        sides = np.array([~self.outcome, self.outcome])
        so_far = sides[:, queue].cumsum(axis=1)
        mixed = (so_far >= np.minimum(_NOT_ALONE, so_far[:, -1:])).all(axis=0).argmax()
        gone = (sides & self.old[pair]).sum(axis=1) + self.departed[:, pair] - (sides & new[pair]).sum(axis=1)
        wanted = so_far[:, min(max(mixed, self.least[pair] - 1), len(queue) - 1)] - gone
        chosen = queue.compress((sides[:, queue] & (so_far <= wanted[:, None])).any(axis=0))
        return chosen if chosen.size else queue[:1]


def _compare(today: CohortRecord, earlier: CohortRecord, min_count: int) -> _Comparison | None:
    """None where the two have nothing in common that could be subtracted."""
    rows = earlier.rows_of(today.patient_ids)
    if not (common := rows >= 0).any():
        return None
    new, old = today.groups[:, common].astype(np.float32), earlier.groups[:, rows[common]].astype(np.float32)
    both, new_sizes, old_sizes = new @ old.T, new.sum(axis=1)[:, None], old.sum(axis=1)
    changed = new_sizes + old_sizes - 2 * both
    # Two rare conditions also differ in few patients, but they have none in common.
    alike = (both > 0) & (both + changed < common.sum())
    alike &= not today.members or common.sum() >= 2 * min_count  # among a few patients, all variables are alike
    alike |= np.array(today.group_variables, str)[:, None] == np.array(earlier.group_variables, str)
    equal = alike & (changed == 0)
    first, second = np.nonzero(np.where(equal.any(axis=1, keepdims=True), equal, alike & (changed < min_count)))
    shared = {name: at for at, name in enumerate(earlier.variables)}
    if not (first.size or shared.keys() & set(today.variables)):
        return None

    corrected = np.zeros_like(common)
    for name, values in zip(today.variables, today.values, strict=True):
        if name in shared:
            other = common & ~np.isclose(values, earlier.values[shared[name], rows], 1e-6, 0, equal_nan=True)
            corrected |= other & (other.sum() < min_count)
    # With eligibility criteria, one study's whole cohort can be nearly a group of the other's.
    ours, our_gaps = _nearly_all(today.groups, new_sizes[:, 0], len(earlier.outcome), min_count)
    theirs, their_gaps = _nearly_all(earlier.groups, old_sizes, len(common), min_count)
    now = np.vstack([np.ones_like(common), today.groups[first], ours, np.ones((len(theirs), len(common)), bool)])
    everyone = np.ones((1 + len(ours), len(earlier.outcome)), bool)
    then = np.vstack([everyone[0], earlier.groups[second], everyone[1:], theirs])
    gaps = np.r_[changed[first, second], our_gaps, their_gaps]
    absent = np.isin(np.arange(len(earlier.outcome)), rows, invert=True)
    return _Comparison(
        new=now,
        old=then[:, rows] & common,
        departed=np.array([then[:, absent & side].sum(axis=1) for side in (~earlier.outcome, earlier.outcome)]),
        outcome=today.outcome,
        least=np.r_[min_count, np.where(gaps > 0, min_count, _NOT_ALONE)],
        corrected=(now & corrected).any(axis=1),
        by_outcome=np.array(
            [False, *(today.group_variables[at] == _OUTCOME for at in first), *[False] * (len(gaps) - len(first))]
        ),
    )


def _nearly_all(groups: Bools, shared: Floats, patients: int, min_count: int) -> tuple[Bools, Floats]:
    """The groups that differ from another cohort of so many patients by a few, and by how many."""
    sizes = groups.sum(axis=1)
    gaps = sizes + patients - 2 * shared
    near = (gaps < min_count) & (groups.shape[1] - sizes >= min_count)
    return groups[near], gaps[near]


def to_set_aside(today: CohortRecord, earlier: Sequence[CohortRecord], min_count: int, secret: bytes) -> Bools:
    """Nobody if that will do, else those of an earlier study of the same patients, else more in a secret order."""
    ids = today.patient_ids
    comparisons = [own for record in earlier if (own := _compare(today, record, min_count))]

    def will_do(kept: Bools) -> bool:
        return not any(own.next_aside(kept, np.arange(len(ids))).size for own in comparisons)

    same_patients = (own.set_aside for own in earlier if {*own.patient_ids, *own.set_aside} == set(ids))
    for aside in map(frozenset, ((), *same_patients)):
        if will_do(kept := np.array([patient not in aside for patient in ids], bool)):
            return ~kept
    # Those who were set aside before come last, so that they return and the loss does not grow with each study.
    times = Counter(patient for own in earlier for patient in own.set_aside)
    order = np.array(sorted(range(len(ids)), key=lambda at: (times[ids[at]], derive_key(secret, "aside", ids[at]))))
    kept = np.ones(len(ids), bool)
    while not will_do(kept):
        for own in comparisons:
            while (more := own.next_aside(kept, order)).size:
                kept[more] = False
    return ~kept


def since_earlier(today: CohortRecord, earlier: Sequence[CohortRecord], min_count: int) -> tuple[bool, int]:
    """A member's `counted_before` and `changed`, which its group checks together.

    Raises InputError where the site would part from another, whose numbers the two results would then give.
    """
    ids, members = set(today.patient_ids), set(today.members)
    distances = [len(ids.symmetric_difference(own.patient_ids)) for own in earlier]
    alike = (own for own, distance in zip(earlier, distances, strict=True) if distance < min_count)
    near = [set(own.members) for own in alike if not ids.isdisjoint(own.patient_ids)]
    if not (together := set().union(*near)) <= members:
        raise InputError(
            f"An earlier study counted the same patients in a group of sites ({', '.join(sorted(together))}). A study "
            "that parts these sites would show the numbers of each. Keep them in one group under site_groups, or wait "
            f"until this cohort has {min_count} more patients. If the earlier study has not run, withdraw it."
        )
    return any(own != members for own in near), min(distances, default=0) if members else 0


def earlier_shards(cohort: Cohort, earlier: Sequence[CohortRecord]) -> Ints:
    """Each patient's shard in the earlier cohort that is most like this one; -1 for a patient without."""
    best = np.full(len(cohort.patient_ids), -1)
    for own in filter(lambda record: record.shards.size, earlier):
        rows = own.rows_of(cohort.patient_ids)
        shards = np.where((rows >= 0) & (own.outcome[rows] == cohort.strata), own.shards[rows], -1)
        best = shards if (shards >= 0).sum() > (best >= 0).sum() else best
    return best
