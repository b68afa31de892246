import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedntcp_common.protocol.blinding import PRIME, blind, has_small_cell
from fedntcp_common.protocol.masking import COMPACT, EXACT, derive_key
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Histogram
from fedntcp_common.protocol.requests.scoring import Scores
from fedntcp_common.protocol.rounds import Round
from fedntcp_common.protocol.vectors import RoundVectors


def masked(format, rows, purpose="round"):
    sites = [f"s{index}" for index in range(len(rows))]
    return [
        format.mask(
            row, site, {peer: derive_key(b"k", purpose, *sorted((site, peer))) for peer in sites if peer != site}
        )
        for site, row in zip(sites, rows, strict=True)
    ]


@given(st.lists(st.lists(st.floats(-1e20, 1e20), min_size=3, max_size=3), min_size=1, max_size=6))
def test_exact_sums_equal_the_plain_sum(rows):
    total = EXACT.total(masked(EXACT, np.array(rows)))
    assert total == pytest.approx([math.fsum(column) for column in zip(*rows, strict=True)], rel=1e-15, abs=2e-14)


def test_sums_do_not_depend_on_the_order_of_sites():
    rows = np.random.default_rng(0).normal(size=(4, 50)) * np.logspace(-6, 12, 50)
    totals = {EXACT.total(masked(EXACT, np.array(order))).tobytes() for order in permutations(rows)}
    assert len(totals) == 1


def test_compact_sums_are_within_one_step_a_site():
    rows = np.random.default_rng(0).normal(size=(3, 200_000)).astype(np.float32)
    assert np.abs(COMPACT.total(masked(COMPACT, rows)) - rows.sum(axis=0, dtype=float)).max() < 4 * 2**-22


@pytest.mark.parametrize("format", [EXACT, COMPACT])
def test_one_sites_words_look_random_and_never_repeat(format):
    first, second = (masked(format, np.zeros((2, 150_000)), purpose)[0] for purpose in ("one", "two"))
    assert stats.chisquare(np.bincount(first.view(np.uint8).ravel())).pvalue > 1e-4
    assert len(np.unique(np.concatenate([first, second]))) > 0.999 * 2 * first.size


@pytest.mark.parametrize("format", [EXACT, COMPACT])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_a_value_that_would_wrap_around_is_refused(format, value):
    with pytest.raises(OverflowError):
        masked(format, np.array([[0, value], [0, 0]]))


def test_the_largest_allowed_values_do_not_wrap_around():
    for format in (EXACT, COMPACT):
        size = format.limit(5) * 0.999
        assert format.total(masked(format, np.tile([size, -size], (5, 1)))) == pytest.approx([5 * size, -5 * size])


def blinded_sum(counts, limit, key=b"key"):
    return sum(blind(own, range(limit), key, position, len(counts)) for position, own in enumerate(counts))


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 8))
def test_a_blinded_check_finds_exactly_the_tables_with_a_small_cell(seed, sites, limit):
    counts = np.random.default_rng(seed).poisson(1.5 * limit / sites, size=(sites, 20, 3))
    assert (has_small_cell(blinded_sum(counts, limit)) == (counts.sum(axis=0) < limit).any(axis=1)).all()


@pytest.mark.parametrize("count", [0, 4, 5, 1000])
def test_a_blinded_check_shows_nothing_else_of_the_count(count):
    counts = np.zeros((3, 4000, 1), int)
    counts[1] = count
    seen = blinded_sum(counts, 5) % PRIME
    assert stats.kstest(seen[seen > 0] / PRIME, "uniform").pvalue > 1e-4
    if count < 5:
        assert stats.chisquare((seen == 0).sum(axis=0)).pvalue > 1e-4


def test_a_histogram_in_four_bytes_a_bin_is_exact():
    request = Histogram(part=Part(sites=("a", "b")), of=Scores(name="0" * 16), centre=0, scale=1)
    slot = RoundVectors(Round(study="0" * 16, requests=(request,))).slots[0]
    counts = np.random.default_rng(0).integers(0, 2_000_000, (2, slot.length))
    counts[:, :3] = [[0, 1, 0], [0, 0, 3]]
    shares = [
        COMPACT.mask((own / slot.unit).astype(np.float32), site, {peer: bytes(32)})
        for own, site, peer in zip(counts, "ab", "ba", strict=True)
    ]
    assert shares[0].nbytes == 4 * slot.length
    assert slot.reply(request, COMPACT.total(shares)).counts.tolist() == counts.sum(axis=0).tolist()
