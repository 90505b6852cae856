"""Chunkwell: a chunked, columnar tensor store."""

from typing import TYPE_CHECKING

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
from chunkwell.schema import Bytes, Json, Label, Tensor, Text
from chunkwell.schema.column import KINDS_ON_USE as _KINDS_ON_USE
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import collate
from chunkwell.stream.resampling import Resample
from chunkwell.stream.stream import Stream
from chunkwell.util.lazy import load_on_use as _load_on_use

_ON_USE = {
    **_KINDS_ON_USE,
    "WriteJob": "chunkwell.write.job:WriteJob",
    "Writer": "chunkwell.write.writer:Writer",
    "crops": "chunkwell.crops",
    "samplers": "chunkwell.samplers",
    "transforms": "chunkwell.transforms",
}
"""The public names that are imported when they are first used."""

if TYPE_CHECKING:
    from chunkwell import crops, samplers, transforms
    from chunkwell.schema.annotations import Boxes, Keypoints, Labels
    from chunkwell.schema.events import Events
    from chunkwell.schema.media import Audio, VideoFile
    from chunkwell.schema.pictures import Image, ImageList, Mask, Video
    from chunkwell.schema.records import Records
    from chunkwell.write.job import WriteJob
    from chunkwell.write.writer import Writer


__version__ = "0.2.1"

_load_on_use(globals(), _ON_USE)

__all__ = [
    "AccessDeniedError",
    "Audio",
    "Boxes",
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
    "ImageList",
    "InputError",
    "Json",
    "Keypoints",
    "Label",
    "Labels",
    "Mask",
    "Records",
    "Resample",
    "SchemaError",
    "StorageError",
    "Stream",
    "Tensor",
    "Text",
    "UnreachableError",
    "UsageError",
    "Video",
    "VideoFile",
    "WriteJob",
    "Writer",
    "collate",
    "concat",
    "copy",
    "create",
    "crops",
    "ingest",
    "mount",
    "open",
    "samplers",
    "transforms",
]
