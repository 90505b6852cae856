import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import chunkwell as cw
from support import assert_same

DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
DTYPES |= arrays.floating_dtypes() | arrays.complex_number_dtypes()


@given(array=arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0)))
def test_any_dtype_shape_and_order_comes_back(column, array):
    values = [array, array.T, array[::-1] if array.ndim else array]
    native = [value.astype(value.dtype.newbyteorder("=")) for value in values]
    assert_same(column(cw.Tensor(array.dtype), *values)[:], native)
    assert_same(column(cw.Tensor(array.dtype, array.shape), array)[:], native[0][None])


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        ("uint8", 3, 3),
        ("uint8", 3.0, 3),
        ("int8", -128, -128),
        ("uint64", [2**64 - 1, 0], [2**64 - 1, 0]),
        ("int64", [2**53 + 1, 1.0], [2**53 + 1, 1]),
        ("float32", 0.1, 0.1),
        ("float32", [np.inf, 1e30], [np.inf, 1e30]),
        ("float64", 2**70, 2.0**70),
        ("float32", 2 + 0j, 2),
        ("bool", [0, 1], [False, True]),
    ],
)
def test_a_value_that_fits_is_stored(column, dtype, value, stored):
    expected = np.array(stored, dtype)
    assert_same(column(cw.Tensor(dtype), value)[0], expected)
    assert_same(column(cw.Tensor(dtype, expected.shape), value)[0], expected)


@pytest.mark.parametrize(
    ("dtype", "value", "cause"),
    [
        ("uint8", 300, "300 does not fit"),
        ("uint8", -1, "-1 does not fit"),
        ("int64", np.uint64(2**63), "does not fit"),
        ("int64", 2.0**63, "does not fit"),
        ("int64", 2**70, "71 bits"),
        ("int32", 1.5, "whole number"),
        ("int32", np.nan, "whole number"),
        ("float16", 1e6, "overflow"),
        ("complex64", 1e300j, "overflow"),
        ("float32", 2**24 + 1, "would change"),
        ("float64", np.int64(2**63 - 1), "would change"),
        ("float64", [2**53 + 1, 0.5], "would change"),
        ("float64", 1j, "imaginary"),
        ("bool", 2, "does not fit"),
        ("float32", "1.5", "expected numbers"),
        ("float32", None, "nullable=True"),
        ("float32", [1, None], "expected numbers"),
        ("float32", [[1], [2, 3]], "regular array"),
        ("float32", np.ma.array([1.0], mask=True), "mask"),
    ],
)
def test_a_value_that_would_change_is_refused(column, dtype, value, cause):
    for shape in [None] + [()] * np.isscalar(value):
        with pytest.raises(cw.SchemaError, match=f"column 'x', row 0: .*{cause}"):
            column(cw.Tensor(dtype, shape), value)


def test_a_shape_must_match_its_pattern(column):
    kind = cw.Tensor("float32", (None, 4))
    assert_same(column(kind, [])[0], np.zeros((0, 4), np.float32))
    with pytest.raises(cw.SchemaError, match=r"expected shape \(None, 4\), found \(2, 3\)"):
        column(kind, np.zeros((2, 3)))


def test_none_stays_apart_from_empty(column):
    values = [None, np.zeros(0, np.int8), None, np.ones(2, np.int8)]
    assert_same(column(cw.Tensor("int8", nullable=True), *values)[:], values)


def test_bfloat16_keeps_every_bit(column):
    every = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    for kind in cw.Tensor("bfloat16"), cw.Tensor(ml_dtypes.bfloat16, every.shape):
        stored = column(kind, every, every[::-1])
        assert_same([stored[0], *stored[:]], [every, every, every[::-1]])
    assert_same(column(cw.Tensor("bfloat16", tile=(999,)), every)[0, 5::7], every[5::7])
    finite = every[:32_000]
    assert_same(column(cw.Tensor("float32"), finite)[0], finite.astype(np.float32))
    assert column(cw.Tensor("bfloat16", ()), 1.1, 256, every[16_256])[:].tolist() == [
        1.1015625,
        256,
        1,
    ]


@pytest.mark.parametrize("value", [257, 3.4e38, 1e39, 1j, 2**80 + 1])
def test_bfloat16_refuses_any_change_but_rounding(column, value):
    with pytest.raises(cw.SchemaError, match="does not fit bfloat16"):
        column(cw.Tensor("bfloat16"), [value])
