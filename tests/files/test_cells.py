import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_knn.files.cells import decimal_mark, read_number, read_numbers


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        (" 1.5\t", ".", 1.5),
        ("1,5", ".", 1.5),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("0.234", ",", 0.234),
        ("1,234,567.5", None, 1234567.5),
        ("1.234,5", None, 1234.5),
        ("1\N{NO-BREAK SPACE}234,5", ",", 1234.5),
        ("\N{MINUS SIGN}2E3", ".", -2000),
        ("$1,200.50", ".", 1200.5),
        ("7%", ".", 0.07),
        ("($1,200.50)", ".", -1200.5),
        ("(7%)", ".", -0.07),
        ("1.234,5-", ",", -1234.5),
        ("\N{EN DASH}3", ".", -3),
        ("\N{BYTE ORDER MARK}1\N{RIGHT SINGLE QUOTATION MARK}234.5", ".", 1234.5),
        *[(word, ".", None) for word in ["1O", "1.2.3", "1,2,3", "inf", "1e999", "1_000", "2024-01-02", "%"]],
        *[(word, ".", None) for word in ["(-1)", "-1-", "1-2", "(1", "()"]],
    ],
)
def test_numbers(text, decimal, number):
    assert read_number(text, decimal) == number


@given(st.lists(st.text("0123456789.,-+eE ?", max_size=7), min_size=1, max_size=4), st.sampled_from(".,"))
def test_a_cell_is_read_alike_whatever_else_its_column_holds(cells, decimal):
    values, is_word = read_numbers(pa.array(cells), decimal)
    alone = [read_number(cell, decimal) for cell in cells]
    np.testing.assert_array_equal(values, np.array(alone, float))
    assert is_word.tolist() == [number is None for number in alone]


def test_only_numbers_with_one_reading_settle_the_decimal_mark():
    assert decimal_mark(["1,020", "7", "a.5"]) is None
    assert decimal_mark(["1.020", "1.030", "3,5"]) == ","
    assert decimal_mark(["1,020", "1,030", "3.5"]) == "."
    assert decimal_mark(["1.020", "(3,5)"]) == ","
