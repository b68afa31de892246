"""A changed `include` must not single out the patients whom it moves."""

from contextlib import nullcontext

import numpy as np
import pytest

from federations import fixed, made_up_cohort, unrounded
from privacy.test_across_studies import answered, doses, with_one_aged_75, without_the_rule

TARGET = 10


def patients(outcome=0):
    table = made_up_cohort({"a": 150, "b": 150})
    with_one_aged_75(table, TARGET)
    table.loc[TARGET, "outcome"] = outcome
    return table


@pytest.mark.parametrize("criteria", [("age>=75", "age>=76"), ("age>75", "age>74"), ("age>0", "age!=75")])
@pytest.mark.parametrize("protected", [False, True])
def test_two_criteria_do_not_give_the_dose_of_the_one_patient_between_them(tmp_path, criteria, protected):
    table, model = patients(), fixed(tmp_path, "m", -3, 0.1)
    with unrounded(), nullcontext() if protected else without_the_rule():
        first, second = (
            answered(tmp_path, table, f'include = ["{own}"]\n{model}', f"s{at}") for at, own in enumerate(criteria)
        )
    assert np.isclose(doses(first, second), table.dose[TARGET], rtol=0, atol=0.01).any() != protected
    difference = abs(first["sites"]["a"]["n"] - second["sites"]["a"]["n"])
    assert (difference == 0 or difference >= 5) == protected


@pytest.mark.parametrize("order", [1, -1])
def test_a_cohort_that_is_an_earlier_subgroup_but_for_one_patient_does_not_give_that_outcome(tmp_path, order):
    def difference(outcome):
        (folder := tmp_path / str(outcome)).mkdir()
        heads = [("whole", 'subgroups = ["age>=75"]\n'), ("part", 'include = ["age>=76"]\n')][::order]
        found = {
            name: answered(folder, patients(outcome), head + fixed(folder, "m", -3, 0.1), name) for name, head in heads
        }
        subgroup = found["whole"]["models"]["m"]["external"]["subgroups"]["age>=75"]["yes"]
        return [subgroup[key] - found["part"]["pools"]["external"][key] for key in ("n", "events")]

    without, with_event = difference(0), difference(1)
    assert without == with_event
    assert abs(without[0]) >= 5
