import ml_dtypes
import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import assert_describes, stored
from chunkwell.analysis import blocks, describing, tallies
from chunkwell.transforms import Normalize
from support import events, noise, our_threads, peak_below

RNG = np.random.default_rng(0)


@pytest.fixture
def describe(new_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 7)
    monkeypatch.setattr(blocks, "_OPEN_CHUNKS", 7)
    return lambda kind, values: stored(new_path(), x=(kind, values)).describe("x")


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint8", "int16", "uint64", "float16", "bfloat16", "float32", "float64"],
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 6)])
def test_figures_of_every_dtype(describe, dtype, shape):
    numbers = RNG.integers(0 if dtype[0] == "u" else -100, 100, (50, *shape))
    numbers = numbers > 30 if dtype == "bool" else numbers.astype(getattr(ml_dtypes, dtype, dtype))
    found = describe(cw.Tensor(dtype, shape), numbers)
    assert (found.count, found.nulls, found.dtype, found.quantile_error) == (50, 0, dtype, 0)
    assert (found.classes, found.sizes) == (None, {})
    assert_describes(found, numbers.reshape(-1, *shape[-1:]))


def test_nan_is_counted_and_left_out(describe):
    values = [None, np.nan, 4.0, *[np.nan] * 20, 1.0, None, 7.0]
    found = describe(cw.Tensor("float32", (), nullable=True), values)
    assert (found.count, found.nulls, found.nans) == (24, 2, 21)
    assert (found.mean, found.min, found.max, found.quantile(0.25)) == (4, 1, 7, 2.5)
    numbers = np.where(RNG.random((40, 3)) < [0, 0.8, 1], np.nan, RNG.random((40, 3)))
    assert_describes(describe(cw.Tensor("float64", (3,)), numbers), numbers)


def test_extreme_numbers(describe):
    found = describe(cw.Tensor("float64", ()), [1, np.inf, 2, 3, np.inf] * 3)
    assert (found.mean, found.max) == (np.inf, np.inf) and np.isnan(found.std)
    assert found.quantile([0, 0.5, 0.9]).tolist() == [1, 3, np.inf] and "inf" in repr(found)
    assert describe(cw.Tensor("int64", ()), [2**62 + 1, 2**62 + 3]).max == 2**62 + 3
    offset = 1e9 + RNG.random(100)
    assert describe(cw.Tensor("float64", ()), offset).std == pytest.approx(offset.std(), 1e-6)
    constant = describe(cw.Tensor("float64", ()), [0.1] * 30)
    assert (constant.mean, constant.std) == (0.1, 0)


@pytest.mark.parametrize("values", [[], [None, None]])
def test_no_values(describe, values):
    found = describe(cw.Tensor("int32", (2,), nullable=True), values)
    assert (found.count, found.nulls, found.nans.tolist()) == (0, len(values), [0, 0])
    assert np.isnan([found.mean, found.std, found.min, found.quantile(0.5)]).all()
    assert repr(found) == f"x: 0 values, {len(values)} missing"


@pytest.mark.parametrize("order", ["sorted", "shuffled", "periodic"])
def test_thinned_quantiles_keep_their_stated_error(new_path, monkeypatch, order):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(tallies, "_MOST_KEPT", 4000)
    numbers = RNG.lognormal(0, 3, (60_000, 2))
    numbers = np.sort(numbers, 0) if order == "sorted" else numbers
    numbers[::4] *= 1e6 if order == "periodic" else 1
    found = stored(new_path(), 1 << 20, x=(cw.Tensor("float64", (2,)), numbers)).describe("x")
    assert 0 < found.quantile_error < 0.01 and "in rank" in repr(found)
    assert_describes(found, numbers)


@pytest.mark.parametrize(
    ("declared", "shapes", "places"),
    [
        ((None, 4), [(3, 4), (0, 4), (9, 4)], (4,)),
        ((None,), [(3,), (3,), (3,)], ()),
        ((2, None), [(2, 3), (2, 5)], ()),
        (None, [(2, 4), (4,), (0,), (3, 1, 4)], (4,)),
        (None, [(4,)] * 9 + [(5,)], ()),
        (None, [(), ()], ()),
    ],
)
def test_places_follow_the_last_axis(describe, declared, shapes, places):
    values = [RNG.random(shape) for shape in shapes]
    found = describe(cw.Tensor("float64", declared, nullable=True), [None, *values])
    assert_describes(found, np.concatenate([one.reshape(-1, *places) for one in values]))
    if shapes[0]:
        assert_describes(found.sizes["length"], [shape[0] for shape in shapes])


def test_pictures_give_channels_and_sizes(describe):
    pictures = [noise(5 + n, 20 - n, 3, seed=n) for n in range(10)]
    for found in (
        describe(cw.Image("RGB"), pictures),
        describe(cw.Image(tile=(4, 4)), pictures),
        describe(cw.ImageList(), [pictures[:3], [], pictures[3:]]),
    ):
        assert_describes(found, np.concatenate([one.reshape(-1, 3) for one in pictures]))
        assert_describes(found.sizes["height"], range(5, 15))
        assert_describes(found.sizes["width"], range(20, 10, -1))
    assert_describes(found.sizes["length"], [3, 0, 7])


def test_grey_counts_in_each_colour(describe):
    grey, colour, clear = noise(4, 3), noise(2, 5, 3), noise(3, 3, 4)
    assert_describes(describe(cw.Image(), [grey]), grey.reshape(-1, 1))
    every = [grey.reshape(-1, 1).repeat(3, 1), colour.reshape(-1, 3), clear.reshape(-1, 4)[:, :3]]
    assert_describes(describe(cw.Image(), [grey, colour, clear]), np.concatenate(every))
    with pytest.raises(cw.UsageError, match="pictures of uint16 and uint8"):
        describe(cw.Image(), [grey, noise(4, 3, dtype=np.uint16)])


@pytest.mark.parametrize(
    ("kind", "shape", "places"),
    [
        (cw.Tensor("uint8", (None, 9, 5)), (30, 9, 5), (5,)),
        (cw.Tensor("uint8", tile=(4, 4, 2)), (30, 19, 5), (5,)),
        (cw.Tensor("uint8", (None,)), (999,), ()),
        (cw.Image("RGB", tile=(4, 4)), (30, 19, 3), (3,)),
        (cw.Mask("uint8", tile=(4, 4)), (3, 30, 19), ()),
        (cw.Mask("uint8"), (3, 30, 19), ()),
        (cw.Video("RGB"), (9, 6, 5, 3), (3,)),
    ],
)
def test_a_large_sample_is_read_in_parts(describe, monkeypatch, kind, shape, places):
    monkeypatch.setattr(describing, "_PART_NUMBERS", 100)
    assert_describes(describe(kind, [value := noise(*shape)]), value.reshape(-1, *places))


def test_kinds_without_numbers(describe):
    found = describe(cw.Label(["a", "b", "c"], nullable=True), ["c", None, "a", "c"] * 5)
    assert (found.classes, found.nulls, found.mean) == ({"a": 5, "b": 0, "c": 10}, 5, None)
    found = describe(cw.Labels({7: "a", 3: "b"}), [[3, 3], [], [7, 3]])
    assert found.classes == {"a": 1, "b": 3}
    assert_describes(found.sizes["length"], [2, 0, 2])
    found = describe(cw.Text(nullable=True), ["é", None, "", "abc"])
    assert_describes(found.sizes["bytes"], [2, 0, 3])
    with pytest.raises(cw.UsageError, match=r"no real numbers; try .sizes\['bytes'\]"):
        found.quantile(0.5)


def test_windows_have_their_own_lengths(new_path):
    windows = stored(new_path(), x=(cw.Events((34, 34, 2)), [events(900)])).windows("x", "50ms")
    assert_describes(windows.describe("x").sizes["length"], list(map(len, windows["x"])))


def test_a_sample_is_spread_over_a_view(new_path):
    ds = stored(new_path(), x=(cw.Tensor("int32", ()), np.arange(40_000)))
    found = (view := ds.select(slice(20_000, None))).describe("x", sample=1000)
    assert found.count == 1000 and found.min >= 20_000 and abs(found.mean - 30_000) < 600
    assert found.mean == view.describe(sample=1000)["x"].mean
    assert view.describe("x", sample=10**6).mean == 29_999.5


def test_every_column_prints(mixed):
    found = mixed.describe()
    assert list(found) == mixed.columns and not our_threads()
    for name, one in found.items():
        nulls = sum(value is None for value in mixed[name])
        assert repr(one).startswith(f"{name}: {len(mixed) - nulls} values, {nulls} missing")


def test_memory_does_not_grow(new_path, monkeypatch):
    monkeypatch.setattr(blocks, "usable_cores", lambda: 2)
    ds = stored(new_path(), 8 << 20, x=(cw.Tensor("float64", ()), np.arange(12e6)))
    with peak_below(64 << 20):
        assert ds.describe("x").quantile(0.5) == pytest.approx(6e6, 1e-4)


@pytest.mark.parametrize("q", [50, -0.1, np.nan, "half", [[0.5]], None])
def test_a_bad_share_is_refused(describe, q):
    with pytest.raises(cw.UsageError, match="q is a share from 0 to 1"):
        describe(cw.Tensor("int8", ()), [1]).quantile(q)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_normalize_of_standardises(new_path, dtype):
    numbers = noise(30, 5, 3).astype(dtype)
    numbers[..., 1] = 9
    ds = stored(new_path(), x=(cw.Tensor(dtype, (5, 3)), numbers))
    (batch,) = ds.stream(30, transform=Normalize.of(ds.describe("x")))
    np.testing.assert_allclose(batch["x"].mean((0, 1)), 0, atol=1e-5)
    np.testing.assert_allclose(batch["x"].std((0, 1)), [1, 0, 1], atol=1e-5)


def test_figures_in_stored_units_are_refused_for_uint8(describe):
    found = describe(cw.Image(), [picture := noise(4, 4, 3)])
    with pytest.raises(cw.UsageError, match=r"divided by 255 first.*Normalize\.of"):
        Normalize(found.mean, found.std)(picture)


def test_normalize_of_needs_finite_figures(describe):
    for found in describe(cw.Text(), ["a"]), describe(cw.Tensor("float32", ()), [np.inf]):
        with pytest.raises(cw.UsageError, match="'x' has no finite mean"):
            Normalize.of(found)
    with pytest.raises(cw.UsageError, match=r"takes ds\.describe\(name\)"):
        Normalize.of({"x": found})


def test_nan_takes_no_room_from_the_quantiles(describe, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_KEPT", 20)
    numbers = np.full(300, np.nan)
    numbers[::60] = 1, 2, 3, 4, 100
    found = describe(cw.Tensor("float32", ()), numbers)
    assert (found.quantile([0.25, 0.5, 0.75]).tolist(), found.quantile_error) == ([2, 3, 4], 0)


@pytest.mark.parametrize("shape", [None, (None,)])
def test_one_long_signal_takes_little_memory(new_path, shape):
    signal = np.resize(np.arange(100, dtype=np.int16), 20_000_000)
    ds = stored(new_path(), x=(cw.Tensor("int16", shape), [signal]))
    with peak_below(100 << 20):
        assert ds.describe("x").mean == 49.5


def test_few_short_texts_are_classes(describe, monkeypatch):
    monkeypatch.setattr(describing, "_MOST_TEXTS", 9)
    found = describe(cw.Text(nullable=True), ["a\nb", None, "c", "c"] * 9)
    assert found.classes == {"c": 18, "a\nb": 9} and repr(found).endswith("a b   9  ████████")
    assert describe(cw.Text(), list("abcdefghij") * 9).classes is None
    assert describe(cw.Text(), ["a"] * 20 + ["a" * 201]).classes is None
