"""Every way to write a value stores the same bytes for it, or refuses it."""

import itertools
import warnings
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chunkwell as cw
from chunkwell.importers import encoding
from chunkwell.schema.column import KINDS
from chunkwell.write import rows as row_writer
from media_files import sound, video
from support import assert_same, encoded, events, noise, write

KEY, REFUSED = cw.Tensor("int64", ()), "refused"
NUMBERS = [
    1,
    -1,
    300,
    2**53 + 1,
    2**63,
    2**70,
    1.0,
    1.5,
    1e39,
    True,
    np.float32(2),
    np.uint8(1),
    1j,
]
DECIMALS = [Decimal(text) for text in ("1", "19.99", "12345678901234567.89")]
TEXTS = ["", "b", "é\0", "\udce9", b"", b"\xff"]
LISTS = [
    [],
    [1, 0],
    [1.0, 0.5],
    [300],
    [True],
    [None],
    ["b", "a"],
    ["c"],
    [[1, 2, 3, 4]],
    [[1], []],
]
ARRAYS = [np.zeros(0), np.ones(2, "i2"), np.ones((1, 4), ">f4"), np.ones((2, 1, 3)), noise(2, 2, 3)]
VALUES = [None, *NUMBERS, *DECIMALS, *TEXTS, *LISTS, *ARRAYS, {"a": 1}]
RECORDS = np.ones(2, [("t", "i8")])
CASES = [
    *((cw.Tensor(dtype, ()), VALUES) for dtype in ("bool", "uint8", "int64", "float32", "float64")),
    (cw.Tensor("bfloat16"), VALUES),
    (cw.Tensor("complex64", (None,)), VALUES),
    (cw.Tensor("int16", (2,)), VALUES),
    (cw.Tensor("uint8", tile=(1, 1, 3)), [None, *ARRAYS]),
    *((kind, VALUES) for kind in (cw.Text(), cw.Bytes(), cw.Json(), cw.Label(["a", "b"]))),
    *((kind, VALUES) for kind in (cw.Labels(["a", "b"]), cw.Boxes(), cw.Keypoints(1))),
    (cw.Mask(), [None, 1, *LISTS, *ARRAYS]),
    (cw.Image(), [None, 1, b"\xff", encoded(noise(2, 2)), *ARRAYS]),
    (cw.ImageList(), [None, [], [encoded(noise(2, 2))], [1]]),
    (cw.Video(), [None, [encoded(noise(2, 2, 3))], noise(2, 2, 2, 3), [1]]),
    (cw.Events((34, 34, 2)), [None, events(3), [1], RECORDS]),
    (cw.Records(RECORDS.dtype), [None, RECORDS, [], [[1], [2]], [{"t": 1}], [1]]),
    (cw.Audio(), [None, b"\xff", sound()]),
    (cw.VideoFile(), [None, b"\xff", video()]),
]


@pytest.fixture
def new_path():
    """In memory, since there are thousands."""
    yield (f"memory://doors/{number}" for number in itertools.count()).__next__
    store = fsspec.filesystem("memory").store  # Its own `rm` takes quadratic time.
    for key in [key for key in store if key.startswith("/doors/")]:
        del store[key]


def containers(value, kind):
    """Yields two of a value, in each container that holds it as it is."""
    yield [value] * 2
    if isinstance(value, np.ndarray | np.generic):
        yield np.stack([value] * 2)
    if isinstance(kind, cw.Json) and isinstance(value, str):
        return  # A table holds JSON as its text.
    yield pd.Series([value] * 2, dtype=object)
    yield pl.Series([value] * 2, dtype=pl.Object)
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        yield (array := pa.array([None, value, value])[1:])
        yield pl.Series(array)
        yield array.to_pandas(types_mapper=pd.ArrowDtype)


def outcome(new_path, kind, door):
    """What a door leaves in two rows. It gets a writer's dataset, and may return another."""
    ds = cw.create(new_path(), {"key": KEY, "x": kind})
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ds = door(ds) or ds
    except (cw.SchemaError, cw.InputError):
        return REFUSED
    return [ds["x"][row] for row in (-2, -1)]


def writing(action):
    def door(ds):
        with ds.writer() as writer:
            action(writer)

    return door


def doors(new_path, kind, value, filler):
    rows, keys = [{"key": key, "x": value} for key in range(2)], [0, 1]

    def editing(action):
        def door(ds):
            writing(lambda w: w.extend({"key": keys, "x": [filler] * 2}))(ds)
            writing(action)(ds)

        return door

    def adding(**source):
        def door(_):
            ds = write(new_path(), {"key": KEY}, {"key": keys})
            ds.add_column("x", kind, **source)
            return ds

        return door

    def job(ds):
        (writes := ds.write_job()).commit([writes.write(rows)])

    yield "append", writing(lambda w: [w.append(row) for row in rows])
    yield "rows", writing(lambda w: w.extend(rows))
    yield "job", job
    yield "update", editing(lambda w: [w.update(key, {"x": value}) for key in keys])
    yield "function", adding(fn=lambda _: value)
    yield "import of rows", lambda _: cw.ingest(rows, new_path(), schema={"key": KEY, "x": kind})
    for column in containers(value, kind):
        frame, name = {"key": keys, "x": column}, type(column)
        yield f"extend {name}", writing(lambda w, frame=frame: w.extend(frame))
        yield f"merge {name}", editing(lambda w, frame=frame: w.merge(frame, "key"))
        yield f"insert {name}", writing(lambda w, frame=frame: w.merge(frame, "key", insert=True))
        yield f"values {name}", adding(values=column)
        yield f"batches {name}", adding(fn=lambda _, column=column: column, batch_size=2)
        if isinstance(column, pa.Array):
            yield "Arrow table", writing(lambda w, frame=frame: w.extend(pa.table(frame)))
        # An import keeps a decimal as text, where it does not go to numbers.
        is_kept_as_text = isinstance(value, Decimal) and not isinstance(kind, cw.Tensor)
        if isinstance(column, pd.Series) and not is_kept_as_text:
            yield (
                f"import of {column.dtype}",
                lambda _, frame=frame: cw.ingest(
                    pd.DataFrame(frame), new_path(), schema={"x": kind}
                ),
            )


def test_the_cases_have_every_kind():
    assert {type(kind) for kind, _ in CASES} == {*KINDS.values()}


@pytest.mark.parametrize(("kind", "values"), CASES, ids=[repr(kind) for kind, _ in CASES])
def test_each_door_takes_or_refuses_a_value_as_append_does(monkeypatch, new_path, kind, values):
    def appended(kind, value):
        return outcome(new_path, kind, next(doors(new_path, kind, value, None))[1])

    monkeypatch.setattr(row_writer, "_FEW_ROWS", 1)
    monkeypatch.setattr(encoding, "_LEAST_BATCH_ROWS", 2)
    filler = next(v for v in values if v is not None and appended(kind, v) is not REFUSED)
    for own, value in [(replace(kind, nullable=True), None), *((kind, value) for value in values)]:
        expected = appended(own, value)
        for name, door in doors(new_path, own, value, filler):
            print(own, repr(value)[:80], name)
            assert_same(outcome(new_path, own, door), expected)


@pytest.mark.parametrize(
    ("text", "stored"), [("19.99", 19.99), ("4", 4.0), ("12345678901234567.89", REFUSED)]
)
def test_a_decimal_is_stored_only_if_a_float_gives_it_back(new_path, text, stored):
    door = writing(lambda w: w.extend([{"key": 0, "x": Decimal(text)}] * 2))
    assert outcome(new_path, cw.Tensor("float64", ()), door) in (stored, [stored] * 2)
