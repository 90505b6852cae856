import pickle
from itertools import islice

import lmdb
import numpy as np

from peers.stores import Peer
from samples import SMALL_BYTES

SMALL = np.dtype([("image", np.uint8, SMALL_BYTES), ("label", "<i4")])


class Store(Peer):
    """A value for each row, appended in key order, read through one long-lived transaction."""

    env = None

    def __init__(self, work):
        super().__init__(work)
        first, *others = work.columns
        if not others:
            self.join, self.split = lambda row: row[first], lambda value: {first: value}
        elif others == ["label"]:
            self.join = lambda row: row[first] + row["label"].to_bytes(4, "little")
            self.split = lambda v: {first: v[:-4], "label": int.from_bytes(v[-4:], "little")}
        else:
            self.join, self.split = pickle.dumps, pickle.loads

    def write(self, path, rows):
        with lmdb.open(path, map_size=1 << 34) as env, env.begin(write=True) as transaction:
            keys = (number.to_bytes(8, "big") for number in range(len(rows)))
            values = map(self.join, map(self.work.pack, rows))
            transaction.cursor().putmulti(zip(keys, values, strict=True), append=True)

    def open(self, path):
        if self.env:
            self.env.close()
        self.env = lmdb.open(path, readonly=True, lock=False)
        self.transaction = self.env.begin(buffers=True)

    def get(self, number):
        return self.split(self.transaction.get(number.to_bytes(8, "big")))

    def take(self, numbers):
        get = self.transaction.get
        return self.gather([get(number.to_bytes(8, "big")) for number in numbers.tolist()])

    def gather(self, values):
        if self.work.name == "small":  # Strided views of one join: no NumPy call for each row.
            return np.frombuffer(bytearray().join(values), SMALL)
        if self.work.name == "json":
            return {"document": values}
        return self.columns(list(map(self.split, values)))

    def in_order(self):
        values = self.transaction.cursor().iternext(keys=False)
        while group := list(islice(values, self.work.batch)):
            yield self.gather(group)
