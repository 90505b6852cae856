"""Lays samples out as one chunk: blocks, then a footer."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.format.compression import Compressor
from chunkwell_encoders.format.footer import (
    SPAN_BLOCKS,
    encode_blocks,
    encode_cuts,
    encode_footer,
    encode_positions,
    encode_shapes,
)
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.kernels import checksum_blocks
from chunkwell_encoders.limits import MAX_BLOCK_BYTES

TINY_BYTES = 128
"""If a chunk's samples are smaller than this on average, they share blocks."""
_SHARED_BYTES, _SHARED_COMPRESSED_BYTES = 4096, 8192
"""The size at which a shared block is closed, without and with compression."""
# A probe is a sample that is compressed as a trial, to decide whether to compress the chunk.
_PROBES, _PACKED_PROBES, _PACKED_PROBE_BYTES = 32, 4, 32 << 10


class BuiltChunk(NamedTuple):
    body: Buffer
    footer: bytes
    checksum: int


def build_chunk(samples: Samples, codec: Codec, compressor: Compressor | None) -> BuiltChunk:
    """Builds a chunk of at least one sample. It may refer to their data instead of copying it."""
    data, sizes = samples.data, samples.sizes
    if compressor and codec.is_packed:
        probes = _split(data, sizes, step=max(len(sizes) // _PACKED_PROBES, 1))
        heads = [sample[:_PACKED_PROBE_BYTES] for sample in probes]
        compressor = compressor if _saves_a_quarter(compressor, heads) else None
    block_sizes, cuts = _cut_into_blocks(samples, codec, compressor)
    return _assemble(data, sizes, encode_shapes(samples.shapes), block_sizes, cuts, compressor)


def _split(data: Buffer, sizes: Array, step: int = 1) -> list[Buffer]:
    """Returns a view of every `step`-th item of `data`, given the sizes of all the items."""
    view, ends = memoryview(data), sizes.cumsum()
    bounds = zip((ends - sizes)[::step].tolist(), ends[::step].tolist(), strict=True)
    return [view[start:end] for start, end in bounds]


def _is_worth_compressing(compressor: Compressor, data: Buffer, sizes: Array) -> bool:
    """Whether to compress a chunk in which each sample is its own block.

    Many small samples read twice as fast from a direct (uncompressed) chunk. So with 1,024 samples
    or more, compression must save a quarter.
    """
    if len(sizes) < 32 * _PROBES:
        return True
    # A few probes can mislead, and compressing in vain costs far more than a second, larger trial.
    steps = len(sizes) // _PROBES, len(sizes) // (8 * _PROBES)
    return all(_saves_a_quarter(compressor, _split(data, sizes, step)) for step in steps)


def _saves_a_quarter(compressor: Compressor, probes: Sequence[Buffer]) -> bool:
    return 4 * sum(len(compressor.compress(b)[1]) for b in probes) <= 3 * sum(map(len, probes))


def _assemble(
    data: Buffer,
    sizes: Array,
    shapes: bytes,
    block_sizes: Array,
    cuts: list[Cut],
    compressor: Compressor | None,
) -> BuiltChunk:
    """Compresses and checksums the blocks, and adds the footer.

    `data` is the concatenated samples, which `block_sizes` divides into blocks.
    """
    body, stored_sizes = data, block_sizes
    codecs = np.zeros(len(block_sizes), np.int64)
    is_block_per_sample = np.array_equal(block_sizes, sizes)
    if compressor and (not is_block_per_sample or _is_worth_compressing(compressor, data, sizes)):
        blocks = _split(data, block_sizes)
        compressed, stored_sizes = bytearray(), block_sizes.copy()
        for number, block in enumerate(blocks):
            codecs[number], stored = compressor.compress(block)
            stored_sizes[number] = len(stored)
            compressed += stored
        body = compressed

    direct = is_block_per_sample and not codecs.any()
    checksums = checksum_blocks(body, stored_sizes if direct else stored_sizes[block_sizes > 0])
    if direct and (sizes == sizes[0]).all():
        spans = np.full(len(sizes) // SPAN_BLOCKS, SPAN_BLOCKS * sizes[0])
        checksums += checksum_blocks(body, spans)
    listed = slice(0) if direct else block_sizes > 0
    tables = (
        encode_positions(sizes, direct)
        + shapes
        + encode_blocks(block_sizes[listed], stored_sizes[listed], codecs[listed])
        + encode_cuts(cuts)
    )
    return BuiltChunk(body, *encode_footer(tables, checksums, len(body)))


def _cut_into_blocks(
    samples: Samples, codec: Codec, compressor: Compressor | None
) -> tuple[Array, list[Cut]]:
    """Returns the size of each block, and the cuts of the samples that are divided."""
    sizes, total = samples.sizes, len(samples.data)
    shared_size = _SHARED_COMPRESSED_BYTES if compressor else _SHARED_BYTES
    tiny = max(compressor.context_bytes if compressor else 0, TINY_BYTES)
    tiny *= total < tiny * len(samples)
    undivided = min(codec.divide_above, MAX_BLOCK_BYTES)
    if 0 < (width := samples.width) < min(tiny, undivided):
        return np.diff(np.arange(0, total, -(-shared_size // width) * width), append=total), []
    if not tiny and (width or sizes.max()) <= undivided:
        return np.ascontiguousarray(sizes), []

    bounds, cuts, divided = samples.bounds.data, list[Cut](), dict[int, list[int]]()
    for at in np.flatnonzero(sizes > max(undivided, 0 if codec.is_timed else tiny - 1)).tolist():
        rank, *axes = samples.shapes[:, at].tolist()
        own = codec.cuts(samples.data[bounds[at] : bounds[at + 1]], tuple(axes[:rank]))
        cuts += [Cut(bounds[at] + offset, *rest) for offset, *rest in own]
        divided[at] = _divide(sizes.item(at), [cut.offset for cut in own] or [0], codec.block_bytes)
    blocks, position = list[int](), 0
    for at in [*np.flatnonzero(sizes >= max(tiny, 1)).tolist(), len(samples)]:
        while position < bounds[at]:  # The tiny samples before this one share blocks.
            end = bounds[bisect_left(bounds, position + shared_size, 0, at)]
            blocks.append(end - position)
            position = end
        if at < len(samples):
            blocks += divided.get(at) or [bounds[at + 1] - position]
            position = bounds[at + 1]
    return np.array(blocks, np.int64), cuts


def _divide(size: int, starts: list[int], most: int) -> list[int]:
    """Returns a sample's block sizes. Each of `starts` begins a block, and none exceeds `most`."""
    return [
        min(most, end - offset)
        for start, end in zip(starts, [*starts[1:], size], strict=True)
        for offset in range(start, end, most)
    ]
