"""Chunkwell: a chunked, columnar tensor store."""

from chunkwell import samplers
from chunkwell.dataset import Dataset
from chunkwell.errors import (
    AccessDeniedError,
    ChunkwellError,
    ConflictError,
    CorruptionError,
    DatasetExistsError,
    DatasetNotFoundError,
    FormatVersionError,
    InputError,
    SchemaError,
    StorageError,
    UnreachableError,
    UsageError,
)
from chunkwell.ingesting import ingest
from chunkwell.opening import concat, copy, create, mount, open
from chunkwell.schema import Bytes, Events, Image, Json, Label, Mask, Tensor, Text, Video
from chunkwell.stream.collation import collate
from chunkwell.stream.recipe import Clip
from chunkwell.stream.stream import Stream
from chunkwell.write.job import WriteJob
from chunkwell.write.writer import Writer

__version__ = "0.1.0"

__all__ = [
    "AccessDeniedError",
    "Bytes",
    "ChunkwellError",
    "Clip",
    "ConflictError",
    "CorruptionError",
    "Dataset",
    "DatasetExistsError",
    "DatasetNotFoundError",
    "Events",
    "FormatVersionError",
    "Image",
    "InputError",
    "Json",
    "Label",
    "Mask",
    "SchemaError",
    "StorageError",
    "Stream",
    "Tensor",
    "Text",
    "UnreachableError",
    "UsageError",
    "Video",
    "WriteJob",
    "Writer",
    "collate",
    "concat",
    "copy",
    "create",
    "ingest",
    "mount",
    "open",
    "samplers",
]
