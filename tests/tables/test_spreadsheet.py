import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_common.io.spreadsheet import to_csv


def parsed(text, separator=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


def test_ordinary_ids_and_numbers_are_untouched():
    texts = ["007", "HN-CHUM-001", "a@b", "-", "-3.5", "-1e-05", "+2", 'say "a, b"\nc', "cause; -3 mm", "Müller"]
    assert parsed(to_csv(texts, [texts])) == [texts, texts]
    assert parsed(to_csv("abcde", [[-0.1, np.float64(1 / 3), -2, None, np.float32("nan")]]))[1] == [
        *("-0.1", "0.3333333333333333", "-2", "", "")
    ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "＝1"])
def test_a_formula_stays_text(text):
    assert parsed(to_csv([text], [[text]])) == [[f"'{text}"]] * 2


@given(st.lists(st.text('=@a ,;\t\n"'), min_size=1), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_under_any_list_separator(texts, separator):
    cells = [cell for row in parsed(to_csv(texts, [texts]), separator) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
