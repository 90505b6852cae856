import numpy as np
import pytest
import tonic.transforms as theirs

import chunkwell as cw
from chunkwell.spikes import Augment, Frames
from recordings import SENSOR, recording, recordings
from support import assert_same, events, write

SOURCE = events(20_000, SENSOR)


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("options", "tonics"),
    [
        ({}, np.copy),
        ({"flip_x": 1}, theirs.RandomFlipLR(SENSOR, p=1)),
        ({"flip_y": 1}, theirs.RandomFlipUD(SENSOR, p=1)),
        ({"swap_polarity": 1}, theirs.RandomFlipPolarity(p=1)),
        ({"time_scale": 1.37}, theirs.TimeSkew(1.37)),
        ({"time_scale": (0.3, 0.3)}, theirs.TimeSkew(0.3)),
    ],
)
def test_a_certain_change_equals_tonics(options, tonics):
    given = SOURCE.copy()
    assert_same(Augment(SENSOR, **options)(given), tonics(SOURCE.copy()))
    assert_same(given, SOURCE)


def test_shifts_cover_their_range_and_drop_what_leaves_the_sensor():
    source, seen = events(300, SENSOR), set()
    source[0] = 0, 15, 15, 0
    for seed in range(150):
        shifted = Augment(SENSOR, shift=(2, 1))(source, rng(seed))
        seen.add(shift := (shifted["x"][0] - 15, shifted["y"][0] - 15))
        moved = source.copy()
        moved["x"], moved["y"] = moved["x"] + shift[0], moved["y"] + shift[1]
        is_inside = (moved["x"] >= 0) & (moved["x"] < 34) & (moved["y"] >= 0) & (moved["y"] < 30)
        assert_same(shifted, moved[is_inside])
    assert seen == {(x, y) for x in range(-2, 3) for y in range(-1, 2)}


def test_chances_are_kept_and_drawn_apart():
    augment = Augment(SENSOR, flip_x=0.5, flip_y=0.2, swap_polarity=0.5, time_scale=(1, 3))
    one, draws = {"t": [1000], "x": [0], "y": [0], "p": [0]}, rng()
    t, *changed = np.array([augment(one, draws)[0].tolist() for _ in range(2000)]).T
    np.testing.assert_allclose(np.mean(np.array(changed) > 0, 1), [0.5, 0.2, 0.5], atol=0.04)
    np.testing.assert_allclose(np.percentile(t, [0, 50, 100]), [1000, 2000, 3000], atol=70)
    np.testing.assert_allclose(np.corrcoef([t, *changed]), np.eye(4), atol=0.07)


def test_dropping_thins_as_tonics_does():
    np.random.seed(0)
    (numbered := SOURCE.copy())["t"] = np.arange(len(SOURCE))
    ours, tonics = Augment(SENSOR, drop=0.3)(numbered, rng()), theirs.DropEvent(0.3)(numbered)
    assert_same(ours, numbered[ours["t"]])
    gaps = [np.bincount(np.diff(kept["t"]), minlength=30)[:30] for kept in (ours, tonics)]
    np.testing.assert_allclose(*gaps, atol=300)
    assert_same(Augment(SENSOR, drop=1)(SOURCE), SOURCE[:0])


def test_jitter_is_the_noise_that_tonic_adds():
    np.random.seed(0)
    (late := SOURCE.copy())["t"] += 10**6
    ours, tonics = Augment(SENSOR, time_jitter="1ms")(late, rng()), theirs.TimeJitter(1000)(late)
    assert_same(ours["x"].copy(), late["x"].copy())
    levels = [np.percentile(one["t"] - late["t"], [2, 16, 50, 84, 98]) for one in (ours, tonics)]
    np.testing.assert_allclose(*levels, atol=70)
    (at_zero := SOURCE.copy())["t"] = 0
    left = Augment(SENSOR, time_jitter=1000)(at_zero, rng())
    assert left["t"].min() == 0 and len(left) == pytest.approx(10_000, abs=300)


def test_audio_events_and_no_events_keep_their_fields():
    audio = Augment((700, 1, 1), shift=5, flip_x=1)({"t": [1], "x": [100]}, rng())
    assert audio.dtype.names == ("t", "x") and abs(audio["x"][0] - 599) <= 5
    assert_same(Augment(SENSOR, shift=3, time_jitter=9, drop=0.5)(SOURCE[:0]), SOURCE[:0])


def test_a_stream_draws_from_its_seed_epoch_and_position(new_path):
    ds = write(new_path(), {"events": cw.Events(SENSOR)}, {"events": [SOURCE[:200]] * 6})
    augment = Augment(SENSOR, flip_x=0.5, shift=4, drop=0.2)

    def epoch(stream):
        return [one.tobytes() for batch in stream for one in batch["events"]]

    first, second = epoch(stream := ds.stream(2, transform=augment)), epoch(stream)
    assert first == epoch(ds.stream(5, transform=augment, threads=2))
    assert len({*first, *second, *epoch(ds.stream(2, seed=1, transform=augment))}) == 18


def test_boxes_move_with_their_events_and_alike_through_a_sequence(new_path):
    rows = [recording(0, 0) for _ in range(12)]
    for row in rows:  # One box in each window, with an event at its first pixel and at its last.
        row["boxes"] = [(t, 9, 8, 5, 3, 0) for t in (100, 1100)]
        row["events"] = {
            "t": [0, 100, 1000, 1100, 2000],
            "x": [9, 13] * 2 + [0],
            "y": [8, 10] * 2 + [0],
        }
    view = recordings(new_path(), rows).windows("events", "1ms")
    augment = Augment(
        SENSOR, flip_x=0.5, flip_y=0.5, shift=6, time_scale=(0.5, 2), columns=["events", "boxes"]
    )
    places = []
    for batch in view.stream(1, transform=augment, sampler=cw.samplers.Sequential()):
        t, x, y = (batch["events"][0][name] for name in "txy")
        assert batch["boxes"][0].tolist() == [(t.max(), x.min(), y.min(), 5, 3, 0)]
        places.append((x[0], y[0]))
    assert places[::2] == places[1::2] and len({*places}) > 9


def test_steps_of_a_transform_run_in_turn(new_path):
    ds = write(new_path(), {"events": cw.Events(SENSOR)}, {"events": [SOURCE]})
    flip, frames = Augment(SENSOR, flip_x=1), Frames(SENSOR, steps=2)
    for transform in [flip, frames], {"events": [flip, frames]}, [flip, {"events": frames}, dict]:
        (batch,) = ds.stream(transform=transform)
        assert_same(batch["events"][0], frames(SOURCE)[..., ::-1].copy())


@pytest.mark.parametrize(
    "options",
    [
        {"flip_x": 2},
        {"drop": -0.1},
        {"drop": "half"},
        {"shift": 34},
        {"shift": (1, 2, 3)},
        {"time_scale": 0},
        {"time_scale": (2, 1)},
        {"time_jitter": "a bit"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(cw.UsageError, match=min(options)):
        Augment(SENSOR, **options)


def test_a_wrong_sensor_or_column_is_said(new_path):
    with pytest.raises(cw.UsageError, match="outside sensor_size"):
        Augment((20, 20, 2), flip_x=1)(SOURCE)
    schema = {"events": cw.Events(SENSOR), "image": cw.Image()}
    ds = write(new_path(), schema, [])
    with pytest.raises(cw.UsageError, match="columns= names 'image'"):
        ds.stream(transform=Augment(SENSOR, flip_x=0.5, columns=["events", "image"]))
    with pytest.raises(cw.UsageError, match="needs an Events column"):
        ds.stream(columns=["image"], transform=Augment(SENSOR))


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        (cw.Image(nullable=True), "flip_x"),
        (cw.ImageList(nullable=True), "shift"),
        (cw.Mask(nullable=True), "flip_y"),
        (cw.Boxes(nullable=True), "shift"),
        (cw.Keypoints(2, [], nullable=True), "flip_x"),
        (cw.Tensor("float32", (2, SENSOR[1], SENSOR[0]), nullable=True), "flip_x"),
        (cw.VideoFile(nullable=True), "time_scale"),
        (cw.Audio(nullable=True), "time_scale"),
        (cw.Records([("start", "i8"), ("end", "i8")], nullable=True), "time_scale"),
    ],
    ids=str,
)
def test_a_column_that_would_be_out_of_step_stops_the_stream_until_it_is_settled(
    new_path, kind, option
):
    ds = write(new_path(), {"events": cw.Events(SENSOR), "x": kind}, [{"events": SOURCE}])
    change = {option: 2 if option == "time_scale" else 1}
    with pytest.raises(cw.UsageError, match=r"column 'x'.*columns="):
        ds.stream(transform=Augment(SENSOR, **change))
    (alone,) = ds.stream(columns="events", transform=Augment(SENSOR, **change))
    (settled,) = ds.stream(transform=Augment(SENSOR, **change, columns="events"))
    rate = {"x_rate": [None]} if isinstance(kind, cw.Audio) else {}
    assert_same(settled, {**alone, "x": [None], **rate})
    assert next(iter(ds.stream(transform=Augment(SENSOR, drop=0.5))))["x"] == [None]


def test_a_column_is_seen_to_be_out_of_step_by_its_shapes(new_path):
    counts = [40, 50]
    columns = {"events": [SOURCE[:count] for count in counts], "bbox": [[[1, 1, 2, 2]]] * 2}
    columns |= {"depth": [np.zeros(SENSOR[1::-1])] * 2, "is_noise": [*map(np.zeros, counts)]}
    schema = dict.fromkeys(columns, cw.Tensor("float32")) | {"events": cw.Events(SENSOR)}
    ds = write(new_path(), schema, columns)
    for name, change in {
        "bbox": {"flip_x": 1},
        "depth": {"shift": 1},
        "is_noise": {"drop": 1},
    }.items():
        with pytest.raises(cw.UsageError, match=f"column '{name}'"):
            ds.stream(columns=["events", name], transform=Augment(SENSOR, **change))
    with pytest.raises(cw.UsageError, match="'is_noise' is as long as 'events'"):
        ds.stream(columns=["events", "is_noise"], crop=cw.crops.Patch(9))
    (batch,) = ds.stream(columns=["events", "is_noise"], transform=Augment(SENSOR, flip_x=1))
    assert [*map(len, batch["events"])] == [*map(len, batch["is_noise"])] == counts


def test_segments_are_scaled_if_they_are_named(new_path):
    schema = {"events": cw.Events(SENSOR), "acts": cw.Records([("start", "i8"), ("end", "i4")])}
    ds = write(new_path(), schema, [{"events": SOURCE, "acts": [(10, 25)]}])
    for columns, expected in (schema, (20, 50)), ("events", (10, 25)):
        (batch,) = ds.stream(transform=Augment(SENSOR, time_scale=2, columns=columns))
        assert batch["acts"][0].tolist() == [expected]


def test_in_a_dict_it_changes_one_column_alike_through_a_recording(new_path):
    view = recordings(new_path(), [recording(n, 2000) for n in range(12)]).windows("events", "20ms")
    options = {"sampler": cw.samplers.Sequential(), "seed": 3}
    augment = Augment(SENSOR, flip_x=0.5)
    with pytest.raises(cw.UsageError, match=r"column 'boxes'.*not in a dict"):
        view.stream(1, transform={"events": augment}, **options)
    settled = Augment(SENSOR, flip_x=0.5, columns="events")
    alone = view.stream(1, transform={"events": settled}, **options)
    together = view.stream(1, transform=augment, **options)
    for batch, whole, row in zip(alone, together, view.stream(1, **options), strict=True):
        assert_same([batch["events"], batch["boxes"]], [whole["events"], row["boxes"]])
