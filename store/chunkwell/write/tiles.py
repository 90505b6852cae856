"""Writes tiled columns. Each value's tiles get their own chunks, and its sample lists them."""

from collections.abc import Callable, Iterable
from typing import Any

from chunkwell.schema import Column, read_alike, traits_of
from chunkwell.versions.tree import Trees
from chunkwell.write.column import ColumnWriter
from chunkwell.write.copying import TiledValue
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Shape
from chunkwell_encoders.codecs.tiled import TiledCodec
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.samples import Sample, Samples


def column_writer(kind: Column, chunk_size: int, uploads: Uploads) -> ColumnWriter:
    return (TiledWriter if traits_of(kind).tile_kind else ColumnWriter)(kind, chunk_size, uploads)


class TiledWriter(ColumnWriter):
    """Writes a value's tiles while encoding it, since they may not all fit in memory."""

    codec: TiledCodec

    def _encoder(self) -> Callable[[Any], Sample]:
        return lambda value: self._write_tiles(*self.codec.split(value))

    def _write_tiles(self, shape: Shape, tiles: Iterable[Sample]) -> Sample:
        uploads, tile_kind = self._uploads, traits_of(self._kind).tile_kind
        assert tile_kind
        writer = ColumnWriter(tile_kind, self._chunk_size, uploads)
        writer.codec = self.codec.tiles
        try:
            for tile in tiles:
                writer.add(tile)
        except Exception:
            uploads.remove([entry.key for entry in writer.entries])
            raise
        writer.flush()
        trees = Trees(uploads.lease.storage, uploads.lease)
        table = trees.append(ChunkIndex(), writer.entries)
        uploads.include([entry.key for _, entry in trees.walk(table) if entry.height])
        trees.sync()
        return table.encode(), shape

    def discard_sample(self, sample: Sample) -> None:
        if sample[0]:
            files = Trees(self._uploads.lease.storage).walk(ChunkIndex.decode(sample[0]))
            self._uploads.remove([entry.key for _, entry in files])

    def convert(self, source: Column, sample: tuple[bytes, Shape] | TiledValue | None) -> Sample:
        if sample is None:
            return self.encode(None)
        if not isinstance(sample, TiledValue):
            return self.encode(traits_of(source).codec.decode(*sample))
        if read_alike(source, self._kind):
            return self._write_tiles(sample.shape, sample.stored_tiles())
        return self.encode(sample)

    def _tile_bytes(self, samples: Samples) -> int:
        return sum(ChunkIndex.decode(sample).size for sample in samples.split() if sample)
