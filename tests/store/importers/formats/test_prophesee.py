"""Prophesee's .raw files, as written from the formats' description, and by faery."""

import faery
import numpy as np
import pytest

import chunkwell as cw
from chunkwell.importers.formats import event_records
from support import assert_same, events, imported, lay_out


def raw(version, words, header="% geometry 640x480\n"):
    dtype = {"3.0": "<u2", "2.0": "<u4", "2.1": "<u8"}[version]
    return f"% evt {version}\n{header}% end\n".encode() + np.array(words, dtype).tobytes()


@pytest.fixture
def load(new_path, monkeypatch):
    monkeypatch.setattr(event_records, "PACKET_EVENTS", 7)  # State must carry over between blocks.
    return lambda file, **options: imported(
        lay_out(new_path(), {"a.raw": file}), new_path(), **options
    )


def drawn_evt3(seed):
    """Words, and the events of each camera that they stand for."""
    rng, time, words, cameras = np.random.default_rng(seed), 16_000_000, [], ([], [])
    for _ in range(300):
        time += int(rng.choice([0, 3, 5000, 700_000]))
        camera, y, x, p = map(int, rng.integers([2, 480, 500, 2]))
        words += [0x8000 | time >> 12 & 4095, 0x6000 | time & 4095]
        words += [camera << 11 | y, 0xA001, 0xE014, 0xF123][: rng.integers(1, 5)]
        words += [0x2000 | p << 11 | x, 0x8000 | time >> 12 & 4095, 0x3000 | (1 - p) << 11 | x]
        cameras[camera].append((time, x, y, p))
        for width in rng.choice([12, 8], rng.integers(4)).tolist():
            words.append({12: 0x4000, 8: 0x5000}[width] | (mask := int(rng.integers(4096))))
            cameras[camera].extend((time, x + n, y, 1 - p) for n in range(width) if mask >> n & 1)
            x += width
    return words, cameras


@pytest.mark.parametrize("seed", range(3))
def test_evt3_goes_on_past_its_wraps_and_keeps_cameras_apart(load, seed):
    words, cameras = drawn_evt3(seed)
    ds, said = load(raw("3.0", [5, 0x2001, *words]))
    assert [row.tolist() for row in ds["events"]] == list(cameras)
    assert cameras[0][-1][0] > 3 << 24 and ds["camera"][:].tolist() == [0, 1]
    assert "1 events before a recording's first time" in said and "triggers" in said


@pytest.mark.parametrize("times", [(0x6FF0, 0x6010), (0x8000 | 2441, 0x8000 | 542)])
def test_evt3_whose_clock_runs_back_is_a_bad_input(load, times):
    with pytest.raises(cw.InputError, match="clock runs back"):
        load(raw("3.0", [0x8000, 0, times[0], 0x2001, times[1], 0x2001]))


def test_evt3_may_start_and_stop_anywhere(load):
    ds, said = load(raw("3.0", [5, 0x8001, 0x4003, 0x6002, 0x2001]) + b"\x20")
    assert ds[0]["events"].tolist() == [(4098, 1, 5, 0)] and "Dropped 2 events" in said


@pytest.mark.parametrize("version", ["evt2", "evt3"])
def test_what_faery_writes(tmp_path, new_path, version):
    source = events(90_000, (640, 480, 2), 40_000_000)
    theirs = np.zeros(len(source), faery.EVENTS_DTYPE)
    theirs["t"], theirs["x"], theirs["y"], theirs["on"] = (source[name] for name in "txyp")
    with faery.evt.Encoder(tmp_path / "a.raw", version, False, (640, 480), True) as file:
        file.write({"events": theirs})
    assert_same(cw.ingest(tmp_path / "a.raw", new_path())[0]["events"], source)


EVT2 = [8 << 28 | (1 << 28) - 1, 1 << 28 | 3 << 22 | 32 << 11 | 7, 8 << 28, 4 << 28 | 64 << 11 | 9]


def test_evt2_wraps_and_has_a_right_camera(load):
    ds, _ = load(raw("2.0", EVT2))
    assert [row.tolist() for row in ds["events"]] == [[(2**34 - 61, 32, 7, 1)], [(2**34, 64, 9, 0)]]


@pytest.mark.parametrize("is_legacy", [False, True])
def test_evt21_in_both_orders_of_its_halves(load, is_legacy):
    mask = 1 << 31 | 5
    words = [mask << 32 | word if is_legacy else word << 32 | mask for word in EVT2[:2]]
    header = f"% format EVT21;{'endianness=legacy;' * is_legacy}height=320;width=320\n"
    ds, _ = load(raw("2.1", words, header))
    assert ds[0]["events"].tolist() == [(2**34 - 61, x, 7, 1) for x in (32, 34, 63)]


@pytest.mark.parametrize(
    "file",
    [
        raw("2.0", [8 << 28, *(x << 11 | 7 for x in (5, 700, 6))]),
        raw("3.0", [0x8000, 7, 0x2005, 0x2000 | 700, 500, 0x2001, 7, 0x2006]),
    ],
)
def test_events_outside_a_stated_size_can_be_dropped(load, file):
    with pytest.raises(cw.InputError, match=r"x=700.*--drop-outside"):
        load(file)
    assert load(file, drop_outside=True)[0][0]["events"]["x"].tolist() == [5, 6]


def test_a_recording_never_takes_the_size_of_another(tmp_path, new_path):
    words = [8 << 28, 5 << 11 | 7]
    headers = {
        "none": "",
        "gen3": "% plugin_name hal_plugin_gen31_fx3\n",
        "hd": "% geometry 1280x720\n",
    }
    root = lay_out(tmp_path / "in", {f"{n}.raw": raw("2.0", words, h) for n, h in headers.items()})
    for name, size in ("none", (6, 8)), ("gen3", (640, 480)), ("hd", (1280, 720)):
        ds = cw.ingest(root / f"{name}.raw", tmp_path / name)
        assert ds.schema["events"] == cw.Events((*size, 2))
    for first, second in ("none", "hd"), ("hd", "none"), ("gen3", "hd"):
        with pytest.raises(cw.InputError, match=r"differ in size.*--sensor-size"):
            cw.ingest(root, new_path(), include=[f"{first}.raw", f"{second}.raw"])
        with pytest.raises(cw.InputError, match="the dataset has"):
            cw.ingest(root / f"{second}.raw", tmp_path / first, if_exists="append")
    assert len(cw.ingest(root, new_path(), sensor_size=(1280, 720))) == 3
