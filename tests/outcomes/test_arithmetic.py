"""The arithmetic of times and grades, against the plainest way to work out the same."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import optimize

from federations import unrounded
from fedntcp_common.outcomes import likelihoods
from fedntcp_common.outcomes.intervals import baseline_ends, full_ranges, merged_steps, ranges_of
from fedntcp_common.outcomes.judged import share_of
from fedntcp_common.outcomes.observed import Grades, Times
from fedntcp_common.statistics.survival import concordant_pairs, hazard_slope

seeds = st.integers(0, 10**6)
HORIZON = 6.5


def patients(seed, causes=2):
    """With many ties, in time and in score. Someone is followed beyond the horizon."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(25, 60))
    time, status = np.r_[rng.integers(1, 10, size), 2, 9].astype(float), np.r_[rng.integers(0, causes + 1, size), 1, 0]
    return Times.of(time, status, HORIZON), rng.normal(size=size + 2).round(1)


def efron(linear, time, event):
    total = linear[event].sum()
    for at in np.unique(time[event]):
        tied = event & (time == at)
        shares = np.arange(tied.sum()) / tied.sum()
        total -= np.log(np.exp(linear[time >= at]).sum() - shares * np.exp(linear[tied]).sum()).sum()
    return total


def aalen_johansen(times, weights):
    risk, free = 0, 1
    for at in np.unique(times.time[times.time <= HORIZON]):
        now, at_risk = weights * (times.time == at), weights[times.time >= at].sum()
        risk += free * now[times.status == 1].sum() / at_risk
        free *= 1 - now[times.status > 0].sum() / at_risk
    return risk


def derivatives(function, point):
    return np.array([(function(point + step) - function(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point))])


@given(seeds)
def test_the_partial_likelihood_of_any_patients_is_efrons(seed):
    times, linear = patients(seed)
    inside = np.random.default_rng(seed).random((3, len(linear))) < [[1], [0.7], [0.3]]
    with np.errstate(all="ignore"):
        found = likelihoods.Cox(times, 1).gradients(np.zeros((3, 0)), np.tile(linear, (3, 1)), inside)
    for rows, value, gradient in zip(inside, found.values, found.by_patient, strict=True):

        def naive(point, rows=rows):
            return efron(point[rows], times.time[rows], times.status[rows] == 1)

        assert value == pytest.approx(naive(linear))
        assert gradient == pytest.approx(derivatives(naive, linear), abs=1e-6)


@given(seeds, st.sampled_from(["cox", "weibull", "ordinal"]))
def test_the_information_is_the_derivative_of_the_gradient(seed, kind):
    (times, _), rng = patients(seed), np.random.default_rng(seed)
    design, grades = rng.normal(size=(len(times.time), 2)), rng.integers(0, 4, len(times.time))
    family, own = {
        "cox": (likelihoods.Cox(times, 2), []),
        "weibull": (likelihoods.Weibull(times, 1), [-0.5, 1.3]),
        "ordinal": (
            likelihoods.ProportionalOdds(Grades(grades > 0, grades, grades + (grades == 1)), (1, 2, 3)),
            [1, 0, -1],
        ),
    }[kind]

    def at(point):
        found = family.gradients(point[None, :-2], (design @ point[-2:])[None], np.ones((1, len(design)), bool))
        return np.r_[found.values, found.own[0], found.by_patient[0] @ design]

    point = np.r_[own, 0.3, -0.2]
    numeric = derivatives(at, point)
    assert at(point)[1:] == pytest.approx(numeric[:, 0], abs=1e-5)
    information = family.curvature(point[:-2], design @ point[-2:], design).information
    assert information == pytest.approx(-numeric[:, 1:], abs=1e-5)


@given(seeds)
def test_concordance_counts_each_comparable_pair(seed):
    times, scores = patients(seed)
    time, event = times.time, times.status == 1
    concordant, comparable = np.zeros((2, len(time)))
    for first, second in product(np.flatnonzero(event), range(len(time))):
        if time[first] < time[second] or (time[first] == time[second] and not event[second]):
            comparable[[first, second]] += 1
            concordant[[first, second]] += (1 + np.sign(scores[first] - scores[second])) / 2
    assert np.array_equal(concordant_pairs(scores, time, event), [concordant, comparable])


@given(seeds)
def test_the_weighted_event_rate_is_aalen_johansens_with_its_infinitesimal_jackknife(seed):
    times, _ = patients(seed)
    judged, ones = times.judged(), np.ones(len(times.time))
    with unrounded():
        rate, se = share_of(judged.share_sums(ones > 0))
    assert judged.weight.sum() == pytest.approx(len(ones))
    assert rate == pytest.approx(aalen_johansen(times, ones))
    assert se == pytest.approx(np.linalg.norm(derivatives(lambda own: aalen_johansen(times, own), ones)), rel=1e-5)


@given(seeds)
def test_without_censoring_a_competing_event_stays_at_risk_for_the_slope(seed):
    times, scores = patients(seed)
    event, competing = times.status == 1, times.status != 1
    assume(event.sum() > 3)
    time = np.where(competing, np.inf, times.time)
    best = optimize.minimize_scalar(lambda slope: -efron(slope * scores, time, event), (0, 1), tol=1e-10).x
    assert hazard_slope(scores, times.time, event, competing, np.ones_like)[0] == pytest.approx(best, abs=1e-5)


@given(st.lists(st.integers(0, 12), min_size=3, max_size=6), st.integers(1, 2))
def test_no_count_of_a_joined_grade_is_small_and_no_patient_changes_sides(counts, min_grade):
    grades = np.repeat(np.arange(len(counts)), counts)
    exact = Grades(grades >= min_grade, grades, grades)
    assume(min(exact.event.sum(), (~exact.event).sum()) >= 5)
    joined = exact.coarsened(5)
    assert ((joined.lowest <= grades) & (grades <= joined.highest)).all()
    assert np.array_equal(joined.lowest >= min_grade, exact.event)
    assert np.array_equal(joined.highest >= min_grade, exact.event)
    assert np.unique_counts(joined.lowest).counts.min() >= 5
    assert joined.is_coarse == any(0 < count < 5 for count in counts)
    judged = [(grades >= grade).sum() for grade in range(1, len(counts)) if exact.can_be_judged(5, grade)]
    assert not any(0 < abs(one - other) < 5 for one, other in combinations([0, len(grades), *judged], 2))


@given(seeds)
def test_no_class_for_folds_is_small_or_holds_both_outcomes(seed):
    times, _ = patients(seed)
    assume(min(times.event.sum(), (~times.event).sum()) >= 5)
    classes = times.classes(5)
    assert np.unique_counts(classes).counts.min() >= 5
    assert not set(classes[times.event]) & set(classes[~times.event])


@given(seeds, st.integers(0, 150), st.integers(4, 6))
def test_every_interval_has_enough_events_and_the_last_ends_at_the_horizon(seed, events, steps):
    times = steps * np.random.default_rng(seed).beta(1, 2, events)

    def between(start, end):
        return ((start < times) & (times <= end)).sum()

    full = full_ranges(steps, True, [between(*own) < 5 for own in ranges_of(steps, True)])
    merged, fine = merged_steps(range(1, steps + 1), full), baseline_ends(steps, full)
    assert set(merged) <= set(fine) and fine[-1:] == ((steps,) if events >= 5 else ())
    assert all(between(*own) >= 5 for own in pairwise((0, *fine)))
    possible = (own for size in range(steps) for own in combinations(range(1, steps), size))
    valid = (len(own) + 1 for own in possible if all(between(*pair) >= 5 for pair in pairwise((0, *own, steps))))
    assert len(merged) == max(valid, default=0)
