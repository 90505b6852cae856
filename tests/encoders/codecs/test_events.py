import faery
import numpy as np
import pytest
import tonic
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import (
    DATA,
    assert_same,
    chunk_files,
    event_digest,
    events,
    expected_files,
    flip,
    needs_data,
    write,
)

KIND = cw.Events((34, 34, 2))


def relaid(source, dtype):
    result = np.empty(len(source), dtype)
    for name in result.dtype.names:
        result[name] = source["p" if name == "on" else name]
    return result


def test_any_layout_and_polarity_gives_the_same_events(column):
    source = events(500)
    layouts = [
        relaid(source, tonic.io.events_struct),
        relaid(source, faery.EVENTS_DTYPE),
        relaid(source, [("p", "u1"), ("y", ">u2"), ("x", "f4"), ("t", "u4")]),
        {"T": source["t"].tolist(), "x": source["x"], "y": source["y"], "p": source["p"] * 2 - 1},
    ]
    assert_same(column(KIND, *layouts)[:], [source] * 4)


def test_y_and_p_are_optional_and_no_events_are_fine(column):
    audio = relaid(events(9), [("t", "i8"), ("x", "i4")])
    with_p = relaid(events(9), [("t", "i8"), ("x", "i4"), ("p", "i4")])
    with_p["p"] = 1
    values = [audio, with_p, events(0), audio[:0]]
    assert_same(column(cw.Events((700, 1, 1)), *values)[:], values)


@pytest.mark.parametrize("options", [{}, {"compression": "zstd:1"}, {"compression": None}], ids=str)
@given(
    times=st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 99), max_size=70),
    names=st.sampled_from(["txyp", "txy", "txp", "tx"]),
)
def test_any_times_keep_their_value_and_order(column, options, times, names):
    source = events(len(times), (70_000, 300, 5))
    source["t"] = times
    source = relaid(source, [(name, source.dtype[name]) for name in names])
    assert_same(column(cw.Events((70_000, 300, 5), **options), source)[0], source)


@needs_data
def test_n_mnist_takes_at_most_2_6_bytes_an_event(new_path):
    dtype = tonic.datasets.NMNIST.dtype
    sources = [tonic.io.read_mnist_file(str(f), dtype) for f in DATA.glob("events/nmnist/*/*.bin")]
    ds = write(new_path(), {"x": KIND}, {"x": sources})
    assert list(map(event_digest, ds["x"])) == list(map(event_digest, sources))
    assert sum(f.stat().st_size for f in chunk_files(ds, "x")) <= 2.6 * sum(map(len, sources))


@pytest.mark.parametrize(
    ("unit", "times", "stored"),
    [("s", [0.0000014, 0.29, 4000.0000006], [1, 290_000, 4_000_000_001]), ("ms", [2], [2000])],
)
def test_times_in_a_stated_unit_round_to_microseconds(column, unit, times, stored):
    found = column(cw.Events((1, 1, 1), unit), {"t": times, "x": [0] * len(times)})[0]
    assert found["t"].tolist() == stored


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"t": [0.5], "x": [0]}, "time_unit"),
        ({"t": [0, 1], "x": [0, 34]}, "event 1 has x=34"),
        ({"t": [0], "x": [0], "y": [-1]}, "y=-1"),
        ({"t": [0], "x": [0], "p": [2]}, "p=2"),
        ({"t": [0, 0], "x": [0, 0], "p": [-1, 0]}, "both -1 and 0"),
        ({"t": [0], "x": [0], "depth": [1]}, "'depth' would be lost"),
        ({"t": np.array([2**63], np.uint64), "x": [0]}, "does not fit"),
        ({"t": [0, 1], "x": [0]}, "equally long"),
        ({"x": [0]}, "need t and x"),
        (np.zeros((3, 4)), "structured array"),
    ],
)
def test_nothing_is_dropped_or_wrapped(column, value, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(KIND, value)


@pytest.mark.parametrize("count", [50, 60_000])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "reversed"])
def test_windows_and_parts_equal_numpys(column, count, order):
    source = events(count)
    source = source[::-1].copy() if order == "reversed" else source
    if order == "shuffled":
        np.random.default_rng(0).shuffle(source)
    stored, edge = column(KIND, events(3), source), source["t"][count // 2]
    for t0, t1 in (
        (0, 10),
        (edge, edge + 1),
        (5, edge),
        (edge - 0.5, np.inf),
        (9, 9),
        (10**7, 10**30),
    ):
        assert_same(stored.window(1, t0, t1), source[(source["t"] >= t0) & (source["t"] < t1)])
    assert_same(stored.window(-1, None, None), source)
    assert_same(stored[1, 20:40_000:3], source[20:40_000:3])
    assert_same(stored[1, "x"], source["x"].copy())


def test_a_window_reads_only_its_blocks(new_path):
    source = events(100_000)
    ds = write(new_path(), {"x": KIND}, [{"x": source}])
    flip(chunk_files(ds, "x")[0], 100)
    assert_same(ds["x"].window(0, 200_000, 10**6), source[source["t"] >= 200_000])
    with pytest.raises(cw.CorruptionError):
        ds["x"].window(0, 0, 1000)


def test_tonics_transforms_take_what_comes_back(column):
    source = relaid(events(800), tonic.datasets.NMNIST.dtype)
    steps = [
        tonic.transforms.Denoise(filter_time=50_000),
        tonic.transforms.RandomFlipPolarity(p=1),
        tonic.transforms.RandomFlipLR((34, 34, 2), p=1),
        tonic.transforms.ToVoxelGrid((34, 34, 2), 5),
    ]
    transform = tonic.transforms.Compose(steps)
    assert_same(transform(column(KIND, source)[0]), transform(source))


@pytest.mark.parametrize("name", expected_files("events/prophesee", "events/tonic/sample.aedat4"))
def test_real_recordings_come_back(column, name):
    recording = faery.events_stream_from_file(DATA / name).to_array()
    stored = column(cw.Events((1280, 720, 2)), recording)[0]
    assert event_digest(stored) == expected_files(name)[name]["txyp_sha256"]
