import os

import h5py
import numpy as np

import samples
from peers.stores import Peer


class Store(Peer):
    """Contiguous datasets. Uneven values are variable-length arrays of bytes."""

    file = None

    def write(self, path, rows):
        os.mkdir(path)
        with h5py.File(f"{path}/data.h5", "w") as file:
            if self.work.name == "small":
                file["image"], file["label"] = samples.small_arrays()
                return
            for name in self.work.columns:
                dtype = np.int64 if name == "label" else h5py.vlen_dtype(np.uint8)
                file.create_dataset(name, (self.work.rows,), dtype)
            start = 0
            for batch in self.packed_batches(rows):
                for name, values in batch.items():
                    if name != "label":
                        arrays = (np.frombuffer(value, np.uint8) for value in values)
                        values = np.fromiter(arrays, file[name].dtype)
                    file[name][start : start + len(values)] = values
                start += len(values)

    def open(self, path):
        if self.file:
            self.file.close()
        self.file = h5py.File(f"{path}/data.h5")
        self.arrays = {name: self.file[name] for name in self.work.columns}

    def get(self, number):
        return {n: a[number] if n == "label" else a[number].data for n, a in self.arrays.items()}

    def read(self, index, order=slice(None)):
        batch = {name: array[index][order] for name, array in self.arrays.items()}
        return {n: [x.data for x in v] if v.dtype == object else v for n, v in batch.items()}

    def take(self, numbers):
        return self.read(*np.unique(numbers, return_inverse=True))  # HDF5 wants them ascending.

    def in_order(self):
        size = self.work.batch
        return (self.read(slice(at, at + size)) for at in range(0, self.work.rows, size))
