"""Masks from COCO's polygons, run-length encodings (RLE) and panoptic PNGs."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.objects import number
from chunkwell.importers.formats.text import parse_json
from chunkwell.importers.orientation import Size
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.codecs.mask import MaskRuns
from chunkwell_encoders.format.samples import expand_spans


def _parse_if_text(value: Any) -> Any:
    """Parses a list or object that was saved as a JSON string. Other text is split into words."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("[", "{")):
        return parse_json(value)
    return value.replace(",", " ").split()


def numbers(values: Any, what: str) -> list[Any]:
    if not isinstance(values := _parse_if_text(values), list):
        raise InputError(f"{what} should be a list of numbers, found {values!r:.60}")
    if {*map(type, values)} <= {int, float}:
        return values
    return [number(value, f"each item of {what}") for value in values]


def instance_masks(
    segmentations: Sequence[Any], size: Size, extra: str = "coco"
) -> tuple[MaskRuns, list[int]]:
    """Returns a mask for each segmentation, none of which is painted, and their areas.

    `extra` is the extra to suggest if pycocotools is missing.
    """
    check_size(len(segmentations) * size[0] * size[1])
    coder, encoded = import_extra("pycocotools.mask", extra), []
    for parts in map(_parts, map(_parse_if_text, segmentations)):
        polygons = _polygons([part for part in parts if not isinstance(part, dict)], size)
        runs = [_checked_runs(part, *size) for part in parts if isinstance(part, dict)]
        runs = runs or [{"size": size, "counts": [size[0] * size[1]]}] * (not polygons)
        own = [one for some in (polygons, runs) if some for one in coder.frPyObjects(some, *size)]
        encoded.append((coder.merge(own) if len(own) > 1 else own[0])["counts"])
    lengths = _expanded(encoded)
    return _by_rows(lengths, *size), [int(one[1::2].sum()) for one in lengths]


def _by_rows(lengths: list[Array], height: int, width: int) -> MaskRuns:
    """Turns the lengths of each mask's runs, which go down its columns, into runs along the rows.

    A run along a row starts wherever a pixel differs from its left neighbour. Counting down the
    columns, those are where the mask differs from itself moved on by `height`. Each mask gets an
    empty last column, so that the runs at its right edge end.
    """
    plane, total = height * (width + 1), len(lengths) * height * width
    own = [one[: len(one) // 2 * 2].cumsum() + at * plane for at, one in enumerate(lengths)]
    edges = np.concatenate([np.zeros(0, np.int64), *own])
    edges = np.sort(np.append(edges, edges + height), kind="stable")
    columns, y = np.divmod(expand_spans(edges[::2], edges[1::2] - edges[::2]), height)
    masks, x = np.divmod(columns, width + 1)
    starts = np.sort((masks * height + y) * width + x)
    # A run that ends at the right edge goes on if the next row starts with one.
    twice = np.flatnonzero(starts[1:] == starts[:-1])
    starts = np.delete(starts, np.append(twice, twice + 1)) if len(twice) else starts
    bounds = np.concatenate([[0], starts[starts < total], [total]])
    return MaskRuns((len(lengths), height, width), bounds)


def _is_point(value: Any) -> bool:
    if isinstance(value, dict):
        return "x" in value and "y" in value
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list | dict)


def _parts(segmentation: Any) -> list[Any]:
    """Lists a segmentation's polygons and RLEs. It may itself be one polygon or one RLE."""
    if not segmentation or isinstance(segmentation, dict):
        return [segmentation] if segmentation else []
    if not isinstance(segmentation, list):
        raise InputError(f"a segmentation should be polygons or runs, found {segmentation!r:.60}")
    first = segmentation[0]
    is_number = isinstance(first, int | float) or (
        isinstance(first, str) and len(_parse_if_text(first)) < 2
    )
    return [segmentation] if is_number or all(map(_is_point, segmentation)) else segmentation


def _polygons(parts: list[Any], size: Size) -> list[list[float]]:
    """Checks polygons, however their points are nested, and flattens each to [x, y, x, y, ...]."""
    polygons = []
    for points in map(_parse_if_text, parts):
        while isinstance(points, list) and len(points) == 1 and isinstance(points[0], list):
            points = points[0]
        if isinstance(points, list) and points and isinstance(points[0], list | dict):
            # OpenCV's contours have each point in a list of its own.
            points = [p[0] if isinstance(p, list) and len(p) == 1 else p for p in points]
            if not all(map(_is_point, points)):
                raise InputError(f"a polygon's points should be pairs, found {points!r:.60}")
            points = [n for p in points for n in ((p["x"], p["y"]) if isinstance(p, dict) else p)]
        flat = numbers(points, "a polygon")
        if len(flat) % 2:
            raise InputError(f"a polygon has {len(flat)} numbers, which do not make points")
        if not sum(map(abs, flat)) < math.inf or max(map(abs, flat), default=0) >= 100 * max(size):
            raise InputError("a polygon lies far outside its image")
        if len(flat) >= 6:  # pycocotools would take four numbers for a box.
            polygons.append(flat)
        elif flat:
            note("a polygon of under three points has no area, and paints nothing")
    return polygons


def _checked_runs(runs: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """Returns an RLE uncompressed. pycocotools reads out of bounds or garbage if it is invalid."""
    if "counts" not in runs:
        raise InputError(f"a segmentation should be polygons or runs, found {runs!r:.60}")
    if (size := numbers(runs.get("size", [height, width]), "a mask's size")) != [height, width]:
        raise InputError(f"a mask has size {size}, its image {[height, width]}")
    counts = runs["counts"]
    if isinstance(counts, str) and counts.startswith("b'") and counts.endswith("'"):
        counts = counts[2:-1].replace("\\\\", "\\")  # Python's str() of pycocotools' bytes.
    # Neither a comma nor a space occurs in compressed runs.
    is_packed = isinstance(counts, str) and not {",", " "} & {*counts}
    given = (
        _expanded([counts.encode()])[0].tolist() if is_packed else numbers(counts, "a mask's runs")
    )
    if min(given, default=0) < 0 or sum(lengths := list(map(int, given))) != height * width:
        raise InputError("the runs of a mask do not add up to its size")
    return {"size": [height, width], "counts": lengths}


def _expanded(texts: list[bytes]) -> list[Array]:
    """Returns the run lengths of each of COCO's compressed RLEs.

    Each character, less 48, holds 5 bits of a signed number, and the bit 32 if more follow. From
    the fourth run on, the number is the difference from the run two before.
    """
    codes = np.frombuffer(b"".join(texts), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    sizes = np.diff(ends, prepend=-1)
    if sizes.max(initial=0) > 12:
        raise InputError("a mask's compressed runs are invalid")
    values = (codes[ends] & 15) - (codes[ends] & 16)  # The top bit is the sign.
    for back in range(1, sizes.max(initial=0)):
        longer = np.flatnonzero(sizes > back)
        values[longer] = values[longer] << 5 | codes[ends[longer] - back] & 31
    bounds = ends.searchsorted([0, *accumulate(map(len, texts))]).tolist()
    found = [values[start:stop] for start, stop in pairwise(bounds)]
    for runs in (runs[first::2] for runs in found for first in (1, 2)):
        runs.cumsum(out=runs)
    return found


def panoptic_masks(png: bytes, segments: list[int], size: Size) -> Array:
    """Returns a mask per segment. A pixel's segment id is R + 256 G + 65,536 B, or 0 for none."""
    picture = pixels.read(png, None).astype(np.int64)
    ids = picture[..., :3] @ [1, 1 << 8, 1 << 16] if picture.ndim == 3 else picture
    if ids.shape != size:
        raise InputError(f"its segments' PNG has shape {ids.shape}, the image {size}")
    painted = {*np.unique(ids).tolist()}
    differing = painted ^ {*segments}
    if 0 in painted:  # Unlabelled pixels need not be listed as a segment.
        differing.discard(0)
    if differing:
        first = min(differing, key=repr)  # An id may be missing, or be text.
        raise InputError(f"segment {first!r} is in only one of its PNG and its segments_info")
    check_size(len(segments) * ids.size)
    masks: Array = ids == np.array(segments, np.int64).reshape(-1, 1, 1)
    return masks
