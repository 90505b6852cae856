"""Long recordings with labels, and windows of them cut with NumPy alone."""

import struct

import numpy as np

import chunkwell as cw
from support import events, write

SENSOR = (34, 30, 2)
BOX = np.dtype([("t", "i8"), ("x", "f4"), ("y", "f4"), ("w", "f4"), ("h", "f4"), ("id", "u1")])
SEGMENT = np.dtype([("start", "i8"), ("end", "i8"), ("label", "i2"), ("hand", "U5")])
SCHEMA = {
    "events": cw.Events(SENSOR),
    "boxes": cw.Records(BOX),
    "gestures": cw.Records(SEGMENT),
    "name": cw.Text(),
}


def recording(number, count=40_000, duration=100_000):
    """Its times are multiples of 10, so that many events lie on any round boundary."""
    start = 1000 * number
    stream = events(count, SENSOR, duration, seed=number)
    stream["t"] = stream["t"] // 10 * 10 + start
    stream["t"][:1], stream["t"][-1:] = start, start + duration
    times = start + np.array([5000, 5000, 30_000, 70_010])
    boxes = [(t, 2 + n, 3, 10, 8, n) for n, t in enumerate(times)]
    gestures = [
        (start, start + 25_000, number, "left"),
        (start + 40_000, start + 90_000, 9, "both"),
    ]
    return {
        "events": stream,
        "boxes": np.array(boxes, BOX),
        "gestures": np.array(gestures, SEGMENT),
        "name": f"take {number}",
    }


def recordings(path, rows, **options):
    return write(path, SCHEMA, rows, **options)


def cut(timed, start, end):
    inside = timed[(timed["t"] >= start) & (timed["t"] < end)]
    inside["t"] -= start
    return inside


def window(rows, source, start, end, **fields):
    """The row that a view of windows must give."""
    row = rows[source]
    timed = {name: cut(row[name], start, end) for name in ("events", "boxes") if name in row}
    place = {"source_row": source, "window_start": start, "window_end": end}
    return {**row, **timed, **{name: np.array(int(n)) for name, n in place.items()}, **fields}


def sliding(rows, length, stride):
    return [
        window(rows, source, start, start + length)
        for source, times in enumerate(row["events"]["t"].tolist() for row in rows)
        if times
        for start in range(min(times), max(times) + 2 - length, stride)
    ]


def aedat3(source):
    """Polarity packets, each with one invalid event and one of spare capacity."""
    data = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    for packet in np.array_split(source, 40):
        words = packet["x"] << 17 | packet["y"] << 2 | packet["p"] << 1 | 1
        count = len(packet)
        data += struct.pack("<HHIIIIII", 1, 1, 8, 4, 0, count + 2, count + 1, count)
        data += np.stack([words, packet["t"]], 1).astype("<u4").tobytes() + bytes(8) + b"\xff" * 8
    return data
