"""Chunkwell: a chunked, columnar tensor store."""

from chunkwell import pickles as _pickles
from chunkwell import samplers
from chunkwell.api import concat, copy, create, ingest, mount, open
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
from chunkwell.schema import Bytes, Events, Image, Json, Label, Mask, Tensor, Text, Video
from chunkwell.stream.batch_builder import Clip
from chunkwell.stream.collation import collate
from chunkwell.stream.stream import Stream
from chunkwell.write.job import WriteJob
from chunkwell.write.writer import Writer

__version__ = "0.1.0"

_pickles.install_released_names()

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
