"""The kinds of source. It imports no importer, so `import chunkwell` stays quick."""

from typing import Literal

SourceKind = Literal[
    "images",
    "frames",
    "videos",
    "audio",
    "coco",
    "yolo",
    "voc",
    "labelme",
    "events",
    "arrays",
    "nifti",
    "table",
    "webdataset",
    "lerobot",
]
