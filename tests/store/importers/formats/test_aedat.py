import struct

import faery
import numpy as np
import pytest
from faery import aedat

import chunkwell as cw
from recordings import aedat3
from support import assert_same, events, imported, lay_out

LEFT, RIGHT = (events(300, (128, 128, 2), seed=seed) for seed in range(2))


def aedat2(chip, *cameras):
    """A DVS128's own addresses, which libcaer inverts in each field to make AEDAT 3.1."""
    records = np.concatenate(
        [
            np.stack([n << 15 | 127 - e["y"] << 8 | 127 - e["x"] << 1 | 1 - e["p"], e["t"]], 1)
            for n, e in enumerate(cameras)
        ]
    )
    header = "#!AER-DAT2.0\r\n" + f"# AEChip: ch.unizh.ini.jaer.chip.{chip}\r\n" * bool(chip)
    return header.encode() + records[records[:, 1].argsort(kind="stable")].astype(">u4").tobytes()


def stereo_aedat3():
    header, end, left = aedat3(LEFT).partition(b"#!END-HEADER\r\n")
    right = aedat3(RIGHT).partition(end)[2]
    second = right.replace(struct.pack("<HHII", 1, 1, 8, 4), struct.pack("<HHII", 1, 2, 8, 4))
    return header + b"#Source 2: DVS128\r\n" + end + left + second


def aedat4(path, *cameras):
    def node(number):
        place, value = f"/outInfo/{number}/", aedat.DescriptionAttribute
        size = {"sizeX": value("int", 128), "sizeY": value("int", 128)}
        kind = {"compression": value("string", "NONE"), "typeIdentifier": value("string", "EVTS")}
        info = aedat.DescriptionNode("info", f"{place}info/", size, [])
        return aedat.DescriptionNode(str(number), place, kind, [info])

    nodes = aedat.DescriptionNode("outInfo", "/outInfo/", {}, list(map(node, range(len(cameras)))))
    with aedat.Encoder(path, [nodes], None) as file:
        for number, own in enumerate(cameras):
            theirs = np.zeros(len(own), faery.EVENTS_DTYPE)
            theirs["t"], theirs["x"], theirs["y"], theirs["on"] = (own[name] for name in "txyp")
            file.write(number, theirs)
    return path.read_bytes()


def test_a_dvs128_reads_the_same_in_every_version(tmp_path, new_path):
    files = {"2.aedat": aedat2("retina.DVS128", LEFT), "3.aedat": aedat3(LEFT)}
    files |= {"4.aedat4": aedat4(tmp_path / "x", LEFT), "unnamed.aedat": aedat2("", LEFT)}
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert_same(ds["events"][:], [LEFT] * 4)
    assert "camera" not in ds


@pytest.mark.parametrize("version", ["2", "2 with no chip", "3", "4"])
def test_each_camera_of_a_file_is_a_row(tmp_path, version):
    file = {
        "2": lambda: aedat2("stereopsis.Tmpdiff128StereoPair", LEFT, RIGHT),
        "2 with no chip": lambda: aedat2("", LEFT, RIGHT),
        "3": stereo_aedat3,
        "4": lambda: aedat4(tmp_path / "x", LEFT, RIGHT),
    }[version]()
    for _ in range(2):
        ds = cw.ingest(lay_out(tmp_path / "in", {"a.aedat": file}), tmp_path / "ds")
        assert_same(ds["events"][:], [LEFT, RIGHT])
    assert ds["camera"][:].tolist() == ([1, 2] if version == "3" else [0, 1])
    alone = lay_out(tmp_path / "more", {"b.aedat": aedat2("retina.DVS128", RIGHT[:9])})
    assert cw.ingest(alone, tmp_path / "ds", if_exists="append")["camera"][2] == 0


def test_cameras_that_cannot_be_told_apart_and_damage_are_bad_inputs(tmp_path, new_path):
    files = {
        "a.aedat": aedat2("multicamera.MultiDAVIS240CCameraChip", LEFT),
        "b.aedat": aedat3(LEFT),
    }
    files["c.aedat4"] = aedat4(tmp_path / "x", LEFT)[:40]
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    assert ds["path"][:] == ["b.aedat"] and "mixes several cameras" in said and "c.aedat4: " in said
