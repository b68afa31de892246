"""The yes or no that a predicted risk is compared with. Where patients are censored, the others are weighted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.rounding import rounded


class Censoring:
    """The Kaplan-Meier probability of staying uncensored. At equal times, events come before censoring."""

    def __init__(self, time: Floats, lost: Bools) -> None:
        last = lost & (time == time.max(initial=0))
        self.lost = lost = lost & ~last
        self._times, counts = np.unique_counts(time[lost])
        self._outlasted = np.where(last, len(counts), np.searchsorted(self._times, time))
        """How many of the censoring times each patient was followed beyond."""
        self._remaining = len(time) - np.cumsum(np.bincount(self._outlasted, minlength=len(counts) + 1))[:-1]
        self._rates = counts / (self._remaining + counts)
        self._uncensored = np.r_[1, np.cumprod(1 - self._rates)]
        self.weight: Floats = ~lost / self._uncensored[self._outlasted]
        self.unfollowed = float(self.weight[last].sum())
        """The patients whose outcome nobody's follow-up speaks of. They count as having no event."""

    def uncensored_before(self, times: Floats) -> Floats:
        return np.asarray(self._uncensored[np.searchsorted(self._times, times)])

    def terms(self, values: Floats) -> Floats:
        """The weighted values, plus each patient's influence on the weights, which adds up to zero."""
        weighted = self.weight * values
        by_step = np.bincount(self._outlasted, weighted, len(self._times) + 1)
        later_mean = np.cumsum(by_step[::-1])[-2::-1] / self._remaining
        drift = np.r_[0, np.cumsum(later_mean * self._rates)]
        return np.asarray(
            weighted + self.lost * np.r_[later_mean, 0][self._outlasted] - drift[self._outlasted + self.lost]
        )


@dataclass(frozen=True, eq=False)
class Judged:
    event: Bools
    censoring: Censoring | None = None

    @cached_property
    def weight(self) -> Floats:
        """They add up to the number of patients."""
        return self.censoring.weight if self.censoring else np.ones(len(self.event))

    @cached_property
    def events(self) -> float:
        """The number that complete follow-up would have shown."""
        return float(self.weight[self.event].sum())

    def terms(self, values: Floats | Bools) -> Floats:
        """One for each patient. Their plain sum is the weighted sum of `values`, and their spread gives its error."""
        return self.censoring.terms(values.astype(float)) if self.censoring else values.astype(float)

    def share_sums(self, members: Bools) -> Floats:
        """What `share_of` needs for the event rate among some of the patients, rounded."""
        events, others = self.terms(members & self.event), self.terms(members & ~self.event)
        sums = np.array([events.sum(), others.sum(), events @ events, events @ others, others @ others])
        error = share_of(sums)[1] * sums[:2].sum() if self.weight[members].any() else 0
        return rounded(sums, np.maximum(np.r_[error, error, np.abs(sums[2:]) / max(members.sum(), 1) ** 0.5], 0.5))


def share_of(sums: Floats) -> tuple[float, float]:
    """The event rate and its standard error, from one site's `share_sums` or the total of several."""
    events, others, event_squares, products, other_squares = sums.tolist()
    rate = events / (events + others)
    variance = (1 - rate) ** 2 * event_squares - 2 * rate * (1 - rate) * products + rate**2 * other_squares
    return rate, max(variance, 0) ** 0.5 / (events + others)
