import pytest

import chunkwell as cw
from chunkwell.analysis import blocks
from chunkwell.analysis.classes import class_counts, rows_with_class
from chunkwell.read.column_view import view_of_column


@pytest.mark.parametrize(
    ("kind", "stored", "in_rows", "in_all", "with_second"),
    [
        (cw.Label(["a", "b", "c"]), [1, 0, 1, 1], [1, 3, 0], [1, 3, 0], [0, 2, 3]),
        (cw.Label(["a", "b"], nullable=True), [None, 1, None, 1], [0, 2], [0, 2], [1, 3]),
        (
            cw.Labels({9: "a", -2: "b"}, "int8", nullable=True),
            [[-2, -2], None, [], [9, -2]],
            [1, 2],
            [1, 3],
            [0, 3],
        ),
        (cw.Labels([]), [[], []], [], [], []),
    ],
)
def test_counts_and_rows_across_batches(
    column, monkeypatch, kind, stored, in_rows, in_all, with_second
):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 3)
    table = view_of_column(column(kind, *stored)).table
    assert [counts.tolist() for counts in class_counts(table, "x")] == [in_rows, in_all]
    assert rows_with_class(table, "x", 1).tolist() == with_second
