import glob
import os
from dataclasses import replace
from pathlib import Path

import tonic

from peers.stores import Peer


class Store(Peer):
    """Loose files in a folder for each class, read as `tonic.datasets.NMNIST` reads them."""

    def __init__(self, work):
        def read(file):
            return tonic.io.read_mnist_file(file, tonic.datasets.NMNIST.dtype)

        columns = {**work.columns, "events": (work.columns["events"][0], read)}
        super().__init__(replace(work, columns=columns))

    def write(self, path, rows):
        for label in range(10):
            os.makedirs(f"{path}/{label}")
        for number, row in enumerate(map(self.work.pack, rows)):
            Path(f"{path}/{row['label']}/{number:06}.bin").write_bytes(row["events"])

    def open(self, path):
        self.files = sorted(glob.glob(f"{path}/*/*.bin"), key=os.path.basename)

    def get(self, number):
        return {"events": self.files[number], "label": int(self.files[number].split("/")[-2])}

    def take(self, numbers):
        return self.columns(list(map(self.get, numbers)))
