from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import stored
from chunkwell.analysis.ranges import range_counts, round_edges, rows_in_range


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [0.1, 0.7, 0.3, 2.0, None, np.nan, np.inf, -np.inf]),
        ("float32", [1, 1.0000001]),
        ("float32", [-3.4e38, 3.4e38]),
        ("float64", [-1.7e308, 0, 1.7e308]),
        ("float64", [0, 0]),
        ("float64", [1e-300, 3e-300]),
        ("bool", [True, False, True]),
        ("int8", [-128, 127, 0]),
        ("uint64", [2**64 - 1, 2**64 - 2]),
        ("int64", [5000]),
        ("int64", [None]),
    ],
)
def test_each_finite_value_is_in_the_range_that_it_reads_as(new_path, dtype, values):
    table = stored(new_path(), x=(cw.Tensor(dtype, (), nullable=True), values))._table
    numbers = {row: Decimal(repr(one + 0)) for row, one in enumerate(values) if one is not None}
    numbers = {row: one for row, one in numbers.items() if one.is_finite()}
    edges = round_edges(table, "x")
    wanted = [
        [row for row, n in numbers.items() if low <= n < high] for low, high in pairwise(edges)
    ]
    assert len(edges) <= 25 and sum(map(len, wanted)) == len(numbers)
    assert [rows_in_range(table, "x", pair).tolist() for pair in pairwise(edges)] == wanted
    assert range_counts(table, "x", edges) == list(map(len, wanted))
