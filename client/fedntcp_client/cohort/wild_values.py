"""Values that set a patient so far apart from the others that sums over all of them would show that patient's row."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.study.privacy import TIED_SHARE, may_sum_products
from fedntcp_common.variables.declarations import Predictor, Variable
from fedntcp_common.variables.terms import Term, parse_term

MIN_PATIENTS = 20
MIN_DISTINCT_VALUES = 8
WILD_SPANS = 3
APART = 5
"""A patient's distance from a relation, over the root of the others' summed squares. That is a leverage of 25/26."""
CLOSE_SD = 0.01
"""How closely the others must follow the relation, in standard deviations of its terms."""
_ROUNDING_SD = 1e-6
_MOST_WITH_REPEATS = 30
"""Among more terms, such as a whole DVH, those with a common value give relations that real patients break."""
_ORDINARY = {"Gy": 100.0, "%": 100.0, "fraction": 1.0}
"""Up to here a dose metric is never wild: it is common for one patient's tumour to lie beside an organ."""


def wild_values(
    columns: Mapping[Predictor, Floats], rows: Ints, needs: DataNeeds, min_count: int
) -> Iterator[tuple[int, Predictor]]:
    """Those among `rows` that are far from the others, on each scale that the models use."""
    transforms: dict[Predictor, set[str | None]] = {}
    for text, predictor in (term for terms in needs.model_terms for term in terms):
        transform = parse_term(text).transform
        transforms.setdefault(predictor, set()).add(None if transform == "square" else transform)
    for predictor, column in columns.items():
        if needs.variables.get(predictor.name, Variable()).range:
            continue
        values, metric = column[rows], metric_of(predictor)
        scales = (Term(predictor.name, own).evaluate(values, {}) for own in transforms.get(predictor, {None}))
        for at in sorted({at for scaled in scales for at in _far_out(scaled, min_count)}):
            if not (metric and values[at] <= _ORDINARY.get(metric.unit, -1)):
                yield int(rows[at]), predictor


def broken_relations(
    columns: Mapping[Predictor, Floats], rows: Ints, needs: DataNeeds, min_count: int
) -> Iterator[tuple[int, list[Predictor]]]:
    """The few among `rows` in whom alone a term of a model does not follow from others, as a mistyped total does."""
    for terms in dict.fromkeys(needs.model_terms):
        complete = rows[~np.isnan([columns[predictor][rows] for _, predictor in terms]).any(axis=0)] if terms else rows
        if MIN_PATIENTS <= len(complete) < len(rows):  # a term with gaps is judged among the complete patients
            yield from broken_relations(columns, complete, replace(needs, model_terms=(terms,)), min_count)
        values = [parse_term(text).evaluate(columns[predictor][rows], needs.variables) for text, predictor in terms]
        defined = [at for at, own in enumerate(values) if np.isfinite(own).all()]
        continuous = [at for at in defined if _is_continuous(values[at])]
        chosen = continuous
        if len(defined) <= _MOST_WITH_REPEATS and may_sum_products(len(rows), len(defined)):
            varied = (at for at in defined if not metric_of(terms[at][1]) and _is_varied(values[at], min_count))
            chosen = sorted({*continuous, *varied})
        if len(chosen) < 2 or not may_sum_products(len(rows), len(chosen)):
            continue
        for row, involved in _breaking(np.array([values[at] for at in chosen]).T, min_count):
            own = [chosen[at] for at in involved]
            predictors = list(dict.fromkeys(terms[at][1] for at in own))
            if len(own) == 2:  # such a pair can be true at one site, and a blinded check judges it over all sites
                first, second = (values[at] for at in own)
                if (first != second).sum() < min_count or not set(own) <= set(continuous):
                    continue
            if len(predictors) > 1:
                yield int(rows[row]), predictors


def _is_continuous(values: Floats) -> bool:
    counts = np.unique_counts(values).counts
    enough = len(values) >= MIN_PATIENTS and len(counts) >= MIN_DISTINCT_VALUES
    return enough and bool(counts.max() <= TIED_SHARE * len(values))


def _is_varied(values: Floats, min_count: int) -> bool:
    return len(values) >= MIN_PATIENTS and bool(len(values) - np.unique_counts(values).counts.max() >= 2 * min_count)


def _far_out(values: Floats, min_count: int) -> list[int]:
    finite = np.isfinite(values)
    if not _is_continuous(known := np.sort(values[finite])):
        return []
    few = min(min_count, len(known) // 4)
    low, high = known[few - 1], known[-few]
    reach = WILD_SPANS * (high - low)
    return np.flatnonzero(finite & ((values < low - reach) | (values > high + reach))).tolist()


def _breaking(points: Floats, min_count: int) -> list[tuple[int, tuple[int, ...]]]:
    """Each row with the columns of its relation. Two mistakes would hide each other, so all suspects go at once."""
    rest, count = points, min(2 * min_count, len(points) // 5)
    for _ in range(2):  # without the large mistakes, the small ones show
        whitened = _whitened(points, rest)[0]
        leverages = np.vecdot(whitened, whitened)
        suspects = np.argsort(-leverages, kind="stable")[:count]
        if leverages[suspects].sum() < APART**2 / (1 + APART**2):  # as in nearly every large cohort
            return []
        rest = np.delete(points, suspects, axis=0)
    whitened, whitening = _whitened(points[suspects], rest)
    found = []
    for row, point in zip(suspects.tolist(), whitened, strict=True):
        distance, weights = np.linalg.norm(point), np.abs(whitening @ point)
        if distance >= APART and distance < CLOSE_SD * len(rest) ** 0.5 * np.linalg.norm(weights):
            found.append((row, tuple(np.flatnonzero(weights > weights.max() / 20).tolist())))
    patients = Counter(columns for _, columns in found)
    return [(row, columns) for row, columns in found if patients[columns] < min_count]


def _whitened(points: Floats, others: Floats) -> tuple[Floats, Floats]:
    """On axes along which the others' squares sum to 1, and those axes in standardised columns."""
    means, sds = others.mean(axis=0), others.std(axis=0)
    scales = np.where(sds > 0, sds, 1)
    standardised = (others - means) / scales
    squares, directions = np.linalg.eigh(standardised.T @ standardised)
    whitening = directions / np.sqrt(np.maximum(squares, _ROUNDING_SD**2 * len(others)))
    return (points - means) / scales @ whitening, whitening
