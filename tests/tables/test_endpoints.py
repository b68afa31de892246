import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_common.io.errors import InputError
from fedntcp_common.outcomes.endpoint import Endpoint, describe_outcome
from tables.cohorts import one_column, reasons

VISITS = {"worst_of": ["m6", "m9", "m12"], "min_grade": 2}
FOLLOWED = {"column": "y", "follow_up": "seen", "min_follow_up_months": 12}


def outcomes(cohort):
    return dict(zip(cohort.patient_ids, cohort.outcome.tolist(), strict=True)) | reasons(cohort)


def table(header, rows):
    return "\n".join([f"patient_id,{header}", *(f"p{at:03},{row}" for at, row in enumerate(rows))])


def in_order(load, header, rows, outcome, **keys):
    found = outcomes(load(table(header, rows), [], outcome=outcome, **keys))
    return [found[patient] for patient in sorted(found)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [False, True, "MISSING_OUTCOME", "MISSING_OUTCOME", "SHORT_FOLLOW_UP", "SHORT_FOLLOW_UP"]),
        ({"required": ["m12"]}, [False, True, False, True, "SHORT_FOLLOW_UP", "SHORT_FOLLOW_UP"]),
        ({"required": ["m12"], "keep_early_events": True}, [False, True, False, True, "SHORT_FOLLOW_UP", True]),
    ],
)
def test_worst_of_several_visits(load, rules, expected):
    rows = ["1,1,0", "0,2,1", "0,,1", "3,,0", "1,1,", "3,,", ",,", "0,9,0"]
    assert in_order(load, "m6,m9,m12", rows, VISITS | rules) == [*expected, "MISSING_OUTCOME", "INVALID_VALUE"]


@given(
    visits=st.lists(st.tuples(*[st.none() | st.integers(0, 4)] * 3), max_size=30),
    required=st.sets(st.sampled_from(range(3)), min_size=1),
    min_grade=st.integers(1, 4),
)
def test_inclusion_depends_on_attendance_alone(load, visits, required, min_grade):
    visits = [(4, 4, 4), *visits]
    rows = [",".join("" if grade is None else str(grade) for grade in grades) for grades in visits]
    rules = VISITS | {"required": [VISITS["worst_of"][at] for at in required], "min_grade": min_grade}
    expected = [
        max(grade or 0 for grade in grades) >= min_grade if all(grades[at] is not None for at in required) else None
        for grades in visits
    ]
    found = in_order(load, "m6,m9,m12", rows, rules)
    assert [outcome if isinstance(outcome, bool) else None for outcome in found] == expected


def test_short_follow_up_is_never_no_toxicity(load):
    rows = ["0,12", "1,30", "0,11.9", "1,6", "0,"]
    short = "SHORT_FOLLOW_UP"
    assert in_order(load, "y,seen", rows, FOLLOWED) == [False, True, short, short, "MISSING_OUTCOME"]
    assert in_order(load, "y,seen", rows, FOLLOWED | {"keep_early_events": True})[2:4] == [short, True]


@pytest.mark.parametrize("unit", [{"site": "columns.seen.unit = 'days'"}, {"variables": "seen.unit = 'days'"}])
def test_follow_up_in_days(load, unit):
    assert in_order(load, "y,seen", ["0,365", "0,360", "1,3000"], FOLLOWED, **unit) == [False, "SHORT_FOLLOW_UP", True]


def test_only_events_within_the_horizon_count(load):
    rows = ["1,40,12", "1,40,13", "0,40,", "1,40,", "0,5,"]
    found = in_order(load, "y,seen,when", rows, FOLLOWED | {"onset": "when"})
    assert found == [True, False, False, "MISSING_OUTCOME", "SHORT_FOLLOW_UP"]


def test_grades_as_levels_codes_or_another_scale(load):
    levels = "g.levels = ['not at all', 'a little', 'quite a bit', 'very much']"
    rows = ["A little", "quite a bit", "very much"]
    assert in_order(load, "g", rows, {"column": "g", "min_grade": "quite a bit"}, variables=levels) == [
        False,
        True,
        True,
    ]
    codes = "columns.g.codes = { none = 0, I = 1, II = 2 }"
    assert in_order(load, "g", ["none", "I", "II"], {"column": "g", "min_grade": 2}, site=codes) == [False, False, True]
    scale = "g.range = [0, 100]"
    assert in_order(load, "g", ["33.3", "66.7"], {"column": "g", "min_grade": 50}, variables=scale) == [False, True]
    assert in_order(load, "g", ["dead", "alive"], "g", variables="g.levels = ['alive', 'dead']") == [True, False]


@pytest.mark.parametrize(
    ("text", "outcome", "variables", "message"),
    [
        (one_column([0, 1] * 30 + [2] * 3), "x", "", "An outcome is 0 or 1. For grades, give min_grade"),
        (one_column([0, 2] * 30 + [9] * 3), {"column": "x", "min_grade": 2}, "", "'9' is outside the range 0 to 5"),
        (one_column([0, 1] * 5), {"column": "x", "min_grade": 2}, "", "no grade is above 1"),
        (one_column([0, 1]), {"column": "x", "min_grade": 50}, "", "at most 5"),
        (one_column("ab"), {"column": "x", "min_grade": "b"}, "", "needs levels"),
        (one_column("ab"), {"column": "x", "min_grade": "a"}, "x.levels = ['a', 'b']", "every patient has an event"),
        (one_column("ab"), "x", "x.levels = ['a', 'b', 'c']", "more than two levels"),
        (table("y,seen", ["0,200", "1,900", "0,1500"]), FOLLOWED, "", "must be a time in months"),
        (table("y,seen", ["0,20"]), FOLLOWED, "seen.unit = 'Gy'", "must be a time, in days"),
        (table("y,fu_days", ["0,200"]), FOLLOWED | {"follow_up": "fu_days"}, "", "header says days"),
        (table("y,seen", ["0,20", "1,4"] * 5), FOLLOWED, "", "seems to stop at the event"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_an_outcome_that_would_mislead_is_refused(load, text, outcome, variables, message):
    with pytest.raises(InputError, match=message):
        load(text, [], outcome=outcome, variables=variables)


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        ("orn", "orn"),
        (Endpoint(**VISITS), "grade 2 or worse in any of m6, m9, m12, in patients with every visit recorded"),
        (Endpoint(**VISITS, required=["m12"]), "grade 2 or worse in any of m6, m9, m12, in patients with m12 recorded"),
        (
            Endpoint(**FOLLOWED, onset="when", keep_early_events=True),
            "y within 12 months, in patients with at least 12 months of follow-up, "
            "or with an event (which raises the event rate)",
        ),
    ],
)
def test_the_endpoint_in_words(outcome, words):
    assert describe_outcome(outcome) == words
