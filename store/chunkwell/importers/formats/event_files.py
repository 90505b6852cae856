"""Picks the reader for an event camera's file, and reads the formats of N-MNIST and ST-MNIST."""

from typing import IO

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats import aedat, prophesee
from chunkwell.importers.formats.event_records import Packets, Recording, one_camera, wide_records
from chunkwell.util.arguments import import_extra


def read_recording(stream: IO[bytes], suffix: str, chip: str | None = None) -> Recording:
    start = stream.read(14)
    stream.seek(0)
    if start.startswith(b"#!AER-DAT4"):
        return aedat.read_version_4(stream)
    if start.startswith(b"#!AER-DAT3"):
        return aedat.read_version_3(stream)
    if start.startswith(b"#!AER-DAT2"):
        return aedat.read_version_2(stream, chip)
    readers = {
        ".bin": _atis,
        ".dat": prophesee.read_dat,
        ".mat": _st_mnist,
        ".raw": prophesee.read_raw,
    }
    if suffix not in readers:
        raise InputError(f"it is not AEDAT 2, 3.1 or 4: it starts with {start!r}")
    return readers[suffix](stream)


def _atis(stream: IO[bytes]) -> Recording:
    """Reads N-MNIST and N-Caltech101: a byte each of x and y, 1 bit of polarity and 23 of time."""

    def packets() -> Packets:
        overflows = 0
        for x, y, high, middle, low in wide_records(stream, "u1", 5):
            is_overflow = y == 240  # Such a record is not an event. It adds 2**13 to later times.
            t = (high & 127) << 16 | middle << 8 | low
            t += (overflows + is_overflow.cumsum()) << 13
            overflows += int(is_overflow.sum())
            fields = {"t": t, "x": x, "y": y, "p": high >> 7}
            yield {name: values[~is_overflow] for name, values in fields.items()}

    return one_camera(packets())


def _st_mnist(stream: IO[bytes]) -> Recording:
    """Reads ST-MNIST: a row of -1, 0 or +1 per cell of a 10 x 10 sensor, then a row of seconds."""
    train = import_extra("scipy.io", "arrays").loadmat(stream).get("spiketrain")
    if train is None or train.ndim != 2 or len(train) != 101:
        raise InputError("it has no ST-MNIST `spiketrain` of 101 rows; leave it out with --exclude")
    moments, taxels = np.nonzero(train[:100].T)
    t = np.rint(train[100, moments] * 1e6).astype(np.int64)
    fields = {"t": t, "x": taxels % 10, "y": taxels // 10, "p": train[taxels, moments]}
    return one_camera(iter([fields]), (10, 10))
