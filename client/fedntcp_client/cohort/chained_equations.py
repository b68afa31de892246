"""Multiple imputation by chained equations, from a site's own patients. All imputations advance together."""

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.variables.imputation import Encoded, Encoding

ITERATIONS = 8
DONORS = 5
_MOST_COLUMNS = 25
_RIDGE = 1e-4


def chained(
    encoding: Encoding, values: Floats, wanted: Bools, further: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Fills the `wanted` variables of `values` (patients, variables), `count` times over.

    The other variables help if they are complete. The `further` columns, such as the outcome's, always do.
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
    for _ in range(ITERATIONS if len(targets) > 1 else 1):
        for at in targets:
            variable, place, lacking = encoding.variables[at], encoding.places[at], missing[:, at]
            design = np.pad(columns[..., helpers[at]], ((0, 0), (0, 0), (1, 0)), constant_values=1)
            filled[:, lacking, at] = drawn = _drawn(variable, values[~lacking, at], design, lacking, random)
            columns[:, lacking, place] = (variable.columns(drawn) - centres[place]) / sds[place]
    return filled


def _helpers(columns: Floats, encoding: Encoding, at: int, lacking: Bools) -> list[int]:
    """The further columns, and then as many as the patients allow of those most correlated with the variable."""
    observed, place = columns[~lacking] - columns[~lacking].mean(axis=0), encoding.places[at]
    closeness = np.abs(np.nan_to_num(observed[:, place]).T @ observed).max(axis=0)
    closeness[encoding.width :] += 1e9
    closeness[place] = np.nan
    usable = (own for own in np.argsort(-closeness, kind="stable").tolist() if closeness[own] >= 0)
    return list(usable)[: min(len(observed) // PATIENTS_PER_COLUMN, _MOST_COLUMNS)]


def _drawn(variable: Encoded, known: Floats, design: Floats, lacking: Bools, random: np.random.Generator) -> Floats:
    """Predictive mean matching, with coefficients from their posterior. Of three or more levels, one is drawn."""
    observed, target = design[:, ~lacking], variable.columns(known)
    count, patients, width = observed.shape
    inverse = np.linalg.inv(observed.mT @ observed + _RIDGE * patients * np.diag(np.arange(width) > 0))
    coefficients = inverse @ (observed.mT @ target)
    fitted = observed @ coefficients
    variances = np.square(target - fitted).sum(axis=1, keepdims=True) / random.chisquare(
        max(patients - width, 1), (count, 1, 1)
    )
    noise = np.linalg.cholesky(inverse) @ random.normal(size=coefficients.shape) * np.sqrt(variances)
    predicted = design[:, lacking] @ (coefficients + noise)
    if target.shape[1] > 1:
        return variable.drawn(predicted, 0, random)
    return np.array([known[_donors(*own, random)] for own in zip(fitted[..., 0], predicted[..., 0], strict=True)])


def _donors(fitted: Floats, predicted: Floats, random: np.random.Generator) -> Ints:
    """One of the nearest, for each prediction. Where several share that one's prediction, any of them."""
    order = np.argsort(fitted)
    rising, reach = fitted[order].round(9), min(2 * DONORS, len(fitted))
    near = np.clip(np.searchsorted(rising, predicted) - DONORS, 0, len(rising) - reach)[:, None] + np.arange(reach)
    nearest = np.abs(rising[near] - predicted[:, None]).argsort(axis=1)
    rows = np.arange(len(predicted))
    chosen = rising[near[rows, nearest[rows, random.integers(min(DONORS, reach), size=len(rows))]]]
    return np.asarray(
        order.take(random.integers(np.searchsorted(rising, chosen), np.searchsorted(rising, chosen, side="right")))
    )
