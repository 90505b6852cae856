"""What the stores that are built on Arrow share."""

import numpy as np
import pyarrow as pa

import samples


def tables(store, rows):
    """Equal images go as fixed-size binary, which is read far quicker than lists of numbers."""
    if store.work.name != "small":
        return map(pa.table, store.packed_batches(rows))
    images, labels = samples.small_arrays()
    kind, buffers = pa.binary(samples.SMALL_BYTES), [None, pa.py_buffer(images)]
    return iter(
        [pa.table({"image": pa.Array.from_buffers(kind, len(images), buffers), "label": labels})]
    )


def columns(table, work):
    batch = {}
    for name in work.columns:
        column = table[name]
        if name == "label":
            batch[name] = column.to_numpy()
        elif work.name == "small":
            chunks, size = getattr(column, "chunks", [column]), samples.SMALL_BYTES
            parts = [c.buffers()[1].slice(c.offset * size, len(c) * size) for c in chunks]
            batch[name] = np.frombuffer(bytearray().join(parts), np.uint8)
        else:
            batch[name] = column.to_numpy(zero_copy_only=False)
    return batch
