"""The types of `ingest`'s keywords. It imports no importer, so `import chunkwell` stays quick."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from chunkwell.schema import Mode
from chunkwell.storage.locate import Location

SourceKind = Literal[
    "images",
    "frames",
    "videos",
    "audio",
    "coco",
    "yolo",
    "voc",
    "events",
    "arrays",
    "nifti",
    "table",
    "webdataset",
]


class FileOptions(TypedDict, total=False):
    """How to read files. `ingest` describes each option, and `plan.Settings` has its default."""

    images: Location | None
    masks: Location | None
    mode: Mode | None
    upright: bool | None
    label_level: int | None
    sensor_size: Sequence[int] | None
    time_unit: Literal["s", "ms", "us", "ns"] | None
    chip: str | None
    drop_outside: bool
    stacked: bool
    columns: Sequence[str]
    media: Sequence[str]
    label: str | None
    labels: Sequence[str]
    delimiter: str | None
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy", "text"] | None
    missing: Sequence[str]
    header_line: int | None
    encoding: str
