"""The datasets and baselines that the benchmarks of targets share."""

from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import simplejpeg

import chunkwell as cw
from samples import SMALL_BYTES, SMALL_ROWS, SMALL_SHAPE, THREADS, seg_rows, small_arrays
from schemas import SCHEMAS


def extend_small(path):
    images, labels = small_arrays()
    with cw.create(path, SCHEMAS["small"]()).writer() as writer:
        writer.extend({"image": images, "label": labels})


def small_dataset(folder):
    if not (folder / "small").exists():
        extend_small(folder / "small")
    return cw.open(folder / "small")


def write_lmdb(path):
    """One value per row, in key order in one durable transaction, as LMDB's docs advise."""
    images, labels = small_arrays()
    with lmdb.open(str(path), map_size=1 << 34) as env, env.begin(write=True) as transaction:
        for row, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
            value = image.tobytes() + label.to_bytes(4, "little")
            transaction.put(row.to_bytes(8, "big"), value, append=True)


class LmdbRows:
    """Reads rows as arrays that the caller owns, through one long-lived read transaction."""

    def __init__(self, folder):
        if not (folder / "lmdb").exists():
            write_lmdb(folder / "lmdb")
        self.env = lmdb.open(str(folder / "lmdb"), readonly=True, lock=False, readahead=False)
        self.get = self.env.begin(buffers=True).get

    def __len__(self):
        return SMALL_ROWS

    def __getitem__(self, row):
        value = self.get(row.to_bytes(8, "big"))
        return {
            "image": np.frombuffer(value, np.uint8, SMALL_BYTES).reshape(SMALL_SHAPE).copy(),
            "label": int.from_bytes(value[SMALL_BYTES:], "little"),
        }

    def batch(self, rows):
        images = np.empty((len(rows), SMALL_BYTES), np.uint8)
        labels = np.empty(len(rows), np.int64)
        for place, row in enumerate(rows.tolist()):
            value = self.get(row.to_bytes(8, "big"))
            images[place] = np.frombuffer(value, np.uint8, SMALL_BYTES)
            labels[place] = int.from_bytes(value[SMALL_BYTES:], "little")
        return {"image": images.reshape(-1, *SMALL_SHAPE), "label": labels}

    def joined_batch(self, rows):
        """The fastest reader we could write: no NumPy call per row, and strided views as output."""
        joined = bytearray().join([self.get(row.to_bytes(8, "big")) for row in rows.tolist()])
        records = np.frombuffer(joined, [("image", np.uint8, SMALL_SHAPE), ("label", "<i4")])
        return {"image": records["image"], "label": records["label"]}


def seg_dataset(folder):
    if not (folder / "seg").exists():
        with cw.create(folder / "seg", SCHEMAS["seg"]()).writer() as writer:
            writer.extend(seg_rows())
    return cw.open(folder / "seg")


def decode_bare_jpegs():
    """Every seg photo, from memory, on all cores, each dropped as soon as it is decoded."""
    files = [row["image"] for row in seg_rows()]

    def decode(share):
        for file in files[share::THREADS]:
            simplejpeg.decode_jpeg(file)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(decode, range(THREADS)))


def drain(batches):
    for _ in batches:
        pass


def assert_same(ours, theirs):
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])
