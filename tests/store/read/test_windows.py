import json
import logging
import pickle
import re
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Damaged
from recordings import SCHEMA, SEGMENT, SENSOR, cut, recording, recordings, sliding, window
from support import assert_same, chunk_files, events, flip, in_planes, peak_below, write

ROWS = [recording(0), recording(1, 0), recording(2, 300, 41_000), recording(3, 17_000, 9000)]
SLIDING = sliding(ROWS, 20_000, 7000)
EVENTS = {"events": cw.Events(SENSOR)}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return recordings(tmp_path_factory.mktemp("windows") / "ds", ROWS, chunk_size=100_000)


@pytest.fixture
def view(ds):
    return ds.windows("events", "20ms", "7ms")


def rows_of(batches):
    return [
        {
            name: value[n, ...] if type(value) is np.ndarray else value[n]
            for name, value in b.items()
        }
        for b in batches
        for n in range(len(b["events"]))
    ]


def assert_reads_as(view, expected):
    assert_same([view[n] for n in range(len(view))], expected)
    assert_same(list(view), expected)
    assert_same(rows_of([view[::-1]]), expected[::-1])
    assert_same(rows_of(view.stream(3)), expected)
    assert_same(list(view["events"]), [row["events"] for row in expected])
    assert_same(list(pickle.loads(pickle.dumps(view))), expected)


def test_sliding_windows_cut_every_timed_column_and_repeat_the_rest(view):
    assert len(SLIDING) == 16
    assert_reads_as(view, SLIDING)
    assert list(view.schema) == [*SCHEMA, "source_row", "window_start", "window_end"]


@pytest.mark.parametrize(
    "kind", [EVENTS["events"], in_planes(EVENTS["events"])], ids=["packed", "planes"]
)
@given(
    times=st.lists(st.lists(st.integers(-9, 30), max_size=12), min_size=1, max_size=3),
    repeats=st.sampled_from([1, 1, 1, 3000]),
    epoch=st.sampled_from([0, 1_605_537_493_718_345]),
    length=st.integers(1, 12),
    stride=st.integers(1, 12),
)
def test_windows_equal_a_numpy_cut_of_any_times(
    new_path, kind, times, repeats, epoch, length, stride
):
    rows = [{"events": events(len(own) * repeats, SENSOR)} for own in times]
    for row, own in zip(rows, times, strict=True):
        row["events"]["t"] = np.repeat(own, repeats).astype(int) + epoch
    ds = write(new_path(), {"events": kind}, rows)
    view, expected = ds.windows("events", length, stride), sliding(rows, length, stride)
    assert_same(list(view), expected)
    assert_same([view[n] for n in range(len(view))], expected)


def test_windows_without_a_stride_share_no_event_and_lose_none(ds):
    joined = np.concatenate(ds.select([0]).windows("events", 10)["events"][:])
    assert_same(joined["x"], ROWS[0]["events"]["x"][:-1].copy())


def segment_rows(length=None, stride=None):
    return [
        window(ROWS, n, at, at + (length or end - start), label=np.array(label, "i2"), hand=hand)
        for n, row in enumerate(ROWS)
        for start, end, label, hand in row["gestures"].tolist()
        for at in (range(start, end - length + 1, stride) if length else [start])
    ]


def test_segments_are_windows_with_their_other_fields(ds):
    assert_reads_as(ds.windows("events", segments="gestures"), segment_rows())
    filled = ds.windows("events", "25ms", "12.5ms", segments="gestures")
    assert_reads_as(filled, segment_rows(25_000, 12_500))


def test_a_window_ends_at_each_distinct_time_and_includes_it(ds):
    view = ds.windows("events", "8ms", ending_at="boxes")
    times = [(n, t) for n, row in enumerate(ROWS) for t in sorted({*row["boxes"]["t"].tolist()})]
    assert_reads_as(view, [window(ROWS, n, t + 1 - 8000, t + 1) for n, t in times])
    assert view[0]["boxes"]["t"].tolist() == [7999, 7999] and view[0]["events"]["t"][-1] == 7999


def test_timed_records_alone_make_windows(new_path):
    readings = np.zeros(9000, [("at", "u4"), ("volts", "f8")])
    readings["at"], readings["volts"] = np.arange(9000) + 500, np.arange(9000)
    ds = write(new_path(), {"r": cw.Records(readings.dtype, time="at")}, [{"r": readings}])
    found = ds.windows("r", "3ms")["r"][:]
    assert [one["at"].tolist() for one in found] == [list(range(3000))] * 3
    assert_same(np.concatenate(found)["volts"].copy(), np.arange(9000.0))


def test_a_view_of_windows_is_an_ordinary_view(view):
    assert_reads_as(view.select([9, 2, 2, 15]), [SLIDING[n] for n in (9, 2, 2, 15)])
    with_boxes = view.filter(lambda row: len(row["boxes"]), columns=["boxes"])
    assert_reads_as(with_boxes, [row for row in SLIDING if len(row["boxes"])])
    parts = [row for part in view.split(0.5, 0.5) for row in part]
    assert_same(sorted(parts, key=lambda row: (row["name"], row["window_start"])), SLIDING)
    assert_reads_as(cw.concat([view.select([3]), view]), [SLIDING[3], *SLIDING])
    deep = view
    for _ in range(70):
        deep = cw.concat([deep.select(slice(1, None)), deep.select([0])])
    assert_reads_as(deep, SLIDING[6:] + SLIDING[:6])


def test_windows_of_a_view_number_its_rows(ds):
    assert_reads_as(
        cw.concat([ds.select([2]), ds]).windows("events", "20ms"),
        sliding([ROWS[2], *ROWS], 20_000, 20_000),
    )


def test_windows_of_windows_stay_inside_them(ds):
    outer = ds.select([0]).windows("events", "50ms")
    parents = list(outer)
    expected = [window(parents, n, at, at + 20_000) for n in (0, 1) for at in (0, 20_000)]
    assert_reads_as(outer.windows("events", "20ms"), expected)
    ending = outer.windows("events", "40ms", ending_at="boxes")
    assert_same(ending[-1], window(parents, 1, 20_011 - 40_000, 20_011))


def test_a_column_of_windows_has_shapes_parts_and_windows(view):
    column, expected = view["events"], SLIDING[4]["events"]
    assert column.shape(4) == expected.shape and view["window_end"].shape(4) == ()
    assert_same(column[4, 10:20], expected[10:20])
    assert_same(column[[4, 4], -1], [expected[-1, ...]] * 2)
    assert_same(
        column.window(4, 500, 900), expected[(expected["t"] >= 500) & (expected["t"] < 900)]
    )
    assert_same(column.window(4, None, None), expected)


def test_windows_are_copied_imported_and_exported_as_they_read(view, new_path, tmp_path):
    assert_same(list(write(new_path(), view.schema, view)), SLIDING)
    assert_same(list(cw.ingest(view, new_path())), SLIDING)
    view.select([13], ["boxes", "window_end"]).export(tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["window_end"] == 29_000
    view.export(tmp_path / "files")
    assert_same([np.load(f) for f in sorted(tmp_path.glob("files/*events/*"))], view["events"][:])
    view.verify()


def test_a_stream_of_windows_shuffles_shards_and_resumes(ds, view):
    def starts(batches):
        return [(r["name"], int(r["window_start"])) for r in rows_of(batches)]

    by_start = {(row["name"], int(row["window_start"])): row for row in SLIDING}
    ranks = [list(view.stream(2, True, rank=rank, world_size=2)) for rank in (0, 1)]
    order = starts(ranks[0] + ranks[1])
    assert sorted(order) == list(by_start) != order
    assert_same(rows_of(ranks[0] + ranks[1]), [by_start[start] for start in order])

    whole, stopped = list(view.stream(3, True)), view.stream(3, True)
    next(iter(stopped))
    state = json.loads(json.dumps(stopped.state_dict()))
    (resumed := ds.windows("events", 20_000, 7000).stream(3, True)).load_state_dict(state)
    assert_same(list(resumed), whole[1:])
    with pytest.raises(cw.ChunkwellError, match="rows"):
        ds.windows("events", 20_001, 7000).stream(3, True).load_state_dict(state)


def test_clips_crops_and_buckets_see_the_window(view):
    (batch,) = view.select([4]).stream(clips={"events": cw.Clip(5, start=2)})
    assert_same(batch["events"][0], SLIDING[4]["events"][2:7])
    (batch,) = view.select([0]).stream(crop=cw.crops.Center(20))
    x, y = (SLIDING[0]["events"][axis] for axis in "xy")
    assert_same(batch["events"][0]["x"].copy(), x[(x >= 7) & (x < 27) & (y >= 5) & (y < 25)] - 7)
    assert batch["boxes"][0].tolist() == [(5000, 0, 0, 5, 6, 0), (5000, 0, 0, 6, 6, 1)]
    batches = view.stream(4, sampler=cw.samplers.Bucketed("events"))
    assert [12, 13, 14, 15] in [
        sorted(12 + (batch["window_start"] - 2000) // 7000) for batch in batches
    ]


def test_making_windows_reads_no_events_and_reading_one_only_its_blocks(new_path):
    rows = [recording(0, 200_000)]
    ds = recordings(new_path(), rows)
    (file,) = chunk_files(ds, "events")
    for place in range(0, file.stat().st_size // 2, 9000):
        flip(file, place)
    for options in {"length": "10ms"}, {"length": 10, "ending_at": "boxes"}:
        view = ds.windows("events", **options)
        start, end = (int(view[-1][f"window_{edge}"]) for edge in ("start", "end"))
        assert_same(view[-1], window(rows, 0, start, end))
        with pytest.raises(cw.CorruptionError, match="column 'events', row 0"):
            view[0]


def test_a_billion_windows_take_no_memory(new_path):
    ds = write(new_path(), EVENTS, [{"events": (source := events(999, SENSOR, 10**9))}])
    with peak_below(1 << 20):
        view = ds.windows("events", "1s", 1)
        last = view[-1]
    assert len(view) == np.ptp(source["t"]) + 2 - 10**6
    assert_same(last["events"], cut(source, source["t"][-1] + 1 - 10**6, source["t"][-1] + 1))


def test_rows_that_give_no_window_are_said(new_path, ds, caplog):
    schema = {"events": cw.Events(SENSOR, nullable=True)}
    with caplog.at_level(logging.WARNING, "chunkwell"):
        ds.windows("events", "20ms")
        ds.windows("events", "30ms", segments="gestures")
        empty = write(new_path(), schema, [{}]).windows("events", 1)
    assert caplog.messages == [
        "2 of 4 rows give no window, such as row 1",
        "4 of 8 segments hold no whole window",
        "1 of 1 rows give no window, such as row 0",
    ]
    assert list(empty) == list(empty.stream()) == empty[:]["events"] == []


@pytest.mark.parametrize(
    "length",
    [
        20_000,
        2e4,
        np.int32(20_000),
        "20 MS",
        ".02s",
        "20000µs",
        timedelta(milliseconds=20),
        np.timedelta64(20, "ms"),
    ],
)
def test_a_duration_has_many_spellings(ds, length):
    assert ds.windows("events", length)[0]["window_end"] == 20_000


@pytest.mark.parametrize(
    "given",
    [0, -1, "0ms", "-5ms", "soon", "50", "0.5us", np.timedelta64(1500, "ns"), 0.05, True, 2**70],
)
def test_a_duration_that_is_not_one_is_named(ds, given):
    with pytest.raises(
        cw.UsageError, match=f"length is a positive duration.*{re.escape(repr(given))}"
    ):
        ds.windows("events", given)
    with pytest.raises(cw.UsageError, match="stride is a positive duration"):
        ds.windows("events", 10, given)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("name", {"length": 1}, "column 'name' has no time"),
        ("gestures", {"length": 1}, "column 'gestures' has no time"),
        ("evnts", {"length": 1}, "evnts"),
        ("events", {}, "needs a length"),
        ("events", {"ending_at": "boxes"}, "needs a length"),
        ("events", {"segments": "gestures", "stride": 5}, "needs a length"),
        ("events", {"length": 1, "ending_at": "gestures"}, "'gestures' has no time"),
        ("events", {"length": 1, "ending_at": "boxes", "stride": 1}, "takes no segments"),
        ("events", {"segments": "boxes"}, "start and end"),
        ("events", {"segments": [(0, 5)]}, "there is no column"),
        (["events"], {"length": 1}, "there is no column"),
    ],
)
def test_bad_arguments_are_named(ds, column, options, message):
    with pytest.raises(cw.ChunkwellError, match=message):
        ds.windows(column, **options)


def test_bad_segments_and_taken_names_are_refused(new_path, view):
    backwards = np.array([(0, 0, 0, ""), (9, 8, 0, "")], SEGMENT)
    ds = recordings(new_path(), [ROWS[2], {**ROWS[2], "gestures": backwards}])
    with pytest.raises(cw.UsageError, match="row 1: segment 1 ends at 8, before it starts at 9"):
        ds.windows("events", segments="gestures")
    ds.rename_column("name", "label")
    with pytest.raises(cw.UsageError, match="adds the column 'label'"):
        ds.select([0]).windows("events", segments="gestures")
    with pytest.raises(cw.UsageError, match="windows already"):
        view.windows("events", segments="gestures")


@pytest.mark.parametrize("duration", [1000, 10**6, 10**8])
def test_single_windows_of_dense_and_sparse_recordings(new_path, duration):
    rows = [{"events": events(70_000, SENSOR, duration)}]
    view = write(new_path(), EVENTS, rows).windows("events", duration // 20, duration // 300)
    assert_same([view[n] for n in range(len(view))], sliding(rows, duration // 20, duration // 300))


def test_fields_that_windows_cannot_use_are_said(new_path, caplog):
    schema = {
        "events": cw.Events((34, 34, 2)),
        "tagged": cw.Records([("start", "i8"), ("end", "i8"), ("tags", "U4", 2)]),
        "readings": cw.Records([("t", "f8")]),
    }
    row = {"events": events(99), "tagged": [(0, 9, ["a", "b"])], "readings": [(0.25,)]}
    ds = write(new_path(), schema, [row])
    with pytest.raises(cw.UsageError, match="'tags', an array of texts"):
        ds.windows("events", segments="tagged")
    with pytest.raises(cw.UsageError, match="'readings' cannot be cut"):
        ds.windows("events", "1ms")
    assert ds.select(columns=["events", "tagged"]).windows("events", "1ms")[3]["window_start"] > 0


@pytest.mark.parametrize(
    ("duration", "stride", "expected"),
    [
        (25, None, [(0, 10), (10, 20), (20, 25)]),
        (20, None, [(0, 10), (10, 20)]),
        (3, None, [(0, 3)]),
        (14, 4, [(0, 10), (4, 14)]),
        (15, 4, [(0, 10), (4, 14), (8, 15)]),
        (35, 30, [(0, 10), (30, 35)]),
        (25, 30, [(0, 10)]),
    ],
)
def test_partial_keeps_one_short_last_window(new_path, duration, stride, expected):
    rows = [{"events": {"t": range(n), "x": [0] * n}} for n in (duration, 0, duration)]
    view = write(new_path(), EVENTS, rows).windows("events", 10, stride, partial=True)
    places = [(row["source_row"], row["window_start"], row["window_end"]) for row in view]
    assert places == [(source, *window) for source in (0, 2) for window in expected]
    for found in list(view["events"]), next(iter(view.stream()))["events"]:
        assert [one["t"].tolist() for one in found] == [[*range(b - a)] for a, b in expected] * 2


def test_a_changed_footer_is_opened_again_beside_an_added_column(new_path, monkeypatch):
    windows = write(new_path(), EVENTS, [{"events": events(99, SENSOR)}]).windows("events", 1000)
    stored = write(new_path(), {"source_row": cw.Tensor("int64", ())}, [{"source_row": 7}])
    both = cw.concat([windows.select([0], "source_row"), stored])
    measure = kernels.measure

    def damaged_once(*_):
        monkeypatch.setattr(kernels, "measure", measure)
        raise Damaged("injected")

    monkeypatch.setattr(kernels, "measure", damaged_once)
    assert [row["source_row"] for row in both] == [0, 7] and kernels.measure is measure
