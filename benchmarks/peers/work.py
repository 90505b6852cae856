"""The workloads. Every store takes the same values in, and must give the same values out.

Where a peer has no type for a value it is given the usual encoding, with the quickest decoder
that we know: simplejpeg, orjson, COCO's RLE on pycocotools, and N-MNIST's 5-byte records.
"""

import gc
import hashlib
import pickle
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import orjson

import samples
from samples import SMALL_SHAPE


@dataclass
class Work:
    name: str
    rows: int
    batch: int
    source: Callable[[], list]
    columns: dict[str, tuple[Callable, Callable]]
    """For each, a function from its value to bytes (an int for a label), and one back."""
    threaded: bool = False
    """Whether the decoders release the GIL for long enough that threads pay."""

    def pack(self, row):
        return {name: pack(row[name]) for name, (pack, _) in self.columns.items()}

    def row(self, packed):
        return {name: unpack(packed[name]) for name, (_, unpack) in self.columns.items()}

    def batch_of(self, packed):
        """From a sequence per column. Labels and equal images become one array each."""
        batch = {}
        for name, (_, unpack) in self.columns.items():
            values = packed[name]
            if name == "label":
                batch[name] = np.asarray(values)
            elif self.name == "small":
                if not isinstance(values, np.ndarray) or values.dtype != np.uint8:
                    values = np.frombuffer(bytearray().join(values), np.uint8)
                batch[name] = np.require(values, requirements="W").reshape(-1, *SMALL_SHAPE)
            elif unpack is orjson.loads:
                with _collector_paused():  # As Chunkwell does for a batch of JSON.
                    batch[name] = list(map(unpack, values))
            else:
                batch[name] = list(map(unpack, values))
        return batch


@contextmanager
def _collector_paused():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _small_rows():
    images, labels = samples.small_arrays()
    return [{"image": x, "label": y} for x, y in zip(images, labels.tolist(), strict=True)]


def _to_rle(masks):
    from pycocotools import mask

    # Transposed, C order is the Fortran order that pycocotools wants, so nothing is copied.
    return pickle.dumps((masks.shape, mask.encode(masks.view(np.uint8).T)))


def _from_rle(data):
    from pycocotools import mask

    shape, codes = pickle.loads(data)
    return mask.decode(codes).T.view(bool) if codes else np.zeros(shape, bool)


def _from_jpeg(data):
    import simplejpeg

    return simplejpeg.decode_jpeg(data)


def _array(dtype, shape):
    return np.ndarray.tobytes, lambda data: np.frombuffer(bytearray(data), dtype).reshape(shape)


_LABEL, _JSON = (int, int), (orjson.dumps, orjson.loads)
_SEG = {
    "image": (bytes, _from_jpeg),
    "masks": (_to_rle, _from_rle),
    "labels": _array(np.int32, -1),
    "metadata": _JSON,
}
_SMALL = {"image": _array(np.uint8, SMALL_SHAPE), "label": _LABEL}
_EVENTS = {"events": (samples.to_n_mnist, samples.from_n_mnist), "label": _LABEL}
WORKS = {
    work.name: work
    for work in (
        Work("small", samples.SMALL_ROWS, 256, _small_rows, _SMALL),
        Work("seg", samples.SEG_ROWS, 16, lambda: list(samples.seg_rows()), _SEG, threaded=True),
        Work("events", samples.EVENT_ROWS, 64, samples.event_rows, _EVENTS),
        Work("json", samples.JSON_ROWS, 256, samples.json_rows, {"document": _JSON}),
    )
}


def digest(row):
    """Equal for equal values, whatever the order of keys and the width of integers."""
    hasher = hashlib.sha1()
    for name, value in sorted(row.items()):
        if name == "events":
            value = np.stack([value[field] for field in "txyp"]).astype(np.int64)
        if isinstance(value, np.ndarray) and value.ndim:
            hasher.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        else:
            value = int(value) if name == "label" else value
            hasher.update(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
    return hasher.hexdigest()


def rows_of(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
