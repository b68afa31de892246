"""Risk sets, and the two measures of a time-to-event model that use the order of the events."""

from collections.abc import Callable

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints


class RiskSets:
    """Sums over the patients at risk at each event, with Efron's rule for ties. Patients are on the last axis."""

    def __init__(self, time: Floats, event: Bools) -> None:
        self._latest_first = np.argsort(-time, kind="stable")
        self.events: Ints = self._latest_first[event[self._latest_first]][::-1]
        """The patients with an event, earliest first."""
        self.times = time[self.events]
        self._last_at_risk = np.searchsorted(-time[self._latest_first], -self.times, side="right") - 1
        self._events_so_far = np.searchsorted(self.times, time, side="right")
        _, self._tie_starts, self._tie = np.unique(self.times, return_index=True, return_inverse=True)
        self._has_ties = len(self._tie_starts) < len(self.events)

    def tie_shares(self, counted: Floats) -> Floats:
        """For each event that is counted (1, not 0), the share of its ties that have left the risk set."""
        if counted.ndim > 1 and counted.all():  # as in the fits that leave out another site
            counted = counted[0]
        before = np.cumsum(counted, axis=-1) - counted
        return np.asarray((before - before[..., self._tie_starts[self._tie]]) / np.maximum(self._tied(counted), 1))

    def sums(self, values: Floats, tie_shares: Floats) -> Floats:
        sums = np.cumsum(values.take(self._latest_first, axis=-1), axis=-1).take(self._last_at_risk, axis=-1)
        return sums - tie_shares * self._tied(values.take(self.events, axis=-1)) if self._has_ties else sums

    def accumulated(self, by_event: Floats, tie_shares: Floats) -> Floats:
        """For each patient, the sum over the events at which the patient was at risk: the transpose of `sums`."""
        running = np.zeros((*by_event.shape[:-1], by_event.shape[-1] + 1))
        np.cumsum(by_event, axis=-1, out=running[..., 1:])
        totals = running.take(self._events_so_far, axis=-1)
        if self._has_ties:
            totals[..., self.events] -= self._tied(by_event * tie_shares)
        return totals

    def _tied(self, by_event: Floats) -> Floats:
        if not self._has_ties:
            return by_event
        return np.add.reduceat(by_event, self._tie_starts, axis=-1).take(self._tie, axis=-1)


def hazard_slope(
    scores: Floats, time: Floats, event: Bools, competing: Bools, uncensored_before: Callable[[Floats], Floats]
) -> tuple[float, float]:
    """The Cox coefficient of the scores, and its information. Competing events stay at risk, as Fine and Gray have it.

    Where there is no maximum, as among very few patients, it is one step of Newton's method from 1.
    """
    sets, scores = RiskSets(time, event), scores - scores.mean()
    shares, gone = sets.tie_shares(np.ones(len(sets.events))), np.flatnonzero(competing)[time[competing].argsort()]
    powers = scores ** np.arange(3)[:, None]

    def step(slope: float) -> tuple[float, float]:
        values = powers * np.exp(np.clip(slope * scores, -300, 300))
        lingering = np.pad(np.cumsum(values[:, gone] / uncensored_before(time[gone]), axis=1), ((0, 0), (1, 0)))
        sums = sets.sums(values, shares)
        sums += lingering[:, np.searchsorted(time[gone], sets.times)] * uncensored_before(sets.times)
        means = sums[1] / sums[0]
        information = float(np.sum(sums[2] / sums[0] - means**2))
        if not information > 1e-9 * len(means) * max(scores.var(), 1e-9):
            return 0, 0
        return float(np.sum(scores[sets.events] - means)) / information, information

    slope, longest = 0.0, 1 / max(scores.std(), 1e-9)
    for _ in range(20):
        change, information = step(slope)
        slope += min(max(change, -longest), longest)
        if abs(change) < 1e-8 and information:
            return slope, information
    change, information = step(1)
    return 1 + change, information


def concordant_pairs(scores: Floats, time: Floats, event: Bools) -> tuple[Floats, Floats]:
    """For each patient, Harrell's concordant pairs (ties as halves) and comparable pairs that the patient is in.

    A patient who is censored at the time of an event has outlasted it.
    """
    place = 2 * np.unique(time, return_inverse=True)[1] + ~event
    rank = np.unique(scores, return_inverse=True)[1]
    later, later_and_lower = _beyond(place, rank, np.ones(len(rank)))
    earlier, earlier_and_higher = _beyond(place.max() - place, rank.max() - rank, event.astype(float))
    return event * later_and_lower + earlier_and_higher, event * later + earlier


def _beyond(place: Ints, rank: Ints, weight: Floats) -> tuple[Floats, Floats]:
    """For each patient, the weight of those at a later place; and of those of them with a lower rank, ties as halves.

    The patients are split by each binary digit of their rank in turn, so the time is n log n.
    """
    order = np.argsort(-place, kind="stable")

    def later_alike(key: Ints, weights: Floats) -> Floats:
        """In `order`, equal keys are neighbours and their places fall."""
        new_key = np.diff(key, prepend=-1) != 0
        new_place = new_key | (np.diff(place[order], prepend=-1) != 0)
        before = np.cumsum(weights) - weights
        return np.asarray(np.maximum.accumulate(before * new_place) - np.maximum.accumulate(before * new_key))

    later, lower = np.zeros((2, len(rank)))
    later[order] = later_alike(np.zeros_like(rank), weight[order])
    for digit in reversed(range(int(rank.max()).bit_length())):
        is_set = (rank[order] >> digit & 1).astype(bool)
        lower[order] += is_set * later_alike(rank[order] >> digit + 1, weight[order] * ~is_set)
        order = np.concatenate([order[~is_set], order[is_set]])
    lower[order] += later_alike(rank[order], weight[order]) / 2
    return later, lower
