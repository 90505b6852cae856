"""Lays samples out as one chunk: blocks, then a footer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Shape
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


def build_chunk(
    samples: Sequence[Buffer],
    shapes: Sequence[Shape | None],
    codec: Codec,
    compressor: Compressor | None,
    sizes: Array | None = None,
) -> BuiltChunk:
    """Builds a chunk from samples. A None sample has shape None and no bytes.

    If `sizes` gives the size of each sample, one buffer of `samples` may hold several of them.
    """
    data, sizes = _joined(samples), _sizes(samples) if sizes is None else sizes
    if compressor and codec.is_packed:
        probes = _split(data, sizes, step=max(len(sizes) // _PACKED_PROBES, 1))
        heads = [sample[:_PACKED_PROBE_BYTES] for sample in probes]
        compressor = compressor if _saves_a_quarter(compressor, heads) else None
    sharing = _sharing_sizes(sizes.mean(), compressor)
    block_sizes, cuts = sizes, list[Cut]()
    if sharing[0] or sizes.max() > min(codec.divide_above, MAX_BLOCK_BYTES):
        block_sizes, cuts = _cut_into_blocks(memoryview(data), sizes, shapes, codec, sharing)
    return _assemble(data, sizes, encode_shapes(shapes), block_sizes, cuts, compressor)


def builds_evenly(codec: Codec) -> bool:
    """Whether `build_even_chunk` suits a codec: its samples have one size and are never divided."""
    return 0 < (codec.plain_size or 0) <= min(codec.divide_above, MAX_BLOCK_BYTES)


def build_even_chunk(
    data: Buffer, count: int, shape: Shape, compressor: Compressor | None
) -> BuiltChunk:
    """A faster `build_chunk` for `count` samples of one size and shape, concatenated in `data`.

    The result may refer to `data` instead of copying it.
    """
    size = len(data) // count
    tiny, shared_size = _sharing_sizes(size, compressor)
    step = size if size >= tiny else -(-shared_size // size) * size
    block_sizes = np.diff(np.arange(0, len(data), step, dtype=np.int64), append=len(data))
    shapes = encode_shapes([shape] * count)
    return _assemble(data, np.full(count, size), shapes, block_sizes, [], compressor)


def _joined(buffers: Sequence[Buffer]) -> Buffer:
    return buffers[0] if len(buffers) == 1 else b"".join(buffers)


def _split(data: Buffer, sizes: Array, step: int = 1) -> list[Buffer]:
    """Returns a view of every `step`-th item of `data`, given the sizes of all the items."""
    view, ends = memoryview(data), sizes.cumsum()
    bounds = zip((ends - sizes)[::step].tolist(), ends[::step].tolist(), strict=True)
    return [view[start:end] for start, end in bounds]


def _sizes(buffers: Sequence[Buffer]) -> Array:
    return np.fromiter(map(len, buffers), np.int64, len(buffers))


def _sharing_sizes(mean_size: float, compressor: Compressor | None) -> tuple[int, int]:
    """Returns the size below which samples share a block, and the size that closes such a block.

    Both are 0 if the samples are too large on average to share blocks.
    """
    tiny = max(compressor.context_bytes if compressor else 0, TINY_BYTES)
    if mean_size >= tiny:
        return 0, 0
    return tiny, _SHARED_COMPRESSED_BYTES if compressor else _SHARED_BYTES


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
    data: memoryview,
    sizes: Array,
    shapes: Sequence[Shape | None],
    codec: Codec,
    sharing: tuple[int, int],
) -> tuple[Array, list[Cut]]:
    """Returns the size of each block, and the cuts of the samples that are divided."""
    tiny, shared_size = sharing
    largest_undivided, largest_block = min(codec.divide_above, MAX_BLOCK_BYTES), codec.block_bytes
    blocks: list[int] = []
    cuts: list[Cut] = []
    shared = position = 0
    for size, shape in zip(sizes.tolist(), shapes, strict=True):
        if not size:
            continue
        if size < tiny:
            shared += size
        if shared and (size >= tiny or shared >= shared_size):
            blocks.append(shared)
            shared = 0
        has_cuts = size > largest_undivided and (size >= tiny or codec.is_timed)
        sample_cuts = codec.cuts(data[position : position + size], shape or ()) if has_cuts else []
        cuts += [Cut(position + offset, *rest) for offset, *rest in sample_cuts]
        if size >= tiny:
            starts = [cut.offset for cut in sample_cuts] or [0]
            blocks += _divide(size, starts, largest_block if size > largest_undivided else size)
        position += size
    if shared:
        blocks.append(shared)
    return np.array(blocks, np.int64), cuts


def _divide(size: int, starts: list[int], most: int) -> list[int]:
    """Returns a sample's block sizes. Each of `starts` begins a block, and none exceeds `most`."""
    return [
        min(most, end - offset)
        for start, end in zip(starts, [*starts[1:], size], strict=True)
        for offset in range(start, end, most)
    ]
