"""What follows from released summaries without asking the sites again."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from fedntcp_common.statistics.arrays import Floats
from fedntcp_server.results import Summary


def combined(parts: Sequence[Summary], less: Sequence[Summary] = ()) -> Summary | None:
    """The summary of the patients in `parts` but not in `less`. None if one is withheld, or hardly anyone is left."""
    if not parts or any(summary.n is None for summary in (*parts, *less)):
        return None
    signed = [(1, summary) for summary in parts] + [(-1, summary) for summary in less]
    n = sum(sign * (summary.n or 0) for sign, summary in signed)
    if n < 2:
        return None
    if parts[0].counts:
        counts = np.sum([sign * np.array(s.counts, float) for sign, s in signed], axis=0)
        return Summary(n=n, counts=[None if np.isnan(count) else int(count) for count in counts])
    signs, sizes, means, sds = np.array([(sign, s.n, s.mean, s.sd) for sign, s in signed], float).T
    mean = signs @ (sizes * means) / n
    squares = signs @ ((sizes - 1) * sds**2 + sizes * (means - mean) ** 2)
    return Summary(n=n, mean=mean, sd=np.sqrt(max(squares, 0) / (n - 1)))


def cohens_d(first: Summary, second: Summary) -> float | None:
    """The difference of the means over the pooled standard deviation. None for more than two levels."""
    if first.n is None or second.n is None or len(first.counts or ()) > 2:
        return None
    (mean_1, variance_1), (mean_2, variance_2) = _moments(first), _moments(second)
    return _ratio(
        mean_1 - mean_2, ((first.n - 1) * variance_1 + (second.n - 1) * variance_2) / (first.n + second.n - 2)
    )


def standardised_difference(first: Summary | None, second: Summary | None) -> float | None:
    """Over the root mean of the two variances, whatever the groups' sizes. With many levels, that of the largest."""
    if not (first and second and first.n and second.n):
        return None
    (mean_1, variance_1), (mean_2, variance_2) = _moments(first), _moments(second)
    return _ratio(mean_1 - mean_2, (variance_1 + variance_2) / 2)


def chi_squared_p(first: Summary, second: Summary) -> float:
    """Pearson's test, without a continuity correction. The blank levels count as one."""
    shown = [([count for count in own.counts or () if count is not None], own.n or 0) for own in (first, second)]
    table = np.array([[*counts, n - sum(counts)] for counts, n in shown])
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(chdtrc((len(table) - 1) * (table.shape[1] - 1), np.sum((table - expected) ** 2 / expected)))


def _moments(summary: Summary) -> tuple[Floats, Floats]:
    if summary.counts is None:
        return np.array([summary.mean]), np.square(np.array([summary.sd]))
    n = summary.n or 0
    shares = np.array(summary.counts[1:] if len(summary.counts) == 2 else summary.counts, float) / n
    return shares, shares * (1 - shares) * n / (n - 1)


def _ratio(differences: Floats, variances: Floats) -> float | None:
    if not variances.all() or np.isnan(differences).all():
        return None
    ratios = differences / np.sqrt(variances)
    return float(ratios[np.nanargmax(np.abs(ratios))])
