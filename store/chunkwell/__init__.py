"""Chunkwell: a chunked, columnar tensor store."""

from typing import TYPE_CHECKING

from chunkwell import pickles as _pickles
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
from chunkwell.schema import (
    Audio,
    Boxes,
    Bytes,
    Events,
    Image,
    ImageList,
    Json,
    Keypoints,
    Label,
    Labels,
    Mask,
    Records,
    Tensor,
    Text,
    Video,
    VideoFile,
)
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import collate
from chunkwell.stream.stream import Stream
from chunkwell.util.lazy import load as _load

_LOADED_ON_USE = {
    "WriteJob": "chunkwell.write.job:WriteJob",
    "Writer": "chunkwell.write.writer:Writer",
    "crops": "chunkwell.crops",
    "samplers": "chunkwell.samplers",
}

if TYPE_CHECKING:
    from chunkwell import crops, samplers
    from chunkwell.write.job import WriteJob
    from chunkwell.write.writer import Writer
else:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'chunkwell' has no attribute {name!r}")
        return _load(_LOADED_ON_USE[name])

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LOADED_ON_USE})


__version__ = "0.1.0"

_pickles.install_released_names()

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
]
