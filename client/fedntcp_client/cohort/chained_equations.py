"""Multiple imputation by chained equations, from a site's own patients. All imputations advance together."""

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.variables.imputation import Encoding

ITERATIONS = 8
DONORS = 5
_MOST_COLUMNS = 25
_RIDGE = 1e-4


def chained(
    encoding: Encoding, values: Floats, wanted: Bools, further: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Fills the `wanted` variables of `values` (patients, variables), `count` times over.

    The other variables help if they are complete. The `further` columns, such as the outcome's, always do.
    A value comes by predictive mean matching. Of three or more levels, one is drawn.
    """
    missing = np.isnan(values)
    targets = np.flatnonzero(wanted & missing.any(axis=0)).tolist()
    filled = np.repeat(values[None], count, axis=0)
    for at in targets:
        filled[:, missing[:, at], at] = random.choice(values[~missing[:, at], at], (count, missing[:, at].sum()))
    columns = np.concatenate([encoding.columns(filled), np.broadcast_to(further, (count, *further.shape))], axis=-1)
    centres, sds = columns[0].mean(axis=0), columns[0].std(axis=0)
    sds[~(sds > 1e-12 * np.abs(centres))] = np.nan
    columns = (columns - centres) / sds
    helpers = {at: _helpers(columns[0], encoding, at, missing[:, at]) for at in targets}
    ones, sds = columns.shape[-1], np.nan_to_num(sds)
    columns = np.pad(np.nan_to_num(columns, copy=False).mT, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    products = columns @ columns.mT  # kept up to date, so that a regression reads only the incomplete patients
    for _ in range(ITERATIONS if len(targets) > 1 else 1):
        for at in targets:
            variable, place, lacking = encoding.variables[at], encoding.places[at], np.flatnonzero(missing[:, at])
            own, known = columns.take(lacking, axis=-1), np.flatnonzero(~missing[:, at])
            observed = products - own @ own.mT
            fitted, sampled = _regression(observed, [ones, *helpers[at]], place, len(known), random)
            predicted = (sampled.mT @ own).mT
            if predicted.shape[-1] > 1:
                drawn = variable.drawn(predicted * sds[place] + centres[place], 0, random)
            else:
                pairs = zip((fitted.mT @ columns)[:, 0].take(known, axis=1), predicted[..., 0], strict=True)
                drawn = values[known[np.array([_donors(*pair, random) for pair in pairs])], at]
            filled[:, lacking, at] = drawn
            own[:, place] = ((variable.columns(drawn) - centres[place]) / np.where(sds, sds, np.inf)[place]).mT
            columns[:, place, lacking] = own[:, place]
            products = observed + own @ own.mT
    return filled


def _helpers(columns: Floats, encoding: Encoding, at: int, lacking: Bools) -> list[int]:
    """The further columns, and then as many as the patients allow of those most correlated with the variable."""
    observed, place = columns[~lacking] - columns[~lacking].mean(axis=0), encoding.places[at]
    closeness = np.abs(np.nan_to_num(observed[:, place]).T @ observed).max(axis=0)
    closeness[encoding.width :] += 1e9
    closeness[place] = np.nan
    usable = (own for own in np.argsort(-closeness, kind="stable").tolist() if closeness[own] >= 0)
    return list(usable)[: min(len(observed) // PATIENTS_PER_COLUMN, _MOST_COLUMNS)]


def _regression(
    products: Floats, used: list[int], target: slice, patients: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each imputation's coefficients of all columns, and a draw from their posterior. The intercept is used first."""
    squares, crossed = products[:, used][..., used], products[:, used, target]
    inverse = np.linalg.inv(squares + _RIDGE * patients * np.diag(np.arange(len(used)) > 0))
    best = inverse @ crossed
    unexplained = products[:, target, target].diagonal(0, 1, 2) + (best * (squares @ best - 2 * crossed)).sum(axis=1)
    variances = unexplained.clip(0) / random.chisquare(max(patients - len(used), 1), (len(products), 1))
    noise = np.linalg.cholesky(inverse) @ random.normal(size=best.shape) * np.sqrt(variances)[:, None]
    coefficients = np.zeros((2, *products.shape[:2], best.shape[-1]))
    coefficients[:, :, used] = best, best + noise
    return coefficients[0], coefficients[1]


def _donors(fitted: Floats, predicted: Floats, random: np.random.Generator) -> Ints:
    """One of the nearest, for each prediction. Where several share that one's prediction, any of them."""
    order, in_turn = np.argsort(fitted), np.argsort(predicted)  # searching is far quicker for values in order
    rising, reach, predicted = fitted[order].round(9), min(2 * DONORS, len(fitted)), predicted[in_turn]
    near = np.clip(np.searchsorted(rising, predicted) - DONORS, 0, len(rising) - reach)[:, None] + np.arange(reach)
    nearest = np.abs(rising[near] - predicted[:, None]).argsort(axis=1)
    rows = np.arange(len(predicted))
    chosen = rising[near[rows, nearest[rows, random.integers(min(DONORS, reach), size=len(rows))]]]
    donors = np.empty_like(in_turn)
    donors[in_turn] = random.integers(np.searchsorted(rising, chosen), np.searchsorted(rising, chosen, side="right"))
    return order[donors]
