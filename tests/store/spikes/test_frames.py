import numpy as np
import pytest
import tonic

import chunkwell as cw
from chunkwell.spikes import Frames, VoxelGrid
from chunkwell.torch import Loader
from support import DATA, assert_same, events, needs_data, write

SENSOR = (5, 3, 2)


def at(*times):
    made = events(len(times), SENSOR)
    made["t"] = times
    return made


def slowly(source, bin_of, steps):
    frames = np.zeros((steps, 2, 3, 5), np.int32)
    for number, (t, x, y, p) in enumerate(source.tolist()):
        frames[bin_of(number, t), p, y, x] += 1
    return frames


@pytest.mark.parametrize(
    "source",
    [at(*range(300_000, 600_000, 700)), at(), at(500_000), at(0, 100_000, 999_999)],
    ids=["middle", "none", "one", "edges"],
)
def test_the_asked_frames_come_and_counts_add_up(source):
    expected = slowly(source, lambda _, t: t // 100_000, 10)
    assert_same(Frames(SENSOR, bin_width=100_000, steps=10, start=0)(source), expected)
    assert_same(Frames(SENSOR, steps=10, start=0, end=10**6)(source), expected)
    assert_same(Frames(SENSOR, 100_000, start=0, end=10**6)(source), expected)
    spread = Frames(SENSOR, steps=7)(source)
    assert (spread.shape, spread.sum()) == ((7, 2, 3, 5), len(source))


def test_only_events_outside_the_range_are_left_out():
    source = at(9, 10, 29, 30)
    assert_same(Frames(SENSOR, 10, 2, 10)(source), slowly(source[1:3], lambda n, _: n, 2))


def test_order_polarity_coding_and_epoch_times_do_not_matter():
    source = at(*range(0, 3000, 7))
    other = np.random.default_rng(0).permutation(source)
    other["p"], other["t"] = other["p"] * 2 - 1, other["t"] + 1_605_537_493_718_345
    for encoder, expected in {
        Frames(SENSOR, 1000): slowly(source, lambda _, t: t // 1000, 3),
        Frames(SENSOR, steps=4): slowly(source, lambda _, t: t * 4 // 2997, 4),
        Frames(SENSOR, event_count=100): slowly(source, lambda n, _: n // 100, 5),
    }.items():
        assert_same(encoder(source), expected)
        assert_same(encoder(other), expected)
    with pytest.raises(ValueError, match="too many"):
        Frames(SENSOR, 1000, start=0)(other)


def test_no_count_wraps():
    source = np.repeat(at(1), 70_000)
    assert Frames(SENSOR, 10)(source).max() == 70_000
    assert Frames(SENSOR, 10, binary=True, dtype=bool)(source).sum() == 1
    with pytest.raises(ValueError, match=r"70000 events.*int16"):
        Frames(SENSOR, 10, dtype="int16")(source)


def test_events_outside_the_sensor_are_an_error():
    with pytest.raises(ValueError, match="outside sensor_size"):
        Frames((4, 3, 2), 10)(events(100, SENSOR))


def test_a_voxel_grid_shares_each_event_between_two_slices():
    source = {"t": [0, 25, 100], "x": [0, 1, 2], "p": [1, 0, 1]}
    expected = np.array([[1, -0.5, 0], [0, -0.5, 0], [0, 0, 1]], np.float32)
    assert_same(VoxelGrid((3, 1, 2), 3)(source), expected.reshape(3, 1, 1, 3))
    assert not VoxelGrid(SENSOR, 3)(at()).any()


@pytest.mark.parametrize("workers", [0, 1])
def test_frames_are_a_transform_and_batch_time_first(new_path, workers):
    recordings = [events(50 * n, SENSOR, seed=n) for n in range(4)]
    ds = write(new_path(), {"events": cw.Events(SENSOR)}, {"events": recordings})
    frames = Frames(SENSOR, 100_000, 3, 0)
    (batch,) = Loader(ds, 4, workers, transform=frames, time_first="events")
    assert_same(batch["events"], np.stack([frames(source) for source in recordings], 1))
    assert_same(next(iter(Loader(ds, 4, workers)))["events"], recordings)


@needs_data
def test_frames_equal_tonics_on_n_mnist(column):
    sensor, dtype = (34, 34, 2), tonic.datasets.NMNIST.dtype
    sources = [tonic.io.read_mnist_file(str(f), dtype) for f in DATA.glob("events/nmnist/*/*.bin")]
    assert len(sources) == 70
    for source, stored in zip(sources, column(cw.Events(sensor), *sources), strict=True):
        for ours, theirs in (
            ({"bin_width": 1000}, {"time_window": 1000}),
            ({"event_count": 500}, {"event_count": 500}),
        ):
            frames, whole_bins = (
                Frames(sensor, **ours)(stored),
                tonic.transforms.ToFrame(sensor, **theirs)(source),
            )
            np.testing.assert_array_equal(frames[: len(whole_bins)], whole_bins)
            assert len(frames) - len(whole_bins) in (0, 1) and frames.sum() == len(source)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64", ">i4"])
def test_any_dtype_holds_the_same_counts_in_memory_that_was_used_before(dtype):
    source = events(3000, SENSOR)
    Frames(SENSOR, 100, dtype=dtype)(events(90_000, SENSOR))
    expected = slowly(source, lambda _, t: (t - source["t"][0]) // 100, 3000).astype(dtype)
    assert_same(Frames(SENSOR, 100, 3000, dtype=dtype)(source), expected)


def test_times_at_both_ends_of_int64():
    source = at(-(2**63), -1, 0, 2**63 - 1)
    expected = slowly(source, lambda number, _: number // 2, 2)
    assert_same(Frames(SENSOR, 2**63)(source), expected)
    assert_same(Frames(SENSOR, steps=2)(source), expected)


@pytest.mark.parametrize("factor", [2, 4, (2, 8), 1.6])
def test_downsampling_and_merging_equal_tonics(factor):
    sensor, source = (32, 24, 2), events(5000, (32, 24, 2))
    factors = 1 / np.broadcast_to(factor, 2)
    smaller = tonic.transforms.Downsample(time_factor=1, spatial_factor=tuple(factors))(source)
    size = np.ceil(factors * sensor[:2]).astype(int).tolist()
    for depth, theirs in (2, smaller), (1, tonic.transforms.MergePolarities()(smaller)):
        expected = tonic.transforms.ToFrame((*size, depth), time_window=70_000)(theirs)
        found = Frames(sensor, "70ms", downsample=factor, merge_polarities=depth == 1)(source)
        np.testing.assert_array_equal(found[:4], expected)
    whole = VoxelGrid((*size, 2), 3)(smaller)
    assert_same(VoxelGrid(sensor, 3, downsample=factor)(source), whole)


def test_a_side_that_does_not_divide_keeps_its_last_pixels():
    source = events(500, SENSOR)
    padded = np.pad(Frames(SENSOR, steps=1)(source), [(0, 0), (0, 0), (0, 1), (0, 1)])
    expected = padded.reshape(1, 2, 2, 2, 3, 2).sum((3, 5), np.int32)
    assert_same(Frames(SENSOR, steps=1, downsample=2)(source), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_clipped_histogram_stops_counting(dtype):
    source = np.concatenate([events(200, SENSOR), np.repeat(at(1), 300)])
    expected = Frames(SENSOR, steps=2)(source).clip(max=4).astype(dtype)
    assert_same(Frames(SENSOR, steps=2, max_count=4, dtype=dtype)(source), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"downsample": 0.5},
        {"downsample": (2, 2, 2)},
        {"max_count": 0},
        {"max_count": 300, "dtype": "uint8"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(cw.UsageError, match=next(iter(options))):
        Frames(SENSOR, steps=1, **options)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("dtype", ["int32", "float16"])
def test_a_batchs_memory_is_used_again_only_once_nothing_views_it(new_path, threads, dtype):
    recordings = [events(50, SENSOR, seed=n) for n in range(41)]
    ds = write(new_path(), {"events": cw.Events(SENSOR)}, {"events": recordings})
    frames, kept = Frames(SENSOR, steps=200, dtype=dtype), {}
    for number, batch in enumerate(Loader(ds, 2, transform=frames, threads=threads)):
        if number % 4 == 0:
            kept[2 * number] = batch["events"][0, 1:]
    assert_same(kept, {row: frames(recordings[row])[1:] for row in range(0, 41, 8)})


def test_a_row_that_is_skipped_or_none_leaves_no_gap_in_the_frames(new_path):
    good, outside = events(9, SENSOR), events(99, (9, 9, 2))
    schema = {"events": cw.Events((9, 9, 2), nullable=True)}
    ds, frames = (
        write(new_path(), schema, {"events": [outside, good, None, good]}),
        Frames(SENSOR, steps=2),
    )
    first, second = ds.stream(2, transform=frames, on_error="skip")
    assert_same([first["events"][0], *second["events"]], [frames(good), None, frames(good)])


def test_a_subclass_gets_the_streams_generator(new_path):
    class Thinned(Frames):
        def __call__(self, recording, rng):
            return super().__call__(recording[rng.random(len(recording)) < 0.5])

    sensor, recording = (34, 34, 2), events(999)
    ds = write(new_path(), {"events": cw.Events(sensor)}, {"events": [recording]})
    thinned = Thinned(**vars(Frames(sensor, steps=3)))
    (found,) = ds.stream(seed=1, transform=thinned)
    (expected,) = ds.stream(seed=1, transform={"events": lambda e, rng: thinned(e, rng)})
    assert_same(found, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"bin_width": 9000, "steps": 30},
        {"bin_width": 9000, "steps": 9, "start": 500, "dtype": "float16"},
        {"bin_width": 9000, "steps": 30, "end": 99_999, "binary": True, "dtype": bool},
        {"steps": 7},
        {"steps": 7, "start": 0, "downsample": 3, "max_count": 2},
        {"steps": 5, "start": 100, "end": 90_000},
        {"steps": 5, "end": 50_000},
        {"steps": 3, "event_count": 50},
    ],
)
@pytest.mark.parametrize("unusual", [{}, {"t": []}, {"t": [2**62, 0]}, {"t": [9], "y": [1]}])
@pytest.mark.parametrize("are_windows", [False, True])
def test_a_stream_gives_what_each_recording_does(new_path, options, unusual, are_windows):
    recordings = [events(count, seed=count)[::-1] for count in (1, 40, 3000, 20_000)]
    recordings += [{"x": [0] * len(unusual["t"]), **unusual}] if unusual else []
    ds = write(new_path(), {"events": cw.Events((34, 34, 2))}, {"events": recordings})
    ds = ds.select(range(4)).windows("events", "70ms") if are_windows else ds
    frames = Frames((34, 34, 2), **options)
    for threads in 0, 2:
        (batch,) = ds.stream(transform=frames, threads=threads)
        assert_same(batch["events"], np.stack([*map(frames, ds["events"])]))
