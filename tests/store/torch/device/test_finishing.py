"""`Normalize` and `Frames` give on a device the bits that they give in a stream."""

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.spikes import Augment, Frames
from chunkwell.stream.deferred import Counting, Normalising
from chunkwell.torch import Loader
from chunkwell.torch.device import finishing, parcels
from chunkwell.transforms import Normalize
from devices import assert_as_streamed, on_each_device
from support import events, flat, noise, write

pytestmark = [on_each_device, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
MEAN, STD, SENSOR = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), (34, 34, 2)
PLANAR = Normalize(MEAN, STD, channels_first=True)


@pytest.fixture
def left(monkeypatch):
    """The work that reached the device."""
    seen = []
    monkeypatch.setattr(
        parcels,
        "finished",
        lambda work, *rest: seen.append(work) or finishing.finished(work, *rest),
    )
    return seen


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    columns = {"id": np.arange(21), "image": noise(21, 12, 10, 3)}
    schema = {"id": cw.Tensor("int64", ()), "image": cw.Image("RGB")}
    return write(tmp_path_factory.mktemp("pictures") / "ds", schema, columns)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    made = [events(number * 97 % 900 * (number != 13), seed=number) for number in range(1, 22)]
    made[4][["x", "y", "p", "t"]][:300] = 1, 2, 0, made[4]["t"][0]
    schema = {"id": cw.Tensor("int64", ()), "events": cw.Events(SENSOR)}
    return write(
        tmp_path_factory.mktemp("events") / "ds", schema, {"id": range(21), "events": made}
    )


@pytest.mark.parametrize("result", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["uint8", "bool", "uint16", "int16", "float16", "float32"])
def test_each_dtype_crosses_as_it_is(new_path, device, left, dtype, result):
    values = (noise(9, 2, 5, 4, 3) % (2 if dtype == "bool" else 251)).astype(dtype)
    ds = write(new_path(), {"x": cw.Tensor(dtype, values.shape[1:])}, {"x": values})
    for moves in False, True:
        assert_as_streamed(ds, 4, device, transform={"x": Normalize(MEAN, STD, moves, result)})
    assert {(type(work), work.values.dtype.name) for work in left} == {(Normalising, dtype)}


@pytest.mark.parametrize("result", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_wide_values_are_rounded_once(new_path, device, dtype, result):
    values = np.random.default_rng(0).normal(0, 9000, (4, 99_000)).astype(dtype)
    ds = write(new_path(), {"x": cw.Tensor(dtype, values.shape[1:])}, {"x": values})
    assert_as_streamed(ds, 4, device, transform={"x": Normalize(0.3, 77, dtype=result)})


@pytest.mark.parametrize(("shape", "moves"), [((), False), ((3,), False), ((5, 4), True)])
def test_numbers_and_grey_pictures(new_path, device, left, shape, moves):
    ds = write(new_path(), {"x": cw.Tensor("uint8", shape)}, {"x": noise(9, *shape)})
    assert_as_streamed(ds, 4, device, transform={"x": Normalize(0.5, 0.2, moves)})
    assert len(left) == 6


def sometimes_none(row):
    return row | {"image": None if row["id"] % 4 == 1 else row["image"]}


def sometimes_float(row):
    return row | {"image": row["image"] / np.float32(255) if row["id"] % 4 == 1 else row["image"]}


def sometimes_grey(row):
    return row | {"image": row["image"][..., 0] if row["id"] % 4 == 1 else row["image"]}


class Record:
    def __init__(self, row):
        self.row = row

    def __getitem__(self, name):
        return self.row[name]

    def __setitem__(self, name, value):
        self.row[name] = value


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("options", "is_left"),
    [
        ({"transform": PLANAR}, True),
        ({"transform": PLANAR, "crop": cw.crops.RandomResized(8), "shuffle": True}, True),
        ({"transform": PLANAR, "crop": {"a": cw.crops.Center(8), "b": cw.crops.Patch(5)}}, True),
        ({"transform": {"image": [np.flipud, PLANAR], "id": np.negative}}, True),
        ({"transform": [dict, PLANAR], "time_first": "image"}, True),
        ({"transform": [Normalize(0.5, 0.5), PLANAR]}, True),
        ({"transform": [sometimes_grey, PLANAR], "on_error": "skip"}, True),
        ({"transform": PLANAR, "rank": 3, "world_size": 4}, True),
        ({"transform": [sometimes_none, PLANAR]}, False),
        ({"transform": [sometimes_float, PLANAR]}, False),
        ({"transform": [PLANAR, dict]}, False),
        ({"transform": {"image": [PLANAR, np.negative]}}, False),
        ({"transform": PLANAR, "pad": {"image": 7}}, False),
        ({"transform": PLANAR, "ragged": "image"}, False),
    ],
)
def test_normalize_is_left_only_if_it_comes_last(pictures, device, left, options, is_left, workers):
    assert_as_streamed(
        pictures.select(range(20 + ("rank" in options))), 5, device, workers, **options
    )
    assert bool(left) == is_left


def test_rows_of_a_type_of_their_own_are_normalised(pictures, device):
    options = {"transform": [Record, PLANAR]}
    (found,), (expected,) = (
        Loader(pictures, 99, device=device, **options),
        pictures.stream(99, **options),
    )
    assert np.array_equal([row["image"] for row in found], [row["image"] for row in expected])


@pytest.mark.parametrize("time_first", [(), "events"])
@pytest.mark.parametrize(
    "frames",
    [
        Frames(SENSOR, "10ms", 30),
        Frames(SENSOR, "10ms", 7, start="50ms", dtype="float32"),
        Frames(SENSOR, steps=5, downsample=(4, 3), merge_polarities=True, dtype="int64"),
        Frames(SENSOR, steps=4, event_count=100, max_count=99, dtype="float16"),
        Frames(SENSOR, "50ms", 6, binary=True, dtype=bool),
        Frames(SENSOR, "50ms", 6, max_count=2, downsample=8, dtype="uint16"),
    ],
)
def test_frames_cross_as_cells(recordings, device, left, frames, time_first, monkeypatch):
    monkeypatch.setattr(finishing, "_CELLS_AT_ONCE", 150_000)
    assert_as_streamed(recordings, 8, device, transform=frames, time_first=time_first, threads=3)
    assert list(map(type, left)) == [Counting] * 6


def signed(recording):
    return {name: recording[name] for name in "txy"} | {"p": 2 * recording["p"] - 1}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "before",
    [Augment(SENSOR, flip_x=0.5), {"events": signed}, {"events": lambda e: e if len(e) else None}],
)
def test_frames_after_other_transforms(recordings, device, left, before, workers):
    stages = [before, Frames(SENSOR, "10ms", 30)]
    options = {"transform": stages, "shuffle": True}
    assert_as_streamed(recordings, 8, device, workers, **options)
    assert left


@pytest.mark.parametrize(
    "frames", [Frames(SENSOR, "10ms", 30, dtype="uint8"), Frames((34, 33, 2), "10ms", 30)]
)
def test_an_error_is_the_streams_and_comes_in_its_turn(recordings, device, frames):
    outcomes = []
    for made in (
        Loader(recordings, 2, device=device, transform=frames, threads=0),
        recordings.stream(2, transform=frames, threads=0),
    ):
        before = []
        with pytest.raises(cw.ChunkwellError) as raised:
            before.extend(batch["id"].tolist() for batch in made)
        outcomes.append((before, type(raised.value), str(raised.value)))
    assert outcomes[0] == outcomes[1]
    assert_as_streamed(recordings, 2, device, transform=frames, on_error="skip")


def test_a_count_too_large_for_float32_is_refused(recordings, device, monkeypatch):
    monkeypatch.setattr("chunkwell.spikes.frames._largest_count", lambda _: 255)
    options = {"transform": Frames(SENSOR, "10ms", 30, dtype="float32"), "on_error": "skip"}
    assert 4 not in flat(assert_as_streamed(recordings, 8, device, **options))
