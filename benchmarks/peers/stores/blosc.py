import os
from itertools import pairwise

import h5py
import hdf5plugin
import numpy as np

from peers.stores import Peer
from samples import EVENT

FILTER = hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.SHUFFLE)
CHUNK_ITEMS = 1 << 14


class Store(Peer):
    """HDF5 as event datasets use it: a flat, compressed array a field, and the rows' offsets.

    HDF5 does not compress variable-length values. Times are stored as steps, as ours are.
    """

    file = None

    def __init__(self, work):
        super().__init__(work)
        self.is_events = work.name == "events"
        self.fields = {"t": "u4", "x": "u1", "y": "u1", "p": "u1"} if self.is_events else {"": "u1"}

    def flatten(self, row):
        if not self.is_events:
            return {"": np.frombuffer(self.work.pack(row)["document"], np.uint8)}
        events = row["events"]
        return {"t": np.diff(events["t"], prepend=0), **{name: events[name] for name in "xyp"}}

    def write(self, path, rows):
        os.mkdir(path)
        with h5py.File(f"{path}/data.h5", "w") as file:
            lengths, options = [0], {"maxshape": (None,), "chunks": (CHUNK_ITEMS,), **FILTER}
            arrays = {
                n: file.create_dataset(f"_{n}", (0,), t, **options) for n, t in self.fields.items()
            }
            for start in range(0, len(rows), step := 16 * self.work.batch):
                flat = list(map(self.flatten, rows[start : start + step]))
                for name, array in arrays.items():
                    parts = [row[name] for row in flat]
                    values = np.concatenate(parts, dtype=array.dtype, casting="unsafe")
                    array.resize((len(array) + len(values),))
                    array[-len(values) :] = values
                lengths += map(len, parts)
            file["offsets"] = np.cumsum(lengths)
            if self.is_events:
                file["label"] = np.array([row["label"] for row in rows], np.uint8)

    def open(self, path):
        if self.file:
            self.file.close()
        self.file = h5py.File(f"{path}/data.h5", rdcc_nbytes=32 << 20, rdcc_nslots=100_003)
        self.arrays = {name: self.file[f"_{name}"] for name in self.fields}
        self.offsets = self.file["offsets"][:]
        self.labels = self.file["label"][:] if self.is_events else None

    def read(self, first, end):
        """The values of consecutive rows. JSON is left packed."""
        bounds = self.offsets[first : end + 1].tolist()
        flat = {name: array[bounds[0] : bounds[-1]] for name, array in self.arrays.items()}
        for start, stop in pairwise(bound - bounds[0] for bound in bounds):
            if not self.is_events:
                yield flat[""][start:stop].data
                continue
            events = np.empty(stop - start, EVENT)
            np.cumsum(flat["t"][start:stop], dtype=np.int64, out=events["t"])
            for name in "xyp":
                events[name] = flat[name][start:stop]
            yield events

    def decoded(self, values, numbers):
        if self.is_events:
            return {"events": values, "label": self.labels[numbers].astype(np.int64)}
        return self.work.batch_of({"document": values})

    def row(self, number):
        (value,) = self.read(number, number + 1)
        if self.is_events:
            return {"events": value, "label": int(self.labels[number])}
        return self.work.row({"document": value})

    def batch(self, numbers):
        return self.decoded([v for n in numbers.tolist() for v in self.read(n, n + 1)], numbers)

    def epoch(self, seed=None):
        rows, size = self.work.rows, self.work.batch
        order = None if seed is None else np.random.default_rng(seed).permutation(rows)
        for at in range(0, rows, size):
            if order is None:
                end = min(at + size, rows)
                yield self.decoded(list(self.read(at, end)), slice(at, end))
            else:
                yield self.batch(order[at : at + size])
