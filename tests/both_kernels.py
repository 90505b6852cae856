"""Runs the compiled kernels and their reference on the same input, for tests and the fuzzer."""

import ctypes
import math
import struct
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest

from chunkwell_encoders.base import Damaged, checksum
from chunkwell_encoders.format import footer as footers
from chunkwell_encoders.format.compression import Compressor, decompress
from chunkwell_encoders.format.pieces import dtype_of
from chunkwell_encoders.format.samples import shape_table
from chunkwell_encoders.kernels import linking, reference

try:
    compiled = linking.load_compiled()
except ImportError:
    compiled = None  # test_linking.py fails on this in CI.

needs_compiled = pytest.mark.skipif(not compiled, reason="the kernels are not built")
DAMAGED = "damaged"
FOOTER_FACTS = "rows", "size", "body_size", "blocks", "stride", "shape", "direct"


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except Damaged:
        return DAMAGED


def agreed(work, *arguments):
    """What `work(kernels, *arguments)` gives with either set of kernels, or `DAMAGED`."""
    expected = outcome(work, reference, *arguments)
    if compiled:
        found = outcome(work, compiled, *arguments)
        assert found == expected, f"compiled: {found!r:.900}\nreference: {expected!r:.900}"
    return expected


def exactly_sized(data):
    """A copy with no byte after it, so that AddressSanitizer sees a read that goes one too far."""
    return memoryview((ctypes.c_ubyte * len(data)).from_buffer_copy(data)).cast("B")


@contextmanager
def unlinked():
    """The compiled kernels as they are where other packages' C functions cannot be found."""
    for name in "lz4", "zstd", "blosc":  # The first use of a decompressor would link it again.
        data = bytes(5000)
        codec, block = Compressor(name).compress(data)
        read_block(compiled, codec, block, len(data))
    for codec in range(4):
        compiled.use_function(codec, 0)
    try:
        yield
    finally:
        for codec in range(4):
            compiled.use_function(codec, linking.address_of(codec))


@contextmanager
def after_each_checksum(action):
    """Calls `action` each time that either set of kernels has taken a checksum."""

    def checksum_then_act(*arguments):
        digest = checksum(*arguments)
        action()
        return digest

    with (
        unlinked(),
        mock.patch.object(reference.chunk, "checksum", checksum_then_act),
        mock.patch.object(reference.footer, "checksum", checksum_then_act),
    ):
        compiled.link_python(Damaged, checksum_then_act, decompress)
        try:
            yield
        finally:
            compiled.link_python(Damaged, checksum, decompress)


def read_block(kernels, codec, block, size):
    sizes = np.array([size])
    tables = footers.encode_positions(sizes) + footers.encode_shapes(shape_table([()]))
    tables += footers.encode_blocks(sizes, np.array([len(block)]), np.array([codec]))
    digest = checksum(block).to_bytes(8, "little")
    encoded = footers.encode_footer(tables + footers.encode_cuts([]), digest, len(block))
    return kernels.Chunk(kernels.Footer(*encoded), 0, None, ((0, block),)).read(0, size)


def sealed(file):
    """A damaged chunk file's body, footer and digest, with every checksum made to fit again."""
    file = bytearray(file)
    body_size, tables_size = struct.unpack_from("<QQ", file, len(file) - 32)
    body, footer = file[: body_size % len(file)], file[body_size % len(file) :]

    def seal():
        digest = checksum(footer[:-8])
        footer[-8:] = digest.to_bytes(8, "little")
        return digest

    with suppress(Damaged):
        digest = seal()
        parsed, position = reference.Footer(bytes(footer), digest), 0
        while position < parsed.size:
            block = parsed.find_block(position)
            stored = body[block.stored_start : block.stored_start + block.stored_size]
            struct.pack_into("<Q", footer, tables_size + 8 * block.number, checksum(stored))
            position = block.start + block.size
    digest = seal()
    return bytes(body), bytes(footer), digest


def read_every_way(kernels, body, footer, digest):
    """What each kernel says of a chunk's first, middle and last rows. Each may be `DAMAGED`."""
    parsed = kernels.Footer(exactly_sized(footer), digest)
    chunk = kernels.Chunk(parsed, 7, None, ((0, exactly_sized(body)),))
    found = [[getattr(parsed, name) for name in FOOTER_FACTS]]
    some = np.arange(7, 7 + min(parsed.rows, 300))
    run, facts = ((chunk,), np.zeros(len(some), np.int32), some), np.empty((4, len(some)), int)
    kernels.measure(*run, facts)
    if (total := sum(facts[0].tolist())) < 1 << 20:
        out = np.zeros(total, np.uint8)
        found += [facts.tolist(), outcome(kernels.gather_into, *run, out, True) or out.tobytes()]
    for row in sorted({7, 7 + parsed.rows // 2, 6 + parsed.rows}):
        batch, sizes = (
            ((chunk,), np.zeros(2, np.int32), np.array([row, row])),
            np.empty((5, 2), int),
        )
        kernels.measure(*batch, sizes)
        size = int(sizes[0, 0])
        spans = np.array([[size // 2, min(size // 2 + 99, size)], [max(size - 3, 0), size]])
        found += [sizes.tolist(), kernels.shapes(*batch), chunk.shape(row)]
        found += [outcome(kernels.stored_ranges, *batch, wanted) for wanted in (None, spans)]
        found += [outcome(kernels.gather, *batch, spans, False), parsed.cuts(row - 7)]
        if 0 < size < 1 << 20 and (shape := chunk.shape(row)) and max(shape) < 1 << 20:
            found += [
                outcome(boxed, kernels, batch, shape, max(size // (math.prod(shape) or 1), 1))
            ]
        if size < 1 << 20:
            out = np.zeros((2, size), np.uint8)
            found += [outcome(kernels.gather_into, *batch, out) or out.tobytes()]
            found += [
                outcome(kernels.gather, *batch, None, True),
                outcome(chunk.sample, row, False),
            ]
    return found


def boxed(kernels, batch, shape, item_size):
    """The last two elements on each axis of a sample, as if it were a tile."""
    counts = [min(size, 2) for size in shape[:8]] + [min(size, 1) for size in shape[8:]]
    box = [(size, size - count, 1, count, 0) for size, count in zip(shape, counts, strict=True)]
    out = np.zeros(counts, f"V{item_size}")
    kernels.gather_boxes(*batch, np.array([box, box]), out)
    return out.tobytes()


def unpacked(kernels, data, layout, count):
    out = np.zeros(count, dtype_of(layout))
    kernels.unpack_events(exactly_sized(data), layout, out)
    return out.tobytes()


def unpacked_between(kernels, data, layout, room, *times):
    out = np.zeros(room, dtype_of(layout))
    kept, *facts = kernels.unpack_events_between(exactly_sized(data), layout, *times, out)
    return out[:kept].tobytes(), *facts


def painted(kernels, data, size, dtype):
    out = np.ones(size, dtype)
    kernels.paint_runs(exactly_sized(data), out)
    return out.tobytes()


def cropped(kernels, data, depth, planes, rows, columns, flipped, shape, dtype):
    out = np.ones(shape, dtype)
    kernels.crop_runs(exactly_sized(data), depth, planes, rows, columns, flipped, out)
    return out.tobytes()


def mutated(data, changes):
    """With each (place, byte) written into it. Places wrap around."""
    data = bytearray(data)
    for place, byte in changes:
        data[place % len(data)] = byte
    return bytes(data)


def augmented(kernels, events, *changes):
    fields = [events[name] if name in events.dtype.names else None for name in "txyp"]
    kept = kernels.augment_events(*fields, *changes, out := np.empty_like(events))
    return kept if kept < 0 else out[:kept].tobytes()
