"""Each kernel in plain Python, with its contract. The compiled ones must give the same results."""

from chunkwell_encoders.kernels.reference.checksums import checksum_blocks
from chunkwell_encoders.kernels.reference.chunk import Chunk
from chunkwell_encoders.kernels.reference.events import (
    augment_events,
    count_events,
    pack_events,
    unpack_events,
    unpack_events_between,
)
from chunkwell_encoders.kernels.reference.footer import Footer
from chunkwell_encoders.kernels.reference.gather import (
    find_chunk,
    gather,
    gather_into,
    locate,
    measure,
    shapes,
    stored_ranges,
)
from chunkwell_encoders.kernels.reference.jpeg import jpeg_region, pack_rgb
from chunkwell_encoders.kernels.reference.json import are_entries, is_plain_json
from chunkwell_encoders.kernels.reference.masks import crop_runs, find_runs, paint_runs
from chunkwell_encoders.kernels.reference.permutation import permute
from chunkwell_encoders.kernels.reference.png import unfilter_png
from chunkwell_encoders.kernels.reference.tiles import gather_boxes

__all__ = [
    "Chunk",
    "Footer",
    "are_entries",
    "augment_events",
    "checksum_blocks",
    "count_events",
    "crop_runs",
    "find_chunk",
    "find_runs",
    "gather",
    "gather_boxes",
    "gather_into",
    "is_plain_json",
    "jpeg_region",
    "locate",
    "measure",
    "pack_events",
    "pack_rgb",
    "paint_runs",
    "permute",
    "shapes",
    "stored_ranges",
    "unfilter_png",
    "unpack_events",
    "unpack_events_between",
]
