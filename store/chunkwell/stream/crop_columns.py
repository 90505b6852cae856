"""Which columns a crop applies to."""

from collections.abc import Mapping, Sequence

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.crop_base import Crop, size_of, without_flips
from chunkwell.stream.crop_survey import HOW_TO_DECLARE, may_be_boxes
from chunkwell.stream.crops import Patch

COORDINATE_KINDS = ("boxes", "box records", "keypoints", "events")
"""The `spatial` traits of columns that are cropped by moving their coordinates. Every other
cropped column is a grid of pixels."""


def cropped_columns(crop: Crop, table: Table, names: Sequence[str]) -> dict[str, Column]:
    """Returns the columns to crop and the kind to crop each as. Raises if the crop cannot apply."""
    schema, rank = {name: table.schema[name] for name in names}, len(size_of(crop))
    if crop.columns is None:
        chosen = [name for name, kind in schema.items() if _is_default(crop, kind, rank)]
    else:
        chosen = list(known_columns(crop.columns, schema))
    chosen += [
        name
        for name in known_columns(crop.instances, schema)
        if traits_of(schema[name]).spatial in ("mask", "boxes", "keypoints")
        or may_be_boxes(schema[name])
    ]
    kinds = {name: schema[name] for name in schema if name in chosen}
    for name, kind in kinds.items():
        if not _suits(kind, rank) or (may_be_boxes(kind) and rank == 2):
            hint = f"; {HOW_TO_DECLARE}" if may_be_boxes(kind) else ""
            raise UsageError(f"column {name!r} is {kind!r}, which {crop!r:.60} cannot crop{hint}")
        if "complex" in str(traits_of(kind).dtype) and not isinstance(crop, Patch):
            raise UsageError(f"column {name!r} is complex, so only a Patch can crop it")
    if all(
        traits_of(kind).spatial in ("boxes", "box records", "keypoints") for kind in kinds.values()
    ):
        raise UsageError(
            f"there is nothing to crop among the columns {list(kinds or schema)!r:.300}: a crop "
            "needs an Image, Mask, Video or Events column, or a Tensor named in its columns="
        )
    return kinds


def fitted_to_keypoints(crop: Crop, kinds: Mapping[str, Column]) -> Crop:
    """Returns the crop, with no flips if they could exchange left and right. Raises if it must."""
    for name, kind in kinds.items():
        if traits_of(kind).flip_pairs is None:
            if (unflipped := without_flips(crop)) is None:
                raise UsageError(
                    f"a flip would exchange left and right in column {name!r}, whose flip_pairs "
                    "are unknown; leave flip= out, or use add_column to copy it to a cw.Keypoints "
                    "column that states its flip_pairs, which are [] if it has none"
                )
            return unflipped
    return crop


def _is_default(crop: Crop, kind: Column, rank: int) -> bool:
    """Whether a crop that has no `columns=` applies to a column of this kind."""
    traits = traits_of(kind)
    if traits.spatial == "array":
        # Only a Patch crops a Tensor by default, and only one that is tiled or is a volume. Any
        # other Tensor might be a table of features.
        is_volume = rank > 2 and len(getattr(kind, "shape", None) or ()) >= rank
        is_for_patches = isinstance(crop, Patch) and (traits.tile_kind is not None or is_volume)
        return is_for_patches and _suits(kind, rank)
    return _suits(kind, rank)


def _suits(kind: Column, rank: int) -> bool:
    """Whether a crop of `rank` axes can apply to a column of this kind."""
    spatial = traits_of(kind).spatial
    if spatial in ("array", "mask"):
        declared = getattr(kind, "shape", None)
        tile = getattr(kind, "tile", None) if spatial == "array" else None
        return len(declared if declared is not None else tile or range(rank)) >= rank
    return spatial is not None and (rank == 2 or (spatial, rank) == ("video", 3))
