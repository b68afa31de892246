import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_client.intake.images.image_matching import match_ids

IDS = st.sets(st.text("aA01_", min_size=1, max_size=3), max_size=12)


@pytest.mark.parametrize(
    ("table", "images", "zeros", "pairs"),
    [
        (["hn1", "HN2"], ["HN1", "HN2"], False, {"hn1": "HN1", "HN2": "HN2"}),
        (["ab1"], ["Ab1", "aB1"], False, {}),
        (["123"], ["00123"], False, {}),
        (["123"], ["00123"], True, {"123": "00123"}),
        (["123"], ["0123", "00123"], True, {}),
        (["123", "0123"], ["00123"], True, {}),
        (["123", "0123"], ["0123"], True, {"0123": "0123"}),
        (["1_23", "pt_12", "pt_1"], ["12_3", "PT-012", "pt_10"], True, {}),
    ],
)
def test_only_certain_pairs_are_made(table, images, zeros, pairs):
    assert match_ids(table, images, ignore_leading_zeros=zeros).pairs == pairs


def test_a_likeness_is_offered_and_the_rest_are_listed():
    matching = match_ids(["123", "pt_12", "7", "ab1"], ["00123", "PT-012", "Ab1", "aB1"], ignore_leading_zeros=False)
    assert "ignore_leading_zeros" in matching.doubts["123"]
    assert "'PT-012'" in matching.doubts["pt_12"]
    assert "'Ab1', 'aB1'" in matching.doubts["ab1"]
    assert "7" not in matching.doubts
    assert matching.images_without_row == ("00123", "Ab1", "PT-012", "aB1")


@given(IDS, IDS, st.booleans())
def test_no_images_serve_two_patients(table, images, zeros):
    matching = match_ids(table, images, ignore_leading_zeros=zeros)
    assert sorted([*matching.pairs.values(), *matching.images_without_row]) == sorted(images)
    for row, image in matching.pairs.items():
        assert row.lower() == image.lower() or (zeros and int(row) == int(image))
        assert row == image or (row not in images and image not in table)
