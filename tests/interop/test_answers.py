"""The benchmarks' answer check allows Trino's rounding and ties in an order, and nothing else."""

import pytest

from benchmarks.answers import Answer


@pytest.mark.parametrize(
    ("kind", "expected", "actual", "same"),
    [
        ("exact", "10.50", "10.5000", True),
        ("exact", "10.50", "10.51", False),
        ("exact", "12345678901234567.01", "12345678901234567.02", False),
        ("exact", "0", None, False),
        ("exact", "1", "one", False),
        ("text", "13", "13.0", False),
        ("text", None, "", False),
        ("text", None, None, True),
        ("double", "0.049985295838397614", "0.05", True),
        ("double", "0.049985295838397614", "0.049985", True),
        ("double", "0.049985295838397614", "0.0499852958383977", True),
        ("double", "0.049985295838397614", "0.04", False),
        ("double", "0.049985295838397614", "0.050000", False),
        ("double", "0.049985295838397614", "0", False),
        ("double", "0.049985295838397614", "NaN", False),
    ],
)
def test_values(kind, expected, actual, same):
    difference = Answer([[expected]], [kind], []).difference([[actual]])
    assert (difference is None) == same


def test_only_rows_that_tie_may_change_places():
    a, b, c = ["a", "9"], ["b", "9"], ["c", "1"]
    answer = Answer([a, b, c], ["text", "exact"], order_by=[1])
    assert answer.difference([b, a, c]) is None
    assert answer.difference([a, c, b]) == f"in column 1, expected {b}, got {c}"
    assert answer.difference([a, a, c]) == f"in column 1, expected {b}, got {a}"
    assert answer.difference([a, b]) == "expected 3 rows, got 2"
    assert answer.difference([["a"], ["b"], ["c"]]) == "expected 2 columns, got 1"
