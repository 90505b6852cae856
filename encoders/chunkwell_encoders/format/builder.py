"""Lays samples out as one chunk: blocks, then a footer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Shape, checksum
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
from chunkwell_encoders.limits import MAX_BLOCK_BYTES

TINY_BYTES = 128
"""Where samples are smaller than this on average, they share blocks."""
_SHARED_BYTES, _SHARED_COMPRESSED_BYTES = 4096, 8192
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
) -> BuiltChunk:
    """A None sample has shape None and no bytes."""
    sizes = _sizes(samples)
    if compressor and codec.is_packed:
        probes = samples[:: max(len(samples) // _PACKED_PROBES, 1)]
        heads = [memoryview(sample)[:_PACKED_PROBE_BYTES] for sample in probes]
        compressor = compressor if _saves_a_quarter(compressor, heads) else None
    sharing = _sharing(sizes.mean(), compressor)
    blocks, cuts = samples, list[Cut]()
    if sharing[0] or sizes.max() > min(codec.divide_above, MAX_BLOCK_BYTES):
        blocks, cuts = _cut_into_blocks(samples, shapes, codec, sharing)
    return _assemble(sizes, encode_shapes(shapes), samples, blocks, cuts, compressor)


def builds_evenly(codec: Codec) -> bool:
    return 0 < (codec.plain_size or 0) <= min(codec.divide_above, MAX_BLOCK_BYTES)


def build_even_chunk(
    data: Buffer, count: int, shape: Shape, compressor: Compressor | None
) -> BuiltChunk:
    """What `build_chunk` makes of `count` equal samples, given joined. It may keep `data`."""
    size = len(data) // count
    tiny, shared_size = _sharing(size, compressor)
    step = size if size >= tiny else -(-shared_size // size) * size
    view = memoryview(data)
    blocks: list[Buffer] = [view[start : start + step] for start in range(0, len(view), step)]
    shapes = encode_shapes([shape] * count)
    return _assemble(np.full(count, size), shapes, [data], blocks, [], compressor)


def _sizes(buffers: Sequence[Buffer]) -> Array:
    return np.fromiter(map(len, buffers), np.int64, len(buffers))


def _sharing(mean_size: float, compressor: Compressor | None) -> tuple[int, int]:
    """A sample under the first size shares a block, which is closed at the second."""
    tiny = max(compressor.context_bytes if compressor else 0, TINY_BYTES)
    if mean_size >= tiny:
        return 0, 0
    return tiny, _SHARED_COMPRESSED_BYTES if compressor else _SHARED_BYTES


def _pays(compressor: Compressor, blocks: Sequence[Buffer]) -> bool:
    """Many small samples read twice as fast from a direct chunk, so ask for a quarter saved."""
    if len(blocks) < 32 * _PROBES:
        return True
    # A few probes can be lucky, and a wrong yes costs far more than a second look.
    counts = _PROBES, 8 * _PROBES
    return all(_saves_a_quarter(compressor, blocks[:: len(blocks) // count]) for count in counts)


def _saves_a_quarter(compressor: Compressor, probes: Sequence[Buffer]) -> bool:
    return 4 * sum(len(compressor.compress(b)[1]) for b in probes) <= 3 * sum(map(len, probes))


def _assemble(
    sizes: Array,
    shapes: bytes,
    plain: Sequence[Buffer],
    blocks: Sequence[Buffer],
    cuts: list[Cut],
    compressor: Compressor | None,
) -> BuiltChunk:
    """`plain` is the bytes of `blocks` in fewer parts, for where none of them compresses."""
    block_sizes = stored_sizes = sizes if blocks is plain else _sizes(blocks)
    codecs, are_samples = np.zeros(len(blocks), np.int64), np.array_equal(block_sizes, sizes)
    if compressor and (not are_samples or _pays(compressor, blocks)):
        blocks = list(blocks)
        for number, block in enumerate(blocks):
            codecs[number], blocks[number] = compressor.compress(block)
        stored_sizes = _sizes(blocks)
    parts = blocks if codecs.any() else plain
    body = parts[0] if len(parts) == 1 else b"".join(parts)

    direct = are_samples and not codecs.any()
    checksums = list(map(checksum, blocks if direct else filter(len, blocks)))
    if direct and (sizes == sizes[0]).all():
        span, view = SPAN_BLOCKS * int(sizes[0]), memoryview(body)
        checksums += [checksum(view[end - span : end]) for end in range(span, len(body) + 1, span)]
    listed = slice(0) if direct else block_sizes > 0
    tables = (
        encode_positions(sizes, direct)
        + shapes
        + encode_blocks(block_sizes[listed], stored_sizes[listed], codecs[listed])
        + encode_cuts(cuts)
    )
    return BuiltChunk(body, *encode_footer(tables, checksums, len(body)))


def _cut_into_blocks(
    samples: Sequence[Buffer],
    shapes: Sequence[Shape | None],
    codec: Codec,
    sharing: tuple[int, int],
) -> tuple[list[Buffer], list[Cut]]:
    tiny, shared_size = sharing
    whole = min(codec.divide_above, MAX_BLOCK_BYTES)
    blocks: list[Buffer] = []
    cuts: list[Cut] = []
    shared = bytearray()
    position = 0
    for sample, shape in zip(samples, shapes, strict=True):
        if not (size := len(sample)):
            continue
        if size < tiny:
            shared += sample
        if shared and (size >= tiny or len(shared) >= shared_size):
            blocks.append(shared)
            shared = bytearray()
        if tiny <= size <= whole:
            blocks.append(sample)
        elif size >= tiny:
            own = codec.cuts(sample, shape or ())
            cuts += [cut._replace(offset=position + cut.offset) for cut in own]
            blocks += _divide(memoryview(sample), [cut.offset for cut in own] or [0])
        position += size
    if shared:
        blocks.append(shared)
    return blocks, cuts


def _divide(sample: memoryview, starts: list[int]) -> list[Buffer]:
    return [
        sample[offset : min(offset + MAX_BLOCK_BYTES, end)]
        for start, end in zip(starts, [*starts[1:], len(sample)], strict=True)
        for offset in range(start, end, MAX_BLOCK_BYTES)
    ]
