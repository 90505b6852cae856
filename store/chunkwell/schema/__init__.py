"""The kinds of column, and a dataset's mapping from names to them."""

from chunkwell.schema.annotations import Boxes, Keypoints, Labels, joint_kind, plain_kind
from chunkwell.schema.checks import checked_schema, known_columns
from chunkwell.schema.column import (
    Column,
    Traits,
    class_names,
    column_from_json,
    column_to_json,
    numbers_alike,
    read_alike,
    traits_of,
    widened,
)
from chunkwell.schema.kinds import (
    Bytes,
    Events,
    Image,
    ImageList,
    Json,
    Label,
    Mask,
    Mode,
    Tensor,
    Text,
    Video,
    checked_sensor,
)
from chunkwell.schema.media import Audio, VideoFile
from chunkwell.schema.records import Records

__all__ = [
    "Audio",
    "Boxes",
    "Bytes",
    "Column",
    "Events",
    "Image",
    "ImageList",
    "Json",
    "Keypoints",
    "Label",
    "Labels",
    "Mask",
    "Mode",
    "Records",
    "Tensor",
    "Text",
    "Traits",
    "Video",
    "VideoFile",
    "checked_schema",
    "checked_sensor",
    "class_names",
    "column_from_json",
    "column_to_json",
    "joint_kind",
    "known_columns",
    "numbers_alike",
    "plain_kind",
    "read_alike",
    "traits_of",
    "widened",
]
