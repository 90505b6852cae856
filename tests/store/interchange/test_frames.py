import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chunkwell as cw


@pytest.mark.parametrize(
    "given",
    [
        lambda table: table,
        lambda table: table.combine_chunks().to_batches()[0],
        lambda table: table.to_batches(),
        lambda table: table.to_reader(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow,
    ],
)
def test_extend_takes_tables_whole_or_not_at_all(new_path, given):
    def table(last):
        rows = [
            {"n": n or None, "y": "ab"[n % 2], "j": f'{{"n": {n}}}'} for n in [*range(99), last]
        ]
        return pa.Table.from_batches(pa.Table.from_pylist(rows).to_batches(30))

    schema = {"n": cw.Tensor("int8", (), nullable=True), "y": cw.Label(["b", "a"]), "j": cw.Json()}
    ds = cw.create(new_path(), schema)
    with ds.writer() as writer, pytest.raises(cw.SchemaError, match="'n', row 99: 999 does not"):
        writer.extend(given(table(999)))
    with ds.writer(commit_every=40) as writer:
        writer.extend(given(table(99)))
    assert [version.rows for version in ds.history()] == [0, 40, 80, 100]
    assert list(ds) == [{"n": n or None, "y": 1 - n % 2, "j": {"n": n}} for n in range(100)]
