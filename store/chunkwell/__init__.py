"""Chunkwell: a chunked, columnar tensor store."""

from typing import TYPE_CHECKING

from chunkwell.api import concat, copy, create, ingest, mount, open
from chunkwell.dataset import Dataset
from chunkwell.errors import (
    AccessDeniedError,
    ChunkwellError,
    ColumnError,
    Conflict,
    ConflictError,
    CorruptionError,
    CropError,
    Damage,
    DatasetExistsError,
    DatasetNotFoundError,
    DeadlineError,
    FormatVersionError,
    InputError,
    MissingExtraError,
    QueryError,
    RowError,
    SchemaError,
    StorageError,
    TransformError,
    UnreachableError,
    UsageError,
)
from chunkwell.read.column_view import ColumnView
from chunkwell.results import RETURNED as _RETURNED
from chunkwell.schema import Bytes, Json, Label, Tensor, Text
from chunkwell.schema.column import KINDS_ON_USE as _KINDS_ON_USE
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import collate
from chunkwell.stream.pipeline import Stats
from chunkwell.stream.resampling import Resample
from chunkwell.stream.stages.portion import Skipped
from chunkwell.stream.stream import Stream
from chunkwell.util.lazy import load_on_use as _load_on_use

_ON_USE = {
    **_KINDS_ON_USE,
    **_RETURNED,
    "crops": "chunkwell.crops",
    "samplers": "chunkwell.samplers",
    "spikes": "chunkwell.spikes",
    "transforms": "chunkwell.transforms",
}
"""The public names that are imported when they are first used."""

if TYPE_CHECKING:
    from chunkwell import crops, samplers, spikes, transforms
    from chunkwell.results import (
        Browser,
        Collected,
        Description,
        Diff,
        Merged,
        Version,
        WriteJob,
        Writer,
    )
    from chunkwell.schema.annotations import Boxes, Keypoints, Labels
    from chunkwell.schema.events import Events
    from chunkwell.schema.media import Audio, VideoFile
    from chunkwell.schema.pictures import Image, ImageList, Mask, Video
    from chunkwell.schema.records import Records


__version__ = "0.2.1"

_load_on_use(globals(), _ON_USE)

__all__ = [
    "AccessDeniedError",
    "Audio",
    "Boxes",
    "Browser",
    "Bytes",
    "ChunkwellError",
    "Clip",
    "Collected",
    "ColumnError",
    "ColumnView",
    "Conflict",
    "ConflictError",
    "CorruptionError",
    "CropError",
    "Damage",
    "Dataset",
    "DatasetExistsError",
    "DatasetNotFoundError",
    "DeadlineError",
    "Description",
    "Diff",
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
    "Merged",
    "MissingExtraError",
    "QueryError",
    "Records",
    "Resample",
    "RowError",
    "SchemaError",
    "Skipped",
    "Stats",
    "StorageError",
    "Stream",
    "Tensor",
    "Text",
    "TransformError",
    "UnreachableError",
    "UsageError",
    "Version",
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
    "spikes",
    "transforms",
]
