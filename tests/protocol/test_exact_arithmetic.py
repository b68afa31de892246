"""The arithmetic behind tags and procedures, against Python's own integers and NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_common.protocol.masking import EXACT, Stream, derive_key
from fedntcp_common.protocol.tags import MODULUS, share_tag, total_tag
from fedntcp_common.statistics import exact

KEY = bytes(range(32))


@given(st.floats(1e-300, 1e300))
def test_the_logarithm_is_the_librarys_but_for_rounding(value):
    assert exact.log(value) == pytest.approx(math.log(value), rel=1e-15, abs=1e-18)


@given(st.integers(1, 12), st.integers(0, 99))
def test_the_inverse_is_numpys_and_a_singular_matrix_names_its_relation(size, seed):
    columns = np.random.default_rng(seed).normal(size=(40, size))
    assert exact.inverse(columns.T @ columns, 1e-9) == pytest.approx(np.linalg.inv(columns.T @ columns), abs=1e-13)
    columns = np.c_[columns, 2 * columns[:, 0]]
    with pytest.raises(exact.SingularError) as singular:
        exact.inverse(columns.T @ columns, 1e-9)
    assert singular.value.direction == pytest.approx([2, *[0] * (size - 1), -1], abs=1e-9)


@pytest.mark.parametrize("count", [1, 40_000])
def test_the_tags_of_the_shares_add_up_to_the_inner_product_of_the_total(count):
    rng = np.random.default_rng(0)
    shares = rng.normal(size=(2, count)) * 10.0 ** rng.integers(-12, 23, (2, count))
    pairs = {"a": {"b": b"p" * 32}, "b": {"a": b"p" * 32}}
    tags, masked = [], []
    for (site, keys), share in zip(pairs.items(), shares, strict=True):
        tags.append(share_tag(EXACT.limbs_of(share), KEY, site == "a", site, keys))
        masked.append(EXACT.mask(share, site, keys))
    secrets = Stream(derive_key(KEY, "secrets")).words(2 * count).view("<u8").tolist()
    totals = [round(first * 2**48) + round(second * 2**48) for first, second in shares.T.tolist()]
    product = sum(total * secret for total, secret in zip(totals, secrets, strict=True))
    expected = (product + int.from_bytes(derive_key(KEY, "pad"))) % MODULUS
    assert sum(tags) % MODULUS == total_tag(EXACT.limbs_of_words(EXACT.summed_words(masked)), KEY) == expected
