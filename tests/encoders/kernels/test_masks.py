from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import agreed, compiled, cropped, mutated, needs_compiled, painted
from chunkwell_encoders.codecs.mask import MaskCodec
from crop_oracles import by_formula

VALUES = st.sampled_from([0, 0, 1, 255, 256, 2**32, -1])
RUNS = st.lists(st.tuples(VALUES, st.sampled_from([1, 2, 7, 8, 33, 500, 40_000])), max_size=20)
DTYPES = st.sampled_from(["bool", "uint8", "int16", "uint32", "int64"])


def mask_of(runs, dtype):
    values, lengths = np.array([*runs, (0, 3000)]).T
    return values.repeat(lengths).astype(dtype)


@settings(max_examples=200)
@given(RUNS, DTYPES, st.integers(0, 30))
def test_runs_are_found_and_painted_back(runs, dtype, most):
    mask = mask_of(runs, dtype)
    lengths = [len(list(run)) for _, run in groupby(mask.tolist())]
    starts = np.cumsum([0] * bool(dtype == "bool" and mask[0]) + lengths[:-1], dtype=np.int64)
    found = agreed(lambda kernels: kernels.find_runs(mask, most))
    assert found == (starts.tobytes() if len(starts) < most else None)
    data, _ = MaskCodec(dtype, None).encode(mask)
    assert agreed(painted, data, mask.size, dtype) == mask.tobytes()


def test_any_byte_but_zero_is_true():
    mask = np.array([0, 1, 2, 255, 0], np.uint8).view(bool)
    assert agreed(lambda kernels: kernels.find_runs(mask, 9)) == np.array([1, 4]).tobytes()


@settings(max_examples=400)
@given(RUNS, DTYPES, st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=3))
def test_damaged_runs_are_refused_or_painted_alike(runs, dtype, changes):
    mask = mask_of(runs, dtype)
    data, _ = MaskCodec(dtype, None).encode(mask)
    agreed(painted, mutated(data, changes), mask.size + (not changes), dtype)


AXES = st.tuples(st.integers(1, 60), st.integers(-20, 40), st.integers(1, 90), st.integers(1, 70))


@settings(max_examples=300)
@given(
    DTYPES,
    AXES,
    AXES,
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=1),
)
def test_runs_are_cropped_as_their_mask_would_be(dtype, rows, columns, flipped, changes):
    shape, size = (400, rows[0], columns[0]), (rows[3], columns[3])
    mask = np.zeros(shape, dtype)
    mask[[1, 2, 399]] = np.fromfunction(lambda z, y, x: (z + y // 7 + x // 9) % 3, (3, *shape[1:]))
    data, _ = MaskCodec(dtype, None).encode(mask)
    wanted = 400, np.array([-1, 0, 2, -1, 399]), rows[:3], columns[:3], flipped
    found = agreed(cropped, mutated(data, changes), *wanted, (5, *size), dtype)
    if not changes:
        origin, length = np.array([rows[1:3], columns[1:3]]).T
        row = {"crop_origin": origin, "crop_shape": length, "crop_flipped": flipped}
        assert found == by_formula(mask[[0, 0, 2, 0, 399]], row, size).tobytes()


def test_runs_are_found_only_within_the_mask():
    longer = np.repeat(np.uint8([0, 1]), [20, 9])
    for size in range(1, 29):
        found = agreed(lambda kernels, mask: kernels.find_runs(mask, 9), longer[:size])
        assert found == np.array([20] * (size > 20), np.int64).tobytes()


def test_a_stack_of_no_masks_is_cropped_to_nothing():
    no_runs = b"\x01" + (1).to_bytes(8, "little") + b"\0"  # One run, of length 0.
    wanted = 0, np.array([-1]), (3, 0, 3), (3, 0, 3), False
    assert agreed(cropped, no_runs, *wanted, (1, 2, 2), "bool") == bytes(4)


@needs_compiled
@pytest.mark.parametrize(
    "axis", [(0, 0, 3), (3, 0, 0), (3, 2**40, 3), (3, -(2**40), 3), (3, 0, 2**40)]
)
def test_a_window_whose_sums_could_overflow_is_refused(axis):
    data, _ = MaskCodec("bool", None).encode(np.zeros((3, 3000), bool))
    with pytest.raises(ValueError, match="do not fit together"):
        cropped(compiled, data, 1, np.array([0]), axis, (3000, 0, 3), False, (1, 2, 2), "bool")
