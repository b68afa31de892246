import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_client.cohort.shards import random_shards
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.shards import Shards


def cohort(events, others):
    return [f"P{number}" for number in range(events + others)], np.arange(events + others) < events


@given(st.integers(5, 80), st.integers(5, 80), st.integers(2, 10), st.integers(0, 9))
def test_folds_are_stratified_and_no_difference_of_folds_splits_a_shard(events, others, count, first):
    ids, outcome = cohort(events, others)
    of_patient = random_shards(ids, outcome, 5, None, b"secret")
    shards = Shards(np.bincount(of_patient, outcome) > 0, b"folds")
    members = []
    for repeat in range(3):
        held = []
        for training, held_out in Part(sites=()).split(count, repeat):
            inside, outside = (shards.within(part.folds, (first, first)) for part in (training, held_out))
            inner = [shards.within(part.folds, (first, first)) for _, part in training.split(3)]
            assert (inside != outside).all()
            assert (np.sum(inner, axis=0) == inside).all()
            held.append(outside)
            members += [own[of_patient] for own in (outside, *inner)]
        assert (np.sum(held, axis=0) == 1).all()
        assert np.ptp(np.array(held)[:, shards.outcome].sum(axis=1)) <= 1
    # Patients whom no fold tells apart are the finest sets that sums over folds can isolate.
    _, sizes = np.unique(np.array([*members, outcome]), axis=1, return_counts=True)
    assert sizes.min() >= 5


def test_shards_follow_from_the_secret_and_not_from_the_order_of_rows():
    ids, outcome = cohort(30, 40)
    shards = random_shards(ids, outcome, 5, None, b"secret")
    assert (random_shards(ids[::-1], outcome[::-1], 5, None, b"secret")[::-1] == shards).all()
    assert (random_shards(ids, outcome, 5, None, b"another") != shards).any()
